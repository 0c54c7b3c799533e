"""What a text task is, and the checks on what its functions return."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmarl.errors import UsageError, naming, require

Item = Any  # one problem; the built-in tasks use a dict of a row's columns
LOGGED_ALREADY = {"seed", "iteration", "steps", "updates", "train_s", "return"}


class Score(NamedTuple):
    """A reward with more to say."""

    reward: float | Sequence[float]  # the team's, or one for each agent
    figures: Mapping[str, float] = {}  # their means are logged
    report: Any = None  # for the task's own feedback


class Attempt(NamedTuple):
    """One joint action."""

    item: Item
    prompts: tuple[str, ...]  # one for each agent
    completions: tuple[str, ...]
    turn: int = 0
    earlier: "Attempt | None" = None  # of the turn before
    score: Score | None = None  # known by the time of feedback


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problems:
    """What every kind of text task has."""

    items: Sequence[Item]
    held_out: Sequence[Item] = ()  # for evaluation; without any, `items` are used
    words: Sequence[str] = ()  # the vocabulary of a scratch model
    prepare: Callable[[], Any] = lambda: None  # called before a run starts; it may refuse
    family: str | None = None  # which tuned settings suit it, such as "text/tldr"

    def __post_init__(self) -> None:
        require(len(self.items), "The task has no items to train on.")

    @property
    def agents(self) -> int:
        return 1

    @property
    def version(self) -> str:
        both = [list(self.items), list(self.held_out)]
        text = json.dumps(both, skipkeys=True, default=lambda x: type(x).__name__)
        return f"{zlib.crc32(text.encode()):08x}"

    def first_prompts(self) -> list[list[str]]:
        """[agent][item]: those that are known before any sampling."""
        return []


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(Problems):
    formatters: Sequence[Callable[[Item], str]]  # one for each agent: its first prompt
    # For each attempt a number, a number per agent, or a `Score`.
    reward: Callable[[Sequence[Attempt]], Sequence[Any]]
    turns: int = 1
    # For each attempt, every agent's next prompt.
    feedback: Callable[[Sequence[Attempt]], Sequence[Sequence[str]]] | None = None
    # A reward this high ends the episode, and counts again for each turn that was left.
    solved_at: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        listed = isinstance(self.formatters, Sequence) and self.formatters
        require(listed, "A task needs a list of formatters, with one for each agent.")
        require(1 <= self.turns <= 100, f"turns must be between 1 and 100, not {self.turns}.")
        require(self.turns == 1 or self.feedback, "A task of several turns needs `feedback`.")

    @property
    def agents(self) -> int:
        return len(self.formatters)

    def prompts(self, item: Item) -> tuple[str, ...]:
        found = [_called("formatter", formatter, item) for formatter in self.formatters]
        return self._checked_prompts("formatters", found)

    def first_prompts(self) -> list[list[str]]:
        every = [self.prompts(item) for item in (*self.items, *self.held_out)]
        return [list(own) for own in zip(*every, strict=True)]

    def scored(self, attempts: Sequence[Attempt]) -> tuple[list[Attempt], np.ndarray]:
        """The attempts with their scores, and the rewards [attempt, agent]."""
        scored, rewards = [], np.zeros((len(attempts), self.agents))
        for index, found in enumerate(_one_each("reward function", self.reward, attempts)):
            score = found if isinstance(found, Score) else Score(found)
            require(
                _finite(score.reward, ((), (self.agents,)))
                and all(_finite(figure, ((),)) for figure in score.figures.values()),
                f"The reward function returned {found!r} for {attempts[index].completions!r:.200}. "
                f"It must be a finite number, or one for each of the {self.agents} agents.",
            )
            for name in score.figures.keys() & LOGGED_ALREADY:
                raise UsageError(f"The run logs {name!r} itself. Give that figure another name.")
            rewards[index] = score.reward
            scored.append(attempts[index]._replace(score=score))
        return scored, rewards

    def next_prompts(self, attempts: Sequence[Attempt]) -> list[tuple[str, ...]]:
        found = _one_each("feedback function", self.feedback, attempts) if attempts else []
        return [self._checked_prompts("feedback function", prompts) for prompts in found]

    def _checked_prompts(self, maker: str, prompts: Any) -> tuple[str, ...]:
        listed = isinstance(prompts, list | tuple) and len(prompts) == self.agents
        require(
            listed and all(isinstance(prompt, str) for prompt in prompts),
            f"The task's {maker} gave {prompts!r:.200}, not {self.agents} texts, one per agent.",
        )
        return tuple(prompts)


def require_kind(task: Problems, kind: type) -> None:
    require(isinstance(task, kind), "algo=memory_grpo and env=text/memory go only with each other.")


def _called(name: str, function: Any, argument: Any) -> Any:
    with naming(f"The task's {name}"):
        return function(argument)


def _one_each(name: str, function: Any, attempts: Sequence[Attempt]) -> list[Any]:
    found = _called(name, function, attempts)
    listed = hasattr(found, "__iter__") and not isinstance(found, str | Score | Mapping)
    require(
        listed and getattr(found, "ndim", 1), f"The task's {name} gave {found!r:.200}, no list."
    )
    found = _called(name, list, found)
    require(
        len(found) == len(attempts),
        f"The task's {name} returned {len(found)} results for {len(attempts)} attempts.",
    )
    return found


def _finite(value: Any, shapes: tuple[tuple[int, ...], ...]) -> bool:
    try:
        array = np.asarray(value)
    except ValueError:
        return False
    return array.dtype.kind in "biuf" and array.shape in shapes and bool(np.isfinite(array).all())
