"""A cooperative game of single tokens, which a scratch model learns in seconds."""

from collections.abc import Sequence
from functools import partial

from jmarl.errors import require
from jmarl.llm.tasks.base import Attempt, Item, TextTask

COLOURS = ("red", "green", "blue", "yellow")
KEYS = ("north", "east", "south", "west")
THINGS = ("door", "gate", "box", "chest", "safe", "hatch")


def game(agents: int = 2, turns: int = 1) -> TextTask:
    """Each colour of lock needs another key from each agent.

    Half the reward is for the share of right keys, and half for all being right.
    """
    require(1 <= agents <= 16, f"env.agents must be between 1 and 16, not {agents}.")
    locks = [(colour, thing) for colour in COLOURS for thing in THINGS]
    unseen = list(zip(COLOURS, THINGS, strict=False))
    return TextTask(
        items=[lock for lock in locks if lock not in unseen],
        held_out=unseen,
        words=(*COLOURS, *KEYS, *THINGS, "again"),
        formatters=[_prompt] * agents,
        reward=partial(map, _reward),  # type: ignore[arg-type]
        turns=turns,
        feedback=_try_again,
        solved_at=1.0,
    )


def right_key(item: Item, agent: int) -> str:
    return KEYS[(COLOURS.index(item[0]) + agent) % len(KEYS)]


def _prompt(item: Item) -> str:
    return f"{item[1]} {item[0]}"


def _reward(attempt: Attempt) -> float:
    answers = enumerate(attempt.completions)
    right = [text.split()[:1] == [right_key(attempt.item, agent)] for agent, text in answers]
    return (sum(right) / len(right) + all(right)) / 2


def _try_again(attempts: Sequence[Attempt]) -> list[list[str]]:
    return [[f"{own} again {_prompt(each.item)}" for own in each.completions] for each in attempts]
