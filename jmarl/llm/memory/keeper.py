"""The agent at work: it reads streams chunk by chunk, and then questions are put to its memory."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import answer
from jmarl.llm.memory import reading, tools
from jmarl.llm.memory.store import Memory, sentences_of
from jmarl.llm.packing import Sample
from jmarl.llm.roles import agent_roles
from jmarl.llm.step import Tally
from jmarl.llm.tasks.streams import Stream
from jmarl.llm.team import Team
from jmarl.settings.memory import MemorySettings


class Entry(NamedTuple):
    """What happened at one chunk."""

    prompt: str
    sample: Sample
    calls: list[tools.Call]


class Rollout(NamedTuple):
    chunks: Sequence[str]
    memory: Memory
    entries: list[Entry]


Policy = Callable[[list[tools.View], list[Rollout]], list[Sample]]


class Keeper:
    def __init__(self, cfg: MemorySettings) -> None:
        self.cfg, agents = cfg, agent_roles(cfg, 1)
        self.reader, self.judge = (
            reading.Frozen(x, cfg, agents["agent_0"]) for x in ("reader", "judge")
        )
        self.roles = agents | self.reader.roles | self.judge.roles

    def sampling(self, team: Team, rng: np.random.Generator | None) -> Policy:
        """The agent as a policy. Without `rng` it is greedy."""
        return lambda views, _: [
            own[0] for own in answer(team.agents, [[view.prompt for view in views]], 1, rng)[0]
        ]

    def roll_out(self, team: Team, rollouts: list[Rollout], policy: Policy) -> list[Rollout]:
        """Take all of them through their chunks, side by side."""
        cfg, size = self.cfg, functools.partial(token_count, team)
        while active := [own for own in rollouts if len(own.entries) < len(own.chunks)]:
            views = [self._view(own.memory, own.chunks[len(own.entries)], size) for own in active]
            for own, view, sample in zip(active, views, policy(views, active), strict=True):
                calls = tools.execute(
                    sample.text, own.memory, view, lambda x: size(x) <= cfg.core_tokens
                )
                own.entries.append(Entry(view.prompt, sample, calls))
        return rollouts

    def accuracies(
        self, team: Team, streams: Sequence[Stream], memories: Sequence[Memory]
    ) -> np.ndarray:
        """[stream]: the mean grade of the reader's answers."""
        questions = [question for stream in streams for question in stream["questions"]]
        asked: list[tuple[str, list[str]]] = []
        for stream, memory in zip(streams, memories, strict=True):
            texts = [question["question"] for question in stream["questions"]]
            asked += zip(texts, reading.retrieve(memory, texts, self.cfg), strict=True)
        kinds = [question["scoring"] == "mention" for question in questions]
        found = {
            brief: iter(
                reading.read(
                    self.reader, team, list(compress(asked, np.equal(kinds, brief))), brief
                )
            )
            for brief in set(kinds)
        }
        answers = [next(found[brief]) for brief in kinds]
        grades = reading.grades(self.judge, team, list(zip(questions, answers, strict=True)))
        stops = np.cumsum([len(stream["questions"]) for stream in streams])
        return np.array([own.mean() for own in np.split(np.array(grades), stops[:-1])])

    def rewards(
        self, team: Team, streams: Sequence[Stream], rollouts: list[Rollout], tally: Tally
    ) -> list[np.ndarray]:
        """For each rollout [chunk]. Every term is logged."""
        cfg, rewards = self.cfg, []
        with tally.stage("reader"):
            accuracies = self.accuracies(team, streams, [own.memory for own in rollouts])
        calls = [call for own in rollouts for entry in own.entries for call in entry.calls]
        with tally.stage("judge"):
            fits = iter(reading.fitting(self.judge, team, calls))
        for own, accuracy in zip(rollouts, accuracies, strict=True):
            kept, read = (
                sum(token_count(team, x) for x in y) for y in (own.memory.texts(), own.chunks)
            )
            compression = 1 - kept / max(1, read)
            succeeded = np.array([_share([c.succeeded for c in e.calls], e) for e in own.entries])
            fitting = np.array([_share([next(fits) for _ in e.calls], e) for e in own.entries])
            by_chunk = cfg.call_weight * succeeded + cfg.content_weight * fitting
            rewards.append(accuracy + cfg.compression_weight * compression + by_chunk)
            terms = {"accuracy": accuracy, "compression": compression, "return": rewards[-1].mean()}
            for name, value in (
                terms | {"valid_calls": succeeded, "fitting_calls": fitting}
            ).items():
                tally.add(name, value)
        turns = [
            {"prompts": [entry.prompt], "completions": [entry.sample.text], "reward": float(reward)}
            for entry, reward in zip(rollouts[0].entries, rewards[0], strict=True)
        ]
        tally.records["transcripts"].append({"turns": turns})
        return rewards

    def _view(self, memory: Memory, chunk: str, size: Callable[[str], int]) -> tools.View:
        latest, related = self.cfg.shown_latest, self.cfg.shown_related
        while True:
            view = tools.view_of(memory, chunk, latest, related, self.cfg.instructions)
            if not (latest or related) or size(view.prompt) <= self.cfg.prompt_tokens:
                return view
            latest, related = latest // 2, related // 2


class MemoryAgent:
    """A trained agent with a memory of its own, which `memory.save` and `Memory.load` keep."""

    def __init__(self, keeper: Keeper, team: Team, sentences: int) -> None:
        self.keeper, self.team, self.sentences, self.memory = keeper, team, sentences, Memory()

    def feed(self, text: str) -> list[tools.Call]:
        """Read `text`, in chunks of as many sentences as in training. Returns the calls made."""
        require(isinstance(text, str), f"feed takes a text, not {text!r:.60}.")
        parts, size = sentences_of(text), self.sentences
        chunks = [" ".join(parts[start : start + size]) for start in range(0, len(parts), size)]
        policy = self.keeper.sampling(self.team, None)
        (rollout,) = self.keeper.roll_out(self.team, [Rollout(chunks, self.memory, [])], policy)
        return [call for entry in rollout.entries for call in entry.calls]

    def ask(self, question: str) -> str:
        (notes,) = reading.retrieve(self.memory, [question], self.keeper.cfg)
        return reading.read(self.keeper.reader, self.team, [(question, notes)])[0]


def fresh(streams: Sequence[Stream]) -> list[Rollout]:
    return [Rollout(stream["chunks"], Memory(), []) for stream in streams]


def token_count(team: Team, text: str) -> int:
    return len(team.agents[0].tokenizer.encode(text))


def _share(outcomes: list[bool], entry: Entry) -> float:
    """Keeping nothing on purpose is as valid as a good call. Text without any call is not."""
    return sum(outcomes) / len(outcomes) if outcomes else float(tools.abstains(entry.sample.text))
