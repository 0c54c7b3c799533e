"""Datasets of several qualities, from an online run or from random play."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jmarl.datasets.episodes import Dataset, Info, spool
from jmarl.datasets.files import prepared, save_dataset
from jmarl.envs import Env
from jmarl.errors import UsageError, require, unknown
from jmarl.host.files import PathLike
from jmarl.offline.source import Source
from jmarl.online.job import OnlineJob
from jmarl.runs.api import env_config
from jmarl.runs.devices import share_accelerator
from jmarl.runs.failures import from_the_host
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job
from jmarl.settings import Size
from jmarl.settings.schema import checked

QUALITIES = ("random", "medium", "expert", "full", "medium_replay", "expert_replay")
DEFAULT_EPISODES = 4000


@from_the_host()
def collect(
    run: PathLike | None = None,
    *,
    quality: str,
    out: PathLike,
    episodes: int | None = None,
    threshold: float | None = None,
    metric: str | None = None,
    seed: int | None = None,
    env: str | Env | None = None,
    env_options: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write a dataset from one seed of `run`, and return its path; for `full`, both paths.

    `random` takes an `env` in place of a run. A run that trained on an `Env` needs it again.
    """
    share_accelerator()
    parts = _parts_of(quality)
    episodes = checked("episodes", episodes, Size | None)
    require(
        (episodes or len(parts)) >= len(parts), f"{quality} needs {len(parts)} episodes or more."
    )
    require(
        threshold is None or {"medium", "medium_replay", "full"} & set(parts),
        f"threshold applies to medium, medium_replay and full, not to {quality}.",
    )
    own_env = None if isinstance(env, str) else env
    if run is None:
        require(parts == ["random"], f"quality={quality} needs a run: jmarl collect RUN ….")
        # Any algorithm that accepts every environment will do, since only that is used.
        job = make_job({"algo": {"name": "ippo"}, "env": env_config(env, env_options)}, own_env)
    else:
        require(
            env is own_env and not env_options, "A run brings its environment; leave out `env`."
        )
        job = RunFolder(run).read_job(own_env)
    if not isinstance(job, OnlineJob):
        raise UsageError(f"{run} is not an online run.")
    source = Source(job, run, seed, threshold, metric)
    paths = [prepared(out)]
    folder = paths[0].parent  # scratch files go where the result must fit anyway

    if parts == ["full"]:
        paths.append(prepared(paths[0].with_stem(f"{paths[0].stem}-replay")))
        replay, params = source.replay(source.medium_score, folder)
        found = {"full": source.play(params, episodes or DEFAULT_EPISODES, folder)}
        found["full_replay"] = replay
    elif len(parts) == 1:
        count = episodes or (None if parts[0].endswith("replay") else DEFAULT_EPISODES)
        found = {parts[0]: source.rows(parts[0], count, folder)}
    else:
        shares = [
            len(range(i, episodes or DEFAULT_EPISODES, len(parts))) for i in range(len(parts))
        ]
        each = [source.rows(part, share, folder) for part, share in zip(parts, shares, strict=True)]
        blocks = ((out, block.rows) for rows in each for block in Dataset(rows, Info()).blocks())
        found = {"_".join(parts): spool(blocks, folder)}
    pairs = zip(found.items(), paths, strict=True)
    return [save_dataset(Dataset(rows, source.info(name)), path) for (name, rows), path in pairs]


def _parts_of(quality: Any) -> list[str]:
    """The qualities of a mixture, such as medium_expert."""
    words = str(quality).lower().replace("-", "_")
    parts = re.split(r"_(?!replay)", words)
    for part in parts:
        if part not in QUALITIES:
            raise unknown("quality", part, QUALITIES)
    require("full" not in parts or len(parts) == 1, "full is two datasets; it cannot be mixed.")
    require(len(set(parts)) == len(parts), f"{quality} names a quality twice.")
    return parts
