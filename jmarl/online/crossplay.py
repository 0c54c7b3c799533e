"""Every seed of some runs with, or against, every other."""

import json
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs import Env, EnvSpec
from jmarl.envs.history import History
from jmarl.errors import require, unknown
from jmarl.host.files import PathLike
from jmarl.loops.evaluation import Play, episode_totals, first_episodes
from jmarl.loops.trainer import repeat
from jmarl.online.acting import Acting
from jmarl.runs import devices
from jmarl.runs.compiled import CROSSPLAY, stream
from jmarl.runs.failures import from_the_host
from jmarl.runs.folder import RunFolder, described
from jmarl.runs.identity import task_of
from jmarl.runs.opening import Checkpoint, open_run
from jmarl.runs.scores import episode_figures
from jmarl.settings import Count, Size
from jmarl.settings.schema import checked
from jmarl.updates.batch import align

MOST_POLICIES = 256
MOST_AT_ONCE = 2048  # episodes, unless there are more pairs than that


class Group(NamedTuple):
    """Policies that share a network, so that one `vmap` runs them."""

    acting: Acting
    params: Any  # [policy, ...]


@from_the_host()
def crossplay(
    runs: Sequence[PathLike],
    episodes: int = 1000,
    *,
    metric: str | None = None,
    side: Sequence[str] | None = None,
    checkpoint: Checkpoint = "latest",
    episode_seed: int = 0,
    env: Any = None,
) -> dict[str, Any]:
    """A row's policy plays the agents of `side`, and a column's policy plays the others.

    `side` is by default the first team or, where all are one team, the first half of them.
    """
    runs = [runs] if isinstance(runs, str | os.PathLike) else runs
    require(runs, "Name the runs: jmarl crossplay RUN...")
    episodes, seed = (
        checked("episodes", episodes, Size),
        checked("episode_seed", episode_seed, Count),
    )
    game, groups, names = _entrants(runs, env, checkpoint)
    spec, count = game.spec, len(names)
    require(count <= MOST_POLICIES, f"Cross-play takes up to {MOST_POLICIES} seeds, not {count}.")
    rows = _side_of(spec, side)
    width = min(game.parallel_episodes, episodes, max(1, MOST_AT_ONCE // count**2))
    key = stream(seed, CROSSPLAY)
    play = partial(_pair_sums, game, [group.acting for group in groups], rows, width)
    traced = jax.jit(play).trace([group.params for group in groups], key, episodes)

    ones = {name: np.ones(x.shape) * (name != "overlong") for name, x in traced.out_info.items()}
    known = episode_figures(spec, ones)
    first = np.flatnonzero(rows)[0]
    metric = metric or ("return" if spec.cooperative else f"return/{(spec.teams or ())[first]}")
    if metric not in known:
        raise unknown("metric", metric, known)
    compiled = traced.lower().compile()
    mesh = devices.seed_mesh(1)
    devices.require_memory(
        mesh, devices.working_bytes(compiled), "Cross-play", "the number of runs"
    )
    sums = jax.device_get(compiled([group.params for group in groups], key, episodes))
    matrices = {
        name: [values[row * count : (row + 1) * count] for row in range(count)]
        for name, values in episode_figures(spec, sums).items()
    }
    return {
        "policies": names,
        "side": [agent for agent, own in zip(spec.agents, rows, strict=True) if own],
        "episodes": episodes,
        "metric": metric,
        "matrix": matrices.pop(metric),
        "other_metrics": matrices,
    }


def _entrants(
    runs: Sequence[PathLike], env: Any, checkpoint: Checkpoint
) -> tuple[Env, list[Group], list[dict[str, Any]]]:
    groups: list[Group] = []
    names: list[dict[str, Any]] = []
    games, last = [], None
    for run in runs:
        program, learner, position = open_run(run, env, checkpoint)
        job, params = program.job, program.acting_params(learner)
        game = job.trainer.env
        require(game, f"{run} has no environment to play in.")
        games.append((game.env if isinstance(game, History) else game, _task(job)))
        (game, task), (first, wanted) = games[-1], games[0]
        differing = [k for k in task | wanted if task.get(k) != wanted.get(k)]
        require(
            not differing and game.spec.agents == first.spec.agents,
            f"{runs[0]} and {run} trained on different tasks. They differ in: "
            f"{', '.join(differing) or 'agents'}.",
        )
        sound = np.delete(np.arange(len(job.seeds)), position.failed(job.replicas))
        require(len(sound), f"Every seed of {run} diverged.")
        names += [{"run": str(RunFolder(run).path), "seed": job.seeds[i]} for i in sound]
        params = jax.tree.map(lambda x, sound=sound: x[sound], params)
        method = job.algo, job.identity["code"], job.settings
        if method == last:
            params = jax.tree.map(lambda *x: np.concatenate(x), groups.pop().params, params)
        groups.append(Group(Acting.of(job), params))
        last = method
    return games[0][0], groups, names


def _task(job: Any) -> dict[str, Any]:
    """As `plot` tells tasks apart, but a dataset counts as the environment that it came from."""
    config = described(job) | {"contents": (), "env": job.played_env}
    name, values = task_of(json.loads(json.dumps(config, default=str)))
    return {"env": name} | values


def _side_of(spec: EnvSpec, side: Any) -> np.ndarray:
    """bool [agent]"""
    require(spec.num_agents > 1, "Cross-play needs at least two agents.")
    if side is None:
        half = np.arange(spec.num_agents) < spec.num_agents // 2
        return half if spec.cooperative else np.array(spec.teams) == (spec.teams or ())[0]
    rows = spec.named([str(name) for name in (side if isinstance(side, list | tuple) else [side])])
    require(0 < rows.sum() < len(rows), "`side` must name some of the agents, and not all.")
    return rows


def _pair_sums(
    env: Env,
    actings: list[Acting],
    rows: np.ndarray,
    width: int,
    params: list[Any],
    key: Array,
    episodes: Array,
) -> dict[str, Array]:
    """Sums [pair, ...], row by row. Environments lie as [row, column, `width`]."""
    sizes = [len(jax.tree.leaves(own)[0]) for own in params]
    count, bounds = sum(sizes), np.cumsum([0, *sizes])
    envs = count * count * width

    def start(key: Array) -> Play:
        def for_both_sides(acting: Acting, size: int) -> Any:
            shape = size, 2 * count * width
            return jax.tree.map(lambda x: jnp.broadcast_to(x, shape + x.shape), acting.start())

        carries = list(map(for_both_sides, actings, sizes))
        memory = carries, jnp.zeros((envs, env.spec.num_agents))
        return Play(env.initial_batch(key, envs), memory, jnp.int32(0))

    def by_policy(x: Array) -> Array:
        """[env, ...] -> [policy, its row's and then its column's environments, ...]"""
        grid = x.reshape(count, count, width, *x.shape[1:])
        return jnp.concatenate([grid, grid.swapaxes(0, 1)], 1).reshape(count, -1, *x.shape[1:])

    def step(play: Play, key: Array) -> Any:
        seen, (carries, reward) = env.observe_batch(play.states), play.memory
        inputs = [by_policy(x) for x in (seen.obs, seen.legal, reward)]
        found = [
            jax.vmap(jax.vmap(acting.act, (None, 0, 0, 0, 0)))(
                params[i], carries[i], *(x[bounds[i] : bounds[i + 1]] for x in inputs)
            )
            for i, acting in enumerate(actings)
        ]
        actions = jnp.concatenate([action for _, action in found])
        shape = actions.shape[2:]
        as_row, as_column = jnp.unstack(actions.reshape(count, 2, count, width, *shape), axis=1)
        own = align(jnp.asarray(rows), as_row[0, 0, 0])
        action = jnp.where(own, as_row, as_column.swapaxes(0, 1)).reshape(envs, *shape)
        states, outcome = env.advance_batch(key, play.states, action)
        return Play(states, ([carry for carry, _ in found], outcome.reward), play.time + 1), outcome

    def block(index: Array, _: None) -> Any:
        totals = episode_totals(env, start, step, jax.random.fold_in(key, index))
        by_pair = {name: x.reshape(-1, width, *x.shape[1:]) for name, x in totals.items()}
        return None, jax.vmap(first_episodes, (0, None))(by_pair, episodes - index * width)

    return repeat(block, None, 0, -(-episodes // width))[1]
