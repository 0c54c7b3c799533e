"""Commands that train."""

import json
import math
from pathlib import Path
from typing import Any

from jmarl.cli.options import HELP, MULTIRUN, options_in, run_and_options
from jmarl.errors import UsageError, require


class Failed(Exception):
    """A job's status. It reaches the command only as an exception, if a launcher runs the job."""

    @property
    def status(self) -> int:
        return self.args[0]


def train(words: list[str]) -> int:
    import yaml

    from jmarl.cli import overrides

    words = overrides.with_search_path(_joined_hosts(words))
    flags = {word for word in words if word.startswith("-")}
    for flag in flags - HELP - MULTIRUN:
        raise UsageError(f"Unknown option {flag!r}. Settings take no dashes, as in seeds=2.")
    words = [word for word in words if word not in flags]
    searches = bool(flags & MULTIRUN) and overrides.searches(words)
    configs = overrides.compose(
        overrides.extremes(words) if searches else words, bool(flags & MULTIRUN)
    )
    if flags & HELP:
        from jmarl.runs.devices import share_accelerator
        from jmarl.runs.resolve import make_job

        share_accelerator()
        described = [make_job(_split_out(config)[0]).as_config() for config in configs]
        print(yaml.safe_dump_all(described, sort_keys=False), end="")
        return 0
    if not flags & MULTIRUN:
        return _report(_run(configs[0]))

    from jmarl.runs import hosts
    from jmarl.runs.api import checked_program, new_job
    from jmarl.runs.folder import RunFolder

    # A mistake in any stops them all, before any compiles.
    jobs = [(new_job(values), out) for values, out in map(_split_out, configs)]
    for number, (job, out) in enumerate(jobs):
        require(
            job.run.eval_episodes or not searches, "A search needs eval_episodes, for its score."
        )
        checked_program(job)
        if out is not None and not hosts.was_requeued():
            for notes in (
                Path(out, name) for name in ("multirun.yaml", "optimization_results.yaml")
            ):
                require(not notes.exists(), f"Hydra would overwrite {notes}. Choose another `out`.")
            RunFolder(out).require_unused(job)
            RunFolder(Path(out, str(number))).require_unused(job)
    overrides.launch(words, _objective if searches else _run_or_raise, jobs[0][1])
    return 0


def _run_or_raise(config: dict[str, Any]) -> None:
    if status := _report(_run(config)):
        raise Failed(status)


def _objective(config: dict[str, Any]) -> float:
    """What a sweeper maximises: the seeds' mean score. Diverging is worse than any."""
    summary = _run(config)
    _report(summary)
    metric = _ranking_metric(list(summary["eval"]))
    require(
        not metric.startswith("return/"),
        "Opposing teams learn against each other, so no score of theirs can steer a search.",
    )
    scores, sign = summary["eval"][metric], -1 if metric.endswith(("loss", "error")) else 1
    return -math.inf if None in scores else sign * sum(scores) / len(scores)


def _split_out(config: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    values = dict(config)
    out = values.pop("out", None)
    require(out != "", "`out` is empty. Name a folder, or leave it out.")
    return values, out


def _run(config: dict[str, Any]) -> dict[str, Any]:
    values, out = _split_out(config)
    from jmarl.runs.api import new_job, train_job

    return train_job(new_job(values), out).summary


def resume(words: list[str]) -> int:
    run, options = run_and_options("resume", _joined_hosts(words), ("steps", "devices_per_seed"))
    from jmarl.runs import api
    from jmarl.runs.folder import RunFolder
    from jmarl.runs.sweep import resume_sweep

    if RunFolder(run).sweep.exists():
        require(
            not options,
            "A sweep resumes with the steps and devices_per_seed that it began with. "
            f"To lengthen a point, name it, as in {Path(run, '0')}.",
        )
        return _rank(resume_sweep(run))
    return _report(api.resume(run, **options).summary)


def sweep(words: list[str]) -> int:
    from jmarl.cli import overrides

    if HELP & set(words):
        return train([*words, "--multirun"])
    configs = overrides.compose(overrides.with_search_path(words), multirun=True)
    values, outs = zip(*map(_split_out, configs), strict=True)
    require(len(set(outs)) == 1, "The points of a sweep share one `out`. Give it as out=FOLDER.")
    from jmarl.runs.sweep import start_sweep

    return _rank(start_sweep(values, outs[0]))


def _ranking_metric(names: list[str]) -> str:
    teams = [name for name in names if name.startswith("return/")]  # their sum says nothing
    order = "accuracy", *teams[:1], "return", "action_accuracy", "action_error", *names
    return next(name for name in order if name in names)


def _rank(sweep: Path) -> int:
    from jmarl.compare.report import plot
    from jmarl.runs.folder import RunFolder
    from jmarl.runs.sweep import points_of

    points = points_of(sweep)
    summaries = [json.loads(point.summary.read_bytes()) for point in points]
    shared = [name for name in summaries[0]["eval"] if all(name in x["eval"] for x in summaries)]
    require(shared, f"The points of {sweep} share no score. Compare some with `jmarl plot`.")
    metric = _ranking_metric(shared)
    print(plot([point.path for point in points], RunFolder(sweep).figure, metric))
    return int(all(map(_all_diverged, summaries)))


def _joined_hosts(words: list[str]) -> list[str]:
    """Join the other hosts if `words` name any, and return the remaining words."""
    known = ("hosts", "host", "coordinator")
    own = [word for word in words if "=" in word and word.partition("=")[0] in known]
    if own:
        from jmarl.runs import hosts

        hosts.join(**options_in("train", own, known))
    return [word for word in words if word not in own]


def list_names(words: list[str]) -> int:
    require(not words, "`jmarl list` takes no arguments.")
    from jmarl.cli.overrides import experiment_names
    from jmarl.envs import env_names
    from jmarl.llm.tasks.registry import MAKERS
    from jmarl.runs.algorithms import algorithm_names

    groups = {
        "algo": algorithm_names(),
        "env": [*env_names(), *MAKERS],
        "experiment": experiment_names(),
    }
    for key, names in groups.items():
        print(f"{key}=", *names, sep="\n  ")
    return 0


def _report(summary: dict[str, Any]) -> int:
    """Print the summary. A run in which every seed diverged has failed."""
    print(json.dumps(summary), flush=True)
    return int(_all_diverged(summary))


def _all_diverged(summary: dict[str, Any]) -> bool:
    return len(summary.get("diverged", ())) == len(summary["seeds"])
