"""Commands for datasets."""

from pathlib import Path

from jmarl.cli.options import options_in, with_env
from jmarl.errors import require


def collect(words: list[str]) -> int:
    has_run = bool(words) and ("=" not in words[0] or Path(words[0]).is_dir())
    known = ("quality", "out", "episodes", "threshold", "metric", "seed", "env")
    options = options_in("collect", words[has_run:], known)
    for key, example in ("quality", "expert"), ("out", "data/x.h5"):
        require(options.get(key), f"jmarl collect needs `{key}`, as in {key}={example}.")
    from jmarl.offline import collect

    print(*collect.collect(words[0] if has_run else None, **with_env(options)), sep="\n")
    return 0


def dataset(words: list[str]) -> int:
    require(words, "Name the dataset: jmarl dataset PATH.")
    path, options = (
        words[0],
        options_in("dataset", words[1:], ("plot", "out", "rewards", "actions")),
    )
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
