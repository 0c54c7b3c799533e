"""What `Training` drives for language models: one team per seed, each iterated on the host."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.errors import require
from jmarl.llm.job import TextJob, make_text_job
from jmarl.llm.models.loading import export_model
from jmarl.llm.network import Diverged
from jmarl.llm.step import Step, Tally, compile_clock
from jmarl.llm.team import Team, TextTrainer
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints, devices
from jmarl.runs.job import Job
from jmarl.runs.program import Episodes, Program, Weights
from jmarl.runs.request import Request
from jmarl.updates.learner import Learner
from jmarl.updates.text import new_moments


class TextProgram(Program):
    """Its state's `learner` is a list of teams."""

    job: TextJob

    @classmethod
    def job_for(cls, request: Request) -> Job:
        return make_text_job(request.settled())

    def __init__(self, job: TextJob) -> None:
        super().__init__(job)
        self.trainer: TextTrainer = job.trainer
        devices.enable_compilation_cache()
        self._compiled_before = compile_clock().seconds
        self._records: dict[str, list[dict[str, Any]]] = defaultdict(list)

    @property
    def compile_s(self) -> float:
        return compile_clock().seconds - self._compiled_before

    def check(self) -> None:
        """Models, devices, memory and the lengths of all first prompts, before loading anything."""
        job, cfg, roles = self.job, self.job.settings, self.trainer.roles
        needed: Counter[Any] = Counter()
        frozen = {(r.model, r.placement): r for r in roles.values() if r.owns != "weights"}
        narrow = 2 if cfg.precision == "bfloat16" else 4
        for role in frozen.values():
            needed[role.placement] += job.models.model(role).size * narrow
        for role in roles.values():
            if role.owns == "weights":  # float32, with two moments if it learns
                each = 4 + 2 * narrow * bool(role.lr)
                needed[role.placement] += job.models.model(role).size * each * job.run.seeds
        for placement, size in needed.items():
            remedy = "seeds or the models' size, or use algo.lora_rank or more algo.devices"
            devices.require_memory(placement.mesh, size, "The models", remedy)
        for agent, texts in enumerate(job.task.first_prompts()):
            model = job.models.model(roles[f"agent_{agent}"])
            prompts = model.tokenizer.prompts(texts)
            model.require_fit(f"agent_{agent}", texts, prompts, cfg.max_new_tokens)
        job.task.prepare()

    def start(self, saved: Path | None, final: bool) -> TrainState:
        teams = [Team(self.trainer.roles, self.job.models, seed) for seed in self.job.seeds]
        if saved:
            notes = checkpoints.read_json(saved, "notes")
            for team, own in zip(teams, notes["seeds"], strict=True):
                team.notes = own
            like = self._arrays(teams, notes["optimised"])
            found = [checkpoints.read_part(saved, name, part) for name, part in like.items()]
            for team, agents, rest in zip(teams, *found, strict=True):
                for name, network in team.networks.items():
                    params = agents[name] if name in agents else rest[name]["params"]
                    network.hold(Learner(params, rest[name]["opt_state"]))
        return TrainState(teams)

    def read_learner(self, saved: Path, part: str = "learner") -> list[Team]:
        """Only the agents, and what scores them."""
        needed = ("agent_", *self.trainer.for_scoring)
        roles = {name: role for name, role in self.trainer.roles.items() if name.startswith(needed)}
        teams = [Team(roles, self.job.models, seed) for seed in self.job.seeds]
        found = checkpoints.read_part(saved, part, self._arrays(teams)["learner"])
        for team, own in zip(teams, found, strict=True):
            for agent in team.agents:
                agent.hold(Learner(own[agent.name], None))
        return teams

    def parts(self, state: TrainState, final: bool) -> dict[str, Any]:
        """A final checkpoint leaves out Adam's moments, which are twice the weights' size."""
        teams = state.learner
        optimised = [
            [name for name, net in team.networks.items() if net.learner.opt_state and not final]
            for team in teams
        ]
        notes = {"seeds": [team.notes for team in teams], "optimised": optimised}
        return self._arrays(teams, moments=not final) | {"notes": checkpoints.Json(notes)}

    def require_lengthening(self, final: Path) -> None:
        require(
            checkpoints.has_part(final, "notes"),
            "This run ended with its agents alone. Start another from them, with init=RUN.",
        )

    def chunk(self, state: TrainState, healthy: np.ndarray, start: int, stop: int) -> Any:
        tallies = [Tally() for _ in self.job.seeds]
        for count in range(start, stop):
            for index in np.flatnonzero(healthy):
                step = Step(self.job.seeds[index], count, self.job.iterations, tallies[index])
                try:
                    self.trainer.iterate(state.learner[index], step)
                    step.tally.sums["steps"] += 1
                except Diverged:
                    healthy[index] = False
                for name, rows in step.tally.records.items():
                    self._records[name] += [
                        {"seed": step.seed, "iteration": count + 1} | r for r in rows
                    ]
                step.tally.records.clear()
        return state, healthy, _per_seed(tallies)

    def evaluate(self, learner: list[Team], episodes: Episodes) -> dict[str, list[float]]:
        """Greedy play is the same every time, so no item is played twice."""
        require(
            episodes.greedy and episodes.seed is None,
            "A text task is scored greedily, so it takes neither `greedy` nor `episode_seed`.",
        )
        task, tallies = self.job.task, [Tally() for _ in learner]
        items = list(task.held_out if len(task.held_out) else task.items)[: episodes.number]
        for seed, team, tally in zip(self.job.seeds, learner, tallies, strict=True):
            self.trainer.score(team, Step(seed, 0, 1, tally), items)
        return _per_seed(tallies)

    def take_records(self) -> dict[str, list[dict[str, Any]]]:
        records, self._records = self._records, defaultdict(list)
        return records

    def adopt(self, trained: Any) -> None:
        ours, theirs = (
            [name for name in each.trainer.roles if name.startswith("agent_")]
            for each in (self, trained)
        )
        require(ours == theirs, f"The run has {len(theirs)} agents, and this task {len(ours)}.")

    def export(self, learner: list[Team], index: int, folder: Path) -> None:
        """A model for `transformers` from each agent, with any adapter merged in."""
        for agent in learner[index].agents:
            export_model(agent.model, jax.device_get(agent.learner.params), folder / agent.name)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        roles = {k: role for k, role in self.trainer.roles.items() if k.startswith("agent_")}
        (agents,) = self._arrays([Team(roles, self.job.models, 0)])["learner"]
        return {name: x.shape for name, x in checkpoints.by_path(agents).items()}

    def weights_in(self, stored: Mapping[str, np.ndarray], index: int) -> Weights:
        own = f"{index}."
        return {name.removeprefix(own): x for name, x in stored.items() if name.startswith(own)}

    def with_weights(self, state: TrainState, weights: Sequence[Weights]) -> TrainState:
        for team, own in zip(state.learner, weights, strict=True):
            for agent in team.agents:
                old = {agent.name: agent.learner.params}
                new = [own.get(name, x) for name, x in checkpoints.by_path(old).items()]
                agent.hold(
                    Learner(jax.tree.unflatten(jax.tree.structure(old), new)[agent.name], None)
                )
        return state

    def _arrays(
        self, teams: list[Team], optimised: Any = None, moments: bool = True
    ) -> dict[str, Any]:
        """The parts of a checkpoint. The networks named in `optimised` get moments, as shapes."""
        agents = [{net.name: net.learner.params for net in team.agents} for team in teams]
        rest: list[dict[str, Any]] = [{} for _ in teams]
        for index, team in enumerate(teams):
            for name, network in team.networks.items():
                params, opt_state, *_ = network.learner
                if optimised and name in optimised[index]:
                    opt_state = jax.eval_shape(
                        partial(new_moments, precision=network.moment_precision), params
                    )
                own = None if name in agents[index] else params
                rest[index][name] = {"params": own, "opt_state": opt_state if moments else None}
        return {"learner": agents, "training": rest}


def _per_seed(tallies: list[Tally]) -> dict[str, list[float]]:
    names = dict.fromkeys(("steps", "updates", *(name for each in tallies for name in each.sums)))
    return {name: [tally.sums[name] for tally in tallies] for name in names}
