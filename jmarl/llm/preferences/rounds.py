"""Where a trainer's pairs come from: once, or anew in every round."""

import logging
from typing import Any

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import answer
from jmarl.llm.preferences import pairs
from jmarl.llm.preferences.comparators import Comparator, Responses, responses_of
from jmarl.llm.preferences.pairs import Pair
from jmarl.llm.roles import Role
from jmarl.llm.step import Judge, Step, stream
from jmarl.llm.tasks.base import Attempt, TextTask, require_kind
from jmarl.llm.team import Team
from jmarl.llm.trainers.tree import roots
from jmarl.settings.preferences import OnlinePairSettings, PairSettings

logger = logging.getLogger("jmarl")


class OfflinePairs:
    """One round: from the user's file, or among the first policy's own responses."""

    def __init__(self, cfg: PairSettings, task: TextTask) -> None:
        require_kind(task, TextTask)
        require(task.turns == 1, "Preferences are over single turns. Set env.turns=1.")
        self.cfg, self.task = cfg, task
        self.given = pairs.read_pairs(cfg.pairs_file, task.agents) if cfg.pairs_file else None
        self.roles: dict[str, Role] = {}

    def place(self, step: Step) -> tuple[int, int]:
        """The round's number, and the iteration's within it."""
        return 0, step.count

    def collect(self, team: Team, step: Step, judge: Judge | None = None) -> list[Pair]:
        """Begin a round, and return its new pairs. `judge` ranks them in place of the task."""
        new = (
            [pair.copy() for pair in self.given]
            if self.given
            else self._generated(team, step, judge)
        )
        step.tally.add("pairs", len(new))
        if not new:
            logger.warning(
                f"Seed {step.seed}, iteration {step.count + 1}: every pair is a tie, so there is "
                "no update until new pairs are collected."
            )
        team.notes["rounds"] = self._kept([*team.notes.get("rounds", ()), new])
        return new

    def training_pairs(self, team: Team, step: Step) -> list[Pair]:
        return team.notes["rounds"][-1]

    def _kept(self, rounds: list[list[Pair]]) -> list[list[Pair]]:
        return rounds

    def _generated(self, team: Team, step: Step, judge: Judge | None) -> list[Pair]:
        nodes, responses, rewards = self._policy(team, step, judge)
        first, second = np.triu_indices(self.cfg.candidates, 1)
        return [
            pairs.ranked(node.prompts, own[first[index]], own[second[index]])
            for node, own, reward in zip(nodes, responses, rewards, strict=True)
            for index in pairs.chosen_meetings(
                reward[first], reward[second], self.cfg, step.rng("pairs")
            )
        ]

    def _policy(self, team: Team, step: Step, judge: Judge | None) -> Any:
        """This round's nodes, the policy's responses, and their rewards [item, candidate]."""
        count = min(self.cfg.pair_prompts, len(self.task.items))
        nodes = roots(self.task, step.items(self.task.items, count, self.place(step)[0]))
        prompts = list(zip(*(node.prompts for node in nodes), strict=True))
        with step.tally.stage("sample"):
            answers = answer(team.agents, prompts, self.cfg.candidates, step.rng("candidates"))
        responses = responses_of(answers)
        return nodes, responses, self._rewarded(nodes, responses, step, judge, "return")

    def _rewarded(
        self, nodes: list[Attempt], responses: Responses, step: Step, judge: Judge | None, name: str
    ) -> np.ndarray:
        flat = [(node, each) for node, own in zip(nodes, responses, strict=True) for each in own]
        attempts = [node._replace(completions=tuple(each["texts"])) for node, each in flat]
        with step.tally.stage("reward"):
            attempts, rewards = self.task.scored(attempts)
        step.tally.add(name, rewards.mean(1))
        step.tally.transcribe(attempts[0], of="policy" if name == "return" else "comparator")
        ranking = judge(attempts) if judge else rewards.mean(1)
        for (_, each), reward in zip(flat, ranking, strict=True):
            each["reward"] = float(reward)
        return ranking.reshape(len(nodes), -1)


class OnlinePairs(OfflinePairs):
    """A round every `round_steps` iterations, against a comparator, and replay of earlier ones."""

    cfg: OnlinePairSettings

    def __init__(self, cfg: OnlinePairSettings, task: TextTask) -> None:
        require(not cfg.pairs_file, "algo.pairs_file is for madpo and marlhf, which learn offline.")
        super().__init__(cfg, task)
        self.comparator = Comparator(cfg, task.agents)
        self.roles = self.comparator.roles

    def place(self, step: Step) -> tuple[int, int]:
        return divmod(step.count, self.cfg.round_steps)

    def training_pairs(self, team: Team, step: Step) -> list[Pair]:
        rng = stream(step.seed, "replay", self.place(step)[0])  # the same all through a round
        return pairs.replayed(team.notes["rounds"], self.cfg, rng)

    def _kept(self, rounds: list[list[Pair]]) -> list[list[Pair]]:
        return pairs.kept_rounds(rounds, self.cfg)

    def _generated(self, team: Team, step: Step, judge: Judge | None) -> list[Pair]:
        nodes, ours, own = self._policy(team, step, judge)
        with step.tally.stage("comparator"):
            theirs = self.comparator.respond(team, step, [node.prompts for node in nodes])
        other = self._rewarded(nodes, theirs, step, judge, "comparator_return")
        kept = [
            (item, index)
            for item in range(len(nodes))
            for index in pairs.chosen_meetings(own[item], other[item], self.cfg, step.rng("pairs"))
        ]
        rewards = {"policy": own.ravel(), "comparator": other.ravel()}
        rewards["chosen_policy"] = np.array([own[at] for at in kept])
        rewards["chosen_comparator"] = np.array([other[at] for at in kept])
        drift = {
            name: {"mean": float(x.mean()) if x.size else None, "values": x.tolist()}
            for name, x in rewards.items()
        }
        step.tally.records["drift"].append({"round": self.place(step)[0], **drift})
        return [pairs.ranked(nodes[i].prompts, ours[i][j], theirs[i][j]) for i, j in kept]
