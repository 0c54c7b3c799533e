"""Giving a run more steps. What it had achieved stays, as a run of its own inside its folder."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

from jmarl.errors import require
from jmarl.runs import checkpoints, hosts
from jmarl.runs.folder import FORMAT, RUN_FILES, RunFolder
from jmarl.runs.job import Job, Lengthening
from jmarl.runs.kept_code import BASELINE, FOLDER
from jmarl.runs.position import Position
from jmarl.runs.program import program_for


def lengthened(job: Job, folder: RunFolder, steps: int) -> Job:
    """The job with `steps`. Nothing is written yet."""
    require(
        steps > job.steps,
        f"steps={steps} is fewer than the {job.steps} of {folder.path}. A run can only be "
        "lengthened; train a shorter one anew.",
    )
    saved = checkpoints.latest(folder.checkpoints)
    at = Position.read(saved) if saved else Position([0], [0])
    require(len(at.diverged) < len(at.steps), f"Every seed of {folder.path} has diverged.")
    # A run that was lengthened and has not saved since is still at its final checkpoint.
    final = bool(saved) and at.iteration in (job.iterations, job.origin)
    longer = dataclasses.replace(
        job,
        run=dataclasses.replace(job.run, steps=steps),
        lengthenings=(*job.lengthenings, Lengthening(at.iteration, job.steps, final)),
    )
    require(
        longer.iterations > job.iterations,
        f"steps={steps} adds no iteration to the {job.iterations} of {folder.path}. Give more.",
    )
    longer.require_countable()
    longer.require_trainable()
    if saved and final:
        program_for(job).require_lengthening(saved)
    return longer


def write_lengthening(job: Job, folder: RunFolder) -> None:
    """In an order that leaves a whole run, wherever a kill may fall."""
    hosts.wait()
    if hosts.is_first():
        if folder.summary.exists():
            _keep_result(folder, job, folder.path / f"steps-{job.lengthenings[-1].steps}")
            folder.summary.unlink()
        config: dict[str, Any] = folder.read_config() | {"format": FORMAT, "steps": job.steps}
        config["identity"]["lengthenings"] = job.identity["lengthenings"]
        folder.write_config(config)
    hosts.wait()


def _keep_result(folder: RunFolder, job: Job, kept: Path) -> None:
    if kept.exists():
        config = RunFolder(kept).config
        same = config.is_file() and config.read_bytes() == folder.config.read_bytes()
        return require(same, f"{kept} is in the way of this run's earlier result. Move it.")
    partial = kept.with_name(f".{kept.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for path in (folder.path / name for name in (*RUN_FILES, *job.records, BASELINE, FOLDER)):
        if path.exists():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, partial / path.name)
    partial.rename(kept)
