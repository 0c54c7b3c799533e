"""StrBuild: two agents spell a string in blocks, each with materials of its own."""

from collections.abc import Sequence
from functools import partial

from jmarl.llm.tasks.base import Attempt, Item, Score, TextTask
from jmarl.llm.tasks.blocks import Blocks, Cell, Feedback, commands, revisions
from jmarl.llm.tasks.font import GLYPHS, PITCH, SIDE
from jmarl.llm.tasks.tables import Row, load_items

PALETTES = (("stone", "glass"), ("dirt", "sand"))
MOST_COMMANDS = 150
MOST_LETTERS = 64


def str_build(
    data: str | None = None,
    eval_data: str | None = None,
    held_out: float = 0.2,
    turns: int = 4,
    feedback: Feedback = "scores",
) -> TextTask:
    def reward(attempts: Sequence[Attempt]) -> list[Score]:
        return [string_score(attempt.item, attempt.completions) for attempt in attempts]

    return TextTask(
        **load_items("str_build", data, eval_data, held_out, _parse),
        formatters=[partial(_request, agent) for agent in range(len(PALETTES))],
        reward=reward,
        turns=turns,
        feedback=revisions(_request, feedback, _wrong),
        solved_at=2.0,
    )


def string_score(string: str, completions: Sequence[str]) -> Score:
    target, width, built = _cells(string), len(_picture(string)[0]), Blocks()
    for text, palette in zip(completions, PALETTES, strict=True):
        valid = [
            ((x, y, z), material)
            for (x, y, z), material in commands(text, "setblock", 3)
            if 0 <= x < width and 0 <= y < SIDE and z == 0 and material in palette
        ]
        built.update(valid[:MOST_COMMANDS])
    pairs = [
        material == built[beside]
        for (x, y, z), material in built.items()
        for beside in ((x + 1, y, z), (x, y + 1, z))
        if beside in built
    ]
    hits = len(target & built.keys())
    coverage, spill = hits / len(target), (len(built) - hits) / (width * SIDE - len(target))
    idle = sum(not set(palette) <= set(built.values()) for palette in PALETTES)
    reward = 2 * coverage - 1.5 * spill - sum(pairs) / max(1, len(pairs)) - 0.25 * idle
    return Score(reward, {"coverage": coverage, "iou": hits / len(target | built.keys())}, built)


def _parse(row: Row) -> Item:
    string = row.text("string", "text").strip().upper()
    fits = set(string) <= GLYPHS.keys() and len(string) <= MOST_LETTERS
    row.require(fits, f"string must be up to {MOST_LETTERS} of A to Z, digits and spaces")
    return string


def _picture(string: str) -> list[str]:
    return [("." * (PITCH - SIDE)).join(GLYPHS[c][row] for c in string) for row in range(SIDE)]


def _cells(string: str) -> set[Cell]:
    rows = enumerate(reversed(_picture(string)))
    return {(x, y, 0) for y, row in rows for x, mark in enumerate(row) if mark == "#"}


def _wrong(string: str, built: Blocks) -> dict[Cell, str]:
    target = _cells(string)
    return {cell: "a block" if cell in target else "air" for cell in target ^ built.keys()}


def _request(agent: int, string: str) -> str:
    rows, (first, second) = _picture(string), PALETTES[agent]
    picture = "\n".join(f"y={SIDE - 1 - index} {row}" for index, row in enumerate(rows))
    return (
        f'With a partner, build "{string}" in Minecraft. Put a block on every # and on no dot. '
        f"x runs from 0 to {len(rows[0]) - 1}, and z is 0.\n{picture}\n"
        f"Use both {first} and {second}, and never one material twice side by side. "
        f"Answer with up to {MOST_COMMANDS} commands, one per line, such as:\n"
        f"/setblock {agent} 4 0 {first}"
    )
