"""A GIF of one seed's greedy play, drawn without a display."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from jmarl.envs import State
from jmarl.errors import UsageError, require
from jmarl.host.files import PathLike
from jmarl.loops.evaluation import begin, play_step
from jmarl.loops.trainer import Trainer
from jmarl.runs.opening import Checkpoint, open_run
from jmarl.settings import Count, Size
from jmarl.settings.schema import checked

FRAME_MS = 120
MAX_EPISODES = 100  # every frame is held in memory until the GIF is written


def render(
    run: PathLike,
    seed: int | None = None,
    episodes: int = 1,
    out: PathLike | None = None,
    *,
    env: Any = None,
    checkpoint: Checkpoint = "latest",
) -> Path:
    """Draw `episodes` of `seed` (by default the run's first), and return the GIF's path."""
    seed, episodes = checked("seed", seed, Count | None), checked("episodes", episodes, Size)
    require(episodes <= MAX_EPISODES, f"episodes must be at most {MAX_EPISODES}, not {episodes}.")
    program, learner, _ = open_run(run, env, checkpoint)
    job = program.job
    seed = job.seeds[0] if seed is None else seed
    index = job.index_of(seed)
    require(
        hasattr(job.env, "draw"),
        f"{job.env_name} has no `draw`. mpe/…, smax/… and most of jaxmarl/… do.",
    )
    path = Path(run if out is None else out).expanduser()
    path = path / f"seed-{seed}.gif" if out is None else path
    require(path.suffix.lower() == ".gif", f"out must end in .gif, not {path.name!r}.")
    require(out is None or not path.exists(), f"{path} exists already. Choose another `out`.")
    try:
        os.makedirs(path.parent, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {path.parent}: {error.strerror}.") from None

    params = jax.tree.map(lambda x: x[index], program.acting_params(learner))
    figure = Figure(figsize=(4, 4.2), dpi=100)
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0.02, 0.02, 0.96, 0.9))
    frames = []
    for state, caption in _play(job.trainer, params, jax.random.key(seed), episodes):
        axes.clear()
        job.trainer.env.draw(axes, state)
        axes.set_title(caption, fontsize=10)
        canvas.draw()
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize())
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=FRAME_MS, loop=0)
    return path


def _play(trainer: Trainer, params: Any, key: Any, episodes: int) -> Iterator[tuple[State, str]]:
    """Each state of each episode, final ones included, with a caption."""
    env, actor = trainer.env, trainer.actor
    assert env
    start = jax.jit(partial(begin, env, actor, count=1))
    step = jax.jit(partial(play_step, env, actor))
    for episode_key in jax.random.split(key, episodes):
        keys = jax.random.split(episode_key, env.spec.max_steps + 1)
        play, total, over = start(keys[-1]), 0.0, False
        for time in range(env.spec.max_steps + 1):
            state = jax.tree.map(lambda x: np.take(np.asarray(x), 0, env.batch_axis), play.states)
            yield state, f"step {time}" + (f", return {total:.2f}" if env.spec.cooperative else "")
            if over:
                break
            play, outcome = step(params, play, keys[time])
            total += float(env.spec.team_reward(outcome.reward)[0])
            over = bool(outcome.terminated[0] | outcome.truncated[0])
