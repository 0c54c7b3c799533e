"""Multi-agent reinforcement learning in JAX.

  jmarl train algo=qmix env=mpe/spread [seeds=8] [steps=1e6] [out=runs/a] [algo.lr=1e-3] ...
  jmarl train experiment=NAME [overrides]
  jmarl train --multirun algo=vdn,qmix env=mpe/spread
  jmarl sweep algo=qmix env=mpe/spread seeds=8 algo.lr=1e-3,3e-3 algo.gamma=0.9,0.99
  jmarl plot RUN... [out=FILE.png] [metric=return] [table=markdown|csv|latex] [marl_eval=FILE.json]
  jmarl resume RUN
  jmarl eval RUN [episodes=512]
  jmarl render RUN [seed=0] [episodes=1] [out=FILE.gif]
  jmarl collect RUN quality=expert out=data/x.h5 [episodes=4000] [threshold=0.5] [seed=0]
  jmarl collect env=mpe/spread quality=random out=data/x.h5
  jmarl dataset PATH [plot=FILE.png] [out=ANOTHER_FORMAT] [rewards=shared] [actions=discrete]
  jmarl train algo=qmix_cql dataset=data/x.h5
  jmarl train algo=magrpo env=text/tldr
  jmarl export RUN out=FOLDER [seed=0]
  jmarl list

`jmarl train algo=qmix env=mpe/spread --help` prints every setting with its value.
"""

# Each command imports what it needs, so that help and mistakes answer at once.

import json
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jmarl.errors import UsageError, require, unknown
from jmarl.runs.interrupts import Interrupted, raised_signals

HELP, MULTIRUN = {"-h", "--help"}, {"-m", "--multirun"}


class Failed(Exception):
    """A job's status. It reaches the command only as an exception, if a launcher runs the job."""

    @property
    def status(self) -> int:
        return self.args[0]


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    logger = logging.getLogger("jmarl")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        describes_job = words[0:1] in (["train"], ["sweep"]) and any("=" in word for word in words)
        if not words or (HELP & set(words) and not describes_job):
            print(__doc__)
            return 0
        if words[0] not in COMMANDS:
            raise unknown("command", words[0], COMMANDS)
        with raised_signals():
            return COMMANDS[words[0]](words[1:])
    except Failed as failure:
        return failure.status
    except UsageError as error:
        print(f"jmarl: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"jmarl: {str(stop) or 'Stopped.'}", file=sys.stderr)
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)


def run_baseline(file: str) -> None:
    """`jmarl train` for the baseline in `file`, with this process's arguments."""
    from jmarl.runs.algorithms import name_or_path

    words = sys.argv[1:]
    # An experiment names an algorithm too, but here the file is the algorithm.
    sys.exit(main(["train", f"algo={name_or_path(file)}", *words]))


def _train(words: list[str]) -> int:
    import yaml

    from jmarl import overrides

    words = _joined_hosts(words)
    flags = {word for word in words if word.startswith("-")}
    for flag in flags - HELP - MULTIRUN:
        raise UsageError(f"Unknown option {flag!r}. Settings take no dashes, as in seeds=2.")
    words = [word for word in words if word not in flags]
    configs = overrides.compose(words, multirun=bool(flags & MULTIRUN))
    if flags & HELP:
        from jmarl.runs.devices import share_accelerator

        share_accelerator()
        described = [_job(config)[0].as_config() for config in configs]
        print(yaml.safe_dump_all(described, sort_keys=False), end="")
        return 0
    if not flags & MULTIRUN:
        return _run(configs[0])

    from jmarl.runs import hosts
    from jmarl.runs.api import program_for, require_updates
    from jmarl.runs.folder import RunFolder

    jobs = list(map(_job, configs))  # a mistake in any stops them all, before any compiles
    for number, (job, out) in enumerate(jobs):
        require_updates(job)
        program_for(job).check()
        if out is not None and not hosts.was_requeued():
            notes = Path(out, "multirun.yaml")
            require(not notes.exists(), f"Hydra would overwrite {notes}. Choose another `out`.")
            RunFolder(out).require_unused()
            RunFolder(Path(out, str(number))).require_unused()
    overrides.launch(words, _run_or_raise)
    return 0


def _run_or_raise(config: dict[str, Any]) -> None:
    if status := _run(config):
        raise Failed(status)


def _job(config: dict[str, Any]) -> tuple[Any, str | None]:
    from jmarl.runs.resolve import make_job

    values = dict(config)
    out = values.pop("out", None)
    require(out != "", "`out` is empty. Name a folder, or leave it out.")
    return make_job(values), out


def _run(config: dict[str, Any]) -> int:
    job, out = _job(config)
    from jmarl.runs.api import train_job

    return _report(train_job(job, out).summary)


def _resume(words: list[str]) -> int:
    run, options = _run_and_options("resume", _joined_hosts(words), ("devices_per_seed",))
    from jmarl.runs.api import resume
    from jmarl.runs.folder import RunFolder
    from jmarl.runs.sweep import resume_sweep

    if RunFolder(run).sweep.exists():
        require(not options, "A sweep resumes with the devices_per_seed that it began with.")
        return _rank(resume_sweep(run))
    return _report(resume(run, **options).summary)


def _sweep(words: list[str]) -> int:
    from jmarl import overrides

    if HELP & set(words):
        return _train([*words, "--multirun"])
    configs = overrides.compose(words, multirun=True)
    outs = {config.pop("out", None) for config in configs}
    require(outs != {""}, "`out` is empty. Name a folder, or leave it out.")
    from jmarl.runs.sweep import start_sweep

    return _rank(start_sweep(configs, outs.pop()))


def _rank(sweep: Path) -> int:
    from jmarl.compare.report import plot
    from jmarl.runs.folder import RunFolder
    from jmarl.runs.sweep import points_of

    points = points_of(sweep)
    summaries = [json.loads(point.summary.read_bytes()) for point in points]
    shared = [name for name in summaries[0]["eval"] if all(name in x["eval"] for x in summaries)]
    teams = [name for name in shared if name.startswith("return/")]  # their sum says nothing
    order = "accuracy", *teams[:1], "return", "action_accuracy", "action_error", *shared
    require(shared, f"The points of {sweep} share no score. Compare some with `jmarl plot`.")
    metric = next(name for name in order if name in shared)
    print(plot([point.path for point in points], RunFolder(sweep).figure, metric))
    return int(all(map(_all_diverged, summaries)))


def _plot(words: list[str]) -> int:
    runs = [word for word in words if "=" not in word or Path(word).is_dir()]
    known = ("out", "metric", "table", "marl_eval")
    options = _options("plot", [word for word in words if word not in runs], known)
    from jmarl.compare.report import plot

    print(plot(runs, **options))
    return 0


def _joined_hosts(words: list[str]) -> list[str]:
    """Join the other hosts if `words` name any, and return the remaining words."""
    known = ("hosts", "host", "coordinator")
    own = [word for word in words if "=" in word and word.partition("=")[0] in known]
    if own:
        from jmarl.runs import hosts

        hosts.join(**_options("train", own, known))
    return [word for word in words if word not in own]


def _eval(words: list[str]) -> int:
    run, options = _run_and_options("eval", words, ("episodes",))
    from jmarl.runs.api import evaluate

    print(json.dumps(evaluate(run, **options)))
    return 0


def _render(words: list[str]) -> int:
    run, options = _run_and_options("render", words, ("seed", "episodes", "out"))
    from jmarl.runs.render import render

    print(render(run, **options))
    return 0


def _export(words: list[str]) -> int:
    run, options = _run_and_options("export", words, ("out", "seed"))
    require(options.get("out"), "jmarl export needs `out`, a new folder.")
    from jmarl.runs.agents import export

    print(*export(run, **options), sep="\n")
    return 0


def _collect(words: list[str]) -> int:
    has_run = bool(words) and ("=" not in words[0] or Path(words[0]).is_dir())
    known = ("quality", "out", "episodes", "threshold", "metric", "seed", "env")
    options = _options("collect", words[has_run:], known)
    for key, example in ("quality", "expert"), ("out", "data/x.h5"):
        require(options.get(key), f"jmarl collect needs `{key}`, as in {key}={example}.")
    from jmarl.runs.collect import collect
    from jmarl.runs.job import split_env

    name, env_options = split_env(options.pop("env", {}))
    options |= {"env": name or None, "env_options": env_options}

    print(*collect(words[0] if has_run else None, **options), sep="\n")
    return 0


def _dataset(words: list[str]) -> int:
    require(words, "Name the dataset: jmarl dataset PATH.")
    path, options = words[0], _options("dataset", words[1:], ("plot", "out", "rewards", "actions"))
    import yaml

    from jmarl.datasets import files, report

    out = options.get("out") and files.prepared(options["out"])
    name, meaning = (
        Path(path).resolve().stem,
        {key: options.get(key) for key in ("rewards", "actions")},
    )
    plot = Path(options.get("plot") or f"{name}-returns.png").expanduser()
    require(plot.suffix.lower() == ".png", f"plot must end in .png, not {plot.name!r}.")
    require(report.may_replace(plot), f"{plot} exists already. Choose another `plot`.")
    dataset = files.load_dataset(path, **meaning)
    report.draw_returns(dataset, name, plot)
    shown = report.statistics(dataset) | {"histogram": str(plot)}
    shown |= {"written": str(files.save_dataset(dataset, out))} if out else {}
    print(yaml.safe_dump(shown, sort_keys=False, default_flow_style=None, width=200), end="")
    return 0


def _list(words: list[str]) -> int:
    require(not words, "`jmarl list` takes no arguments.")
    from jmarl.envs import env_names
    from jmarl.llm.tasks.registry import MAKERS
    from jmarl.overrides import experiment_names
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


def _run_and_options(command: str, words: list[str], known: Sequence[str]) -> tuple[str, Any]:
    require(words, f"Name the run's folder: jmarl {command} RUN.")
    return words[0], _options(command, words[1:], known)


def _options(command: str, words: list[str], known: Sequence[str]) -> dict[str, Any]:
    from jmarl import overrides

    for key in (word.partition("=")[0] for word in words):
        if key not in known and not (key.startswith("env.") and "env" in known):
            raise unknown(f"option of {command}", key, known)
    return overrides.compose(words)[0]


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "train": _train,
    "sweep": _sweep,
    "plot": _plot,
    "resume": _resume,
    "eval": _eval,
    "render": _render,
    "export": _export,
    "collect": _collect,
    "dataset": _dataset,
    "list": _list,
}
