"""Copies of a run's metrics for TensorBoard and Weights & Biases. Their failures end no run."""

import importlib.util
import logging
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from jmarl.errors import require
from jmarl.runs import hosts
from jmarl.runs.folder import RunFolder
from jmarl.runs.job import Job
from jmarl.runs.scores import known_mean

Rows = Sequence[dict[str, Any]]  # of one log point
logger = logging.getLogger("jmarl")


class TensorBoard:
    """A subfolder for each seed."""

    library = "tensorboardX"

    def __init__(self, job: Job, folder: RunFolder, steps: Sequence[int]) -> None:
        from tensorboardX import SummaryWriter

        # What a killed run logged after its checkpoint is purged.
        self.writers = {
            seed: SummaryWriter(
                str(folder.path / "tensorboard" / f"seed-{seed}"), purge_step=at + 1
            )
            for seed, at in zip(job.seeds, steps, strict=True)
        }

    def write(self, rows: Rows) -> None:
        for row in rows:
            for name, value in _figures(row).items():
                self.writers[row["seed"]].add_scalar(name, value, row["steps"])

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()


class WandB:
    """One W&B run, with the mean over seeds and each seed's own figures."""

    library = "wandb"

    def __init__(self, job: Job, folder: RunFolder, steps: Sequence[int]) -> None:
        import wandb

        born = f"{folder.path.resolve()} {folder.config.stat().st_mtime_ns}"
        self.run: Any = wandb.init(
            **{"id": f"{zlib.crc32(born.encode()):08x}", "name": folder.path.name},  # type: ignore[arg-type]
            resume="allow",
            reinit="create_new",
            dir=folder.path,
            config=job.as_config(),
            settings=wandb.Settings(silent=True, console="off", login_timeout=30),
        )
        self.run.define_metric("*", step_metric="steps")

    def write(self, rows: Rows) -> None:
        own = {f"seed_{r['seed']}/{k}": value for r in rows for k, value in _figures(r).items()}
        names = {"steps", *(name for row in rows for name in _figures(row))}
        self.run.log(own | {name: known_mean([row[name] for row in rows]) for name in names})

    def close(self) -> None:
        self.run.finish()


KINDS: dict[str, Any] = {"tensorboard": TensorBoard, "wandb": WandB}


def require_loggers(job: Job) -> None:
    for name in job.run.logger_names:
        library = KINDS[name].library
        require(importlib.util.find_spec(library), f"loggers={name} needs `pip install {library}`.")


class Loggers:
    """Those that `job` asks for. One that raises is named, and dropped."""

    def __init__(self, job: Job, folder: RunFolder, steps: Sequence[int]) -> None:
        """`steps` is how far each seed has come."""
        self.open = {name: KINDS[name] for name in job.run.logger_names if hosts.is_first()}
        self.open = self._each(lambda kind: kind(job, folder, steps))

    def write(self, rows: Rows) -> None:
        self._each(lambda own: own.write(rows))

    def close(self) -> None:
        self._each(lambda own: own.close())

    def _each(self, action: Callable[[Any], Any]) -> dict[str, Any]:
        results = {}
        for name, own in list(self.open.items()):
            try:
                results[name] = action(own)
            except Exception as error:
                del self.open[name]
                logger.warning(f"The {name} logger failed, and the run goes on without it: {error}")
        return results


def _figures(row: dict[str, Any]) -> dict[str, float]:
    return {k: v for k, v in row.items() if v is not None and k not in ("seed", "steps")}
