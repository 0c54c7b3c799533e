"""Commands that read stored runs."""

import json

from jmarl.cli.options import run_and_options, runs_and_options, with_env
from jmarl.errors import require


def plot(words: list[str]) -> int:
    runs, options = runs_and_options(
        "plot", words, ("out", "metric", "table", "marl_eval", "labels")
    )
    from jmarl.compare import report

    print(report.plot(runs, **options))
    return 0


def evaluate(words: list[str]) -> int:
    known = ("episodes", "checkpoint", "greedy", "episode_seed", "env")
    run, options = run_and_options("eval", words, known)
    from jmarl.runs import opening

    print(json.dumps(opening.evaluate(run, **with_env(options))))
    return 0


def crossplay(words: list[str]) -> int:
    known = ("episodes", "metric", "side", "checkpoint", "episode_seed")
    runs, options = runs_and_options("crossplay", words, known)
    from jmarl.online import crossplay

    print(json.dumps(crossplay.crossplay(runs, **options)))
    return 0


def render(words: list[str]) -> int:
    run, options = run_and_options("render", words, ("seed", "episodes", "out", "checkpoint"))
    from jmarl.online import render

    print(render.render(run, **options))
    return 0


def export(words: list[str]) -> int:
    run, options = run_and_options("export", words, ("out", "seed", "checkpoint"))
    require(options.get("out"), "jmarl export needs `out`, a new folder.")
    from jmarl.runs import opening

    print(*opening.export(run, **options), sep="\n")
    return 0
