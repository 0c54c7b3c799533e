"""What the Minecraft tasks share: commands in an answer, and prompts for the next turn."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from jmarl.llm.tasks.base import Attempt, Item

Cell = tuple[int, int, int]
Blocks = dict[Cell, str]  # materials; air is absent
Feedback = Literal["scores", "positions", "corrections"]
MOST_LISTED = 40  # cells in one piece of feedback


def commands(text: str, name: str, numbers: int) -> list[tuple[tuple[int, ...], str]]:
    """The coordinates and material of each line that is a well-formed command `name`."""
    line = rf"^[ \t]*/?{name}((?: +-?[0-9]{{1,4}}){{{numbers}}}) +(?:minecraft:)?(\w+)[ \t\r]*$"
    found = re.findall(line, text.lower(), re.M)
    return [(tuple(map(int, place.split())), material) for place, material in found]


def revisions(
    request: Callable[[int, Item], str],
    mode: Feedback,
    wrong: Callable[[Item, Blocks], dict[Cell, str]],
) -> Callable[[Sequence[Attempt]], list[list[str]]]:
    """A task's feedback. `wrong` gives what belongs in each cell that differs from the goal."""

    def prompts(attempt: Attempt) -> list[str]:
        assert attempt.score
        built, figures = (
            attempt.score.report,
            {"reward": attempt.score.reward, **attempt.score.figures},
        )
        note = "The last try: " + ", ".join(f"{name} {x:.2f}" for name, x in figures.items())
        if mode == "positions":
            note += f"\nIt placed: {_listed(built)}"
        if mode == "corrections":
            note += f"\nThese cells should be: {_listed(wrong(attempt.item, built))}"
        return [
            f"{request(agent, attempt.item)}\n\nYour last commands:\n{own}\n\n{note}\n"
            "The grid is empty again. Give all of your commands."
            for agent, own in enumerate(attempt.completions)
        ]

    return lambda attempts: [prompts(attempt) for attempt in attempts]


def _listed(blocks: Blocks) -> str:
    cells = [f"{x} {y} {z} {material}" for (x, y, z), material in sorted(blocks.items())]
    more = [f"and {len(cells) - MOST_LISTED} more"] * (len(cells) > MOST_LISTED)
    return "; ".join(cells[:MOST_LISTED] + more) or "nothing"
