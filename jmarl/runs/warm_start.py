"""Starting from another run's weights. Only its checkpoint is read, so none of its code runs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jmarl.errors import require
from jmarl.loops.trainer import TrainState
from jmarl.runs import checkpoints
from jmarl.runs.folder import RunFolder, described
from jmarl.runs.identity import frozen_weights
from jmarl.runs.position import Position
from jmarl.runs.program import Program, Weights

logger = logging.getLogger("jmarl")


class WarmStart(NamedTuple):
    weights: list[Weights]  # for each replica, those that fit
    fresh: list[str]  # the names of this run's other weights
    unused: list[str]  # and of the other run's


def source_checksum(run: str) -> str:
    return _read(RunFolder(run), checkpoints.checksum)


def warm_start(program: Program) -> WarmStart:
    """A seed continues the other run's seed of its number, or else takes its seeds in turn."""
    job = program.job
    assert job.run.init
    source = RunFolder(job.run.init)
    config = source.read_config()
    checksum, stored, at = _read(
        source,
        lambda x: (
            checkpoints.checksum(x),
            checkpoints.read_arrays(x, "learner"),
            Position.read(x),
        ),
    )
    require(
        job.init_checksum in (None, checksum),
        f"{source.path} has changed since this run took it as `init`. Start this run again.",
    )
    ours, theirs = frozen_weights(described(job)), frozen_weights(config)
    require(
        not (ours and theirs) or set(ours) & set(theirs),
        f"init={source.path} trained on top of other pretrained weights than this run would.",
    )
    seeds = range(config["seed"], config["seed"] + config["seeds"])
    sound = [seed for seed in seeds if str(seed) not in at.diverged]
    require(sound, f"Every seed of init={source.path} diverged.")
    chosen = [x if x in sound else sound[(x - job.run.seed) % len(sound)] for x in job.seeds]
    offered = [program.weights_in(stored, seeds.index(seed)) for seed in chosen]
    shapes = program.weight_shapes()
    scaled = [any("_moments." in name for name in names) for names in (shapes, offered[0])]
    require(
        scaled[0] == scaled[1],
        f"init={source.path} and this run differ in algo.normalise, so its weights would read "
        "their inputs wrongly. Give both the same.",
    )
    fit = [name for name, x in offered[0].items() if x.shape == shapes.get(name)]
    require(
        any(len(shapes[name]) > 1 and "extra." not in name for name in fit),
        f"No layer of init={source.path} fits this run's networks. Give them the same sizes.",
    )
    return WarmStart(
        [{name: own[name] for name in fit} for own in offered],
        [name for name in shapes if name not in fit],
        [name for name in offered[0] if name not in shapes],
    )


def first_state(program: Program, quiet: bool = True) -> TrainState:
    state = program.start(None, False)
    if not program.job.run.init:
        return state
    weights, fresh, unused = warm_start(program)
    if not quiet:
        logger.info(f"Took {len(weights[0])} arrays from {program.job.run.init}.")
    for names, fate in (fresh, "Nothing there fits, so these start anew"), (unused, "Not used"):
        if names:
            logger.warning(f"{fate}: {', '.join(names)}")
    return program.with_weights(state, weights)


def _read(source: RunFolder, read: Callable[[Path], Any]) -> Any:
    source.read_config()
    found = checkpoints.read_latest(source.checkpoints, read)
    require(found, f"init={source.path} has no checkpoint yet.")
    return found
