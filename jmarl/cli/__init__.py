"""The command line. Only this package knows Hydra."""

from jmarl.cli.entry import main, run_baseline

__all__ = ["main", "run_baseline"]
