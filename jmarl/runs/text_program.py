"""What `Training` drives for language models: one team per seed, each iterated on the host."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jmarl.llm.network import Diverged
from jmarl.llm.step import Step, Tally, compile_clock
from jmarl.llm.team import Team, TextTrainer
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints, devices
from jmarl.runs.text_job import TextJob
from jmarl.updates.learner import Learner
from jmarl.updates.text import new_moments


class TextProgram:
    """It has the methods of `Program` that a run uses. Its state's `learner` is a list of teams."""

    def __init__(self, job: TextJob) -> None:
        self.job = job
        self.trainer: TextTrainer = job.trainer  # type: ignore[assignment]
        devices.enable_compilation_cache()
        self._compiled_before = compile_clock().seconds
        self._records: dict[str, list[dict[str, Any]]] = defaultdict(list)

    @property
    def compile_s(self) -> float:
        return compile_clock().seconds - self._compiled_before

    def check(self) -> None:
        """Models, devices, memory and the lengths of all first prompts, before loading anything."""
        job, s, roles = self.job, self.job.settings, self.trainer.roles
        needed: Counter[Any] = Counter()
        frozen = {(r.model, r.placement): r for r in roles.values() if r.owns != "weights"}
        narrow = 2 if s.precision == "bfloat16" else 4
        for role in frozen.values():
            needed[role.placement] += job.shelf.model(role).size * narrow
        for role in roles.values():
            if role.owns == "weights":  # float32, with two moments if it learns
                each = 4 + 2 * narrow * bool(role.lr)
                needed[role.placement] += job.shelf.model(role).size * each * job.run.seeds
        for placement, size in needed.items():
            remedy = "seeds or the models' size, or use algo.lora_rank or more algo.devices"
            devices.require_memory(placement.mesh, size, "The models", remedy)
        for agent, texts in enumerate(job.task.first_prompts()):
            model = job.shelf.model(roles[f"agent_{agent}"])
            prompts = model.tokenizer.prompts(texts)
            model.require_fit(f"agent_{agent}", texts, prompts, s.max_new_tokens)
        job.task.prepare()

    def describe(self) -> str:
        return ""

    def start(self, saved: Path | None, finished: bool, evaluates: bool) -> TrainState:
        if saved and finished:
            return TrainState(self.read_learner(saved))
        teams = [Team(self.trainer.roles, self.job.shelf, seed) for seed in self.job.seeds]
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

    def read_learner(self, saved: Path) -> list[Team]:
        """Only the agents, and what scores them."""
        needed = ("agent_", *self.trainer.for_scoring)
        roles = {name: role for name, role in self.trainer.roles.items() if name.startswith(needed)}
        teams = [Team(roles, self.job.shelf, seed) for seed in self.job.seeds]
        found = checkpoints.read_part(saved, "learner", self._arrays(teams)["learner"])
        for team, own in zip(teams, found, strict=True):
            for agent in team.agents:
                agent.hold(Learner(own[agent.name], None))
        return teams

    def parts(self, state: TrainState, finished: bool) -> dict[str, Any]:
        teams, arrays = state.learner, self._arrays(state.learner)
        if finished:
            return {"learner": arrays["learner"]}
        optimised = [[k for k, net in t.networks.items() if net.learner.opt_state] for t in teams]
        notes = {"seeds": [team.notes for team in teams], "optimised": optimised}
        return arrays | {"notes": checkpoints.Json(notes)}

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

    def evaluate(self, learner: list[Team], episodes: int) -> dict[str, list[float]]:
        """Greedy play is the same every time, so no item is played twice."""
        task, tallies = self.job.task, [Tally() for _ in learner]
        items = list(task.held_out if len(task.held_out) else task.items)[:episodes]
        for seed, team, tally in zip(self.job.seeds, learner, tallies, strict=True):
            self.trainer.score(team, Step(seed, 0, 1, tally), items)
        return _per_seed(tallies)

    def take_records(self) -> dict[str, list[dict[str, Any]]]:
        records, self._records = self._records, defaultdict(list)
        return records

    def _arrays(self, teams: list[Team], optimised: Any = None) -> dict[str, Any]:
        """The parts of a checkpoint. The networks named in `optimised` get moments, as shapes."""
        agents = [{net.name: net.learner.params for net in team.agents} for team in teams]
        rest: list[dict[str, Any]] = [{} for _ in teams]
        for index, team in enumerate(teams):
            for name, network in team.networks.items():
                params, moments, *_ = network.learner
                if optimised and name in optimised[index]:
                    moments = jax.eval_shape(
                        partial(new_moments, precision=network.moment_precision), params
                    )
                own = None if name in agents[index] else params
                rest[index][name] = {"params": own, "opt_state": moments}
        return {"learner": agents, "training": rest}


def _per_seed(tallies: list[Tally]) -> dict[str, list[float]]:
    names = dict.fromkeys(("steps", "updates", *(name for each in tallies for name in each.sums)))
    return {name: [tally.sums[name] for tally in tallies] for name in names}
