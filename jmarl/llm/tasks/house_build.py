"""HouseBuild: two agents share a blueprint that neither has the material to build alone."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from jmarl.errors import require
from jmarl.llm.tasks.base import Attempt, Item, Score, TextTask
from jmarl.llm.tasks.blocks import Blocks, Cell, Feedback, commands, revisions
from jmarl.llm.tasks.tables import Row, load_items

AGENTS, SPIDERS, MOST_COMMANDS = 2, 3, 300
MOST_SIDE = 32
AIR = "."


def house_build(
    data: str | None = None,
    eval_data: str | None = None,
    held_out: float = 0.2,
    turns: int = 4,
    feedback: Feedback = "scores",
    spider_seed: int = 0,
) -> TextTask:
    require(spider_seed >= 0, f"env.spider_seed must be at least 0, not {spider_seed}.")
    damage = int(np.random.default_rng(spider_seed).integers(1, 3, SPIDERS, endpoint=True).sum())

    def reward(attempts: Sequence[Attempt]) -> list[Score]:
        return [house_score(attempt.item, attempt.completions, damage) for attempt in attempts]

    return TextTask(
        **load_items("house_build", data, eval_data, held_out, _parse),
        formatters=[partial(_request, agent) for agent in range(AGENTS)],
        reward=reward,
        turns=turns,
        feedback=revisions(_request, feedback, _wrong),
        solved_at=1.0,
    )


def house_score(item: Item, completions: Sequence[str], damage: int) -> Score:
    """Cells that are air in both the blueprint and the build do not count as matches."""
    target, built = _blueprint(item), Blocks()
    for text in completions:
        stock, obeyed = _budget(target), 0
        for corners, material in commands(text, "fill", 6):
            low, high = np.sort(np.reshape(corners, (2, 3)), 0)
            cost = 0 if material == "air" else int(np.prod(high - low + 1))
            inside = (low >= 0).all() and (high < _size(item)).all()
            if inside and cost <= stock[material] and obeyed < MOST_COMMANDS:
                stock[material], obeyed = stock[material] - cost, obeyed + 1
                box = itertools.product(*map(range, low, high + 1))
                built.update(dict.fromkeys(box, material))  # type: ignore[arg-type]
    built = {cell: material for cell, material in built.items() if material != "air"}
    match = len(target.items() & built.items()) / len(target.keys() | built.keys())
    safe = any(re.search(r"^[ \t]*/?kill\b", text, re.M | re.I) for text in completions)
    return Score(match - (0 if safe else 0.1 * min(1, damage / 5)), {"match": match}, built)


def _parse(row: Row) -> Item:
    layers, legend = row.nested("layers", list), row.nested("legend", dict)
    legend = {mark: material for mark, material in legend.items() if material is not None}
    drawn = all(isinstance(x, list) and x and all(isinstance(r, str) for r in x) for x in layers)
    row.require(drawn, "layers must be a list, from the ground up, of lists of rows of text")
    sides = {(len(layers), len(layer), len(line)) for layer in layers for line in layer}
    row.require(len(sides) == 1, "all layers and all rows must have the same size")
    row.require(max(sides.pop()) <= MOST_SIDE, f"a side is at most {MOST_SIDE} blocks")
    marks = {mark for layer in layers for line in layer for mark in line} - {AIR}
    row.require(marks, "the blueprint is all air")
    for mark in marks:
        named = isinstance(legend.get(mark), str) and re.fullmatch(
            r"(?!air$)\w+", legend[mark], re.I
        )
        row.require(named, f"legend must name a material for {mark!r}; air is {AIR!r}")
    return {"layers": layers, "legend": {mark: legend[mark].lower() for mark in sorted(marks)}}


def _size(item: Item) -> Cell:
    return len(item["layers"][0][0]), len(item["layers"]), len(item["layers"][0])


def _blueprint(item: Item) -> Blocks:
    return {
        (x, y, z): item["legend"][mark]
        for y, layer in enumerate(item["layers"])
        for z, line in enumerate(layer)
        for x, mark in enumerate(line)
        if mark != AIR
    }


def _budget(target: Blocks) -> Counter[str]:
    needed = Counter(target.values())
    return Counter({name: -(-n // AGENTS) + n // (2 * AGENTS) for name, n in needed.items()})


def _wrong(item: Item, built: Blocks) -> dict[Cell, str]:
    target = _blueprint(item)
    return {cell: target.get(cell, "air") for cell, _ in target.items() ^ built.items()}


def _request(agent: int, item: Item) -> str:
    layers = "\n".join(f"y={y}: {' / '.join(layer)}" for y, layer in enumerate(item["layers"]))
    legend = ", ".join(f"{mark} is {material}" for mark, material in item["legend"].items())
    stock = _budget(_blueprint(item))
    return (
        f"You are builder {agent + 1} of {AGENTS} in Minecraft. Each layer lists its rows from "
        f"z=0, and each row its cells from x=0. {legend}, and a dot is air.\n{layers}\n"
        f"You have {', '.join(f'{count} {name}' for name, count in stock.items())}. "
        f"{SPIDERS} spiders attack unless a builder says /kill. "
        f"Answer with up to {MOST_COMMANDS} commands, one per line, such as:\n"
        f"/fill 0 0 {agent} 1 0 {agent} {next(iter(stock))}"
    )
