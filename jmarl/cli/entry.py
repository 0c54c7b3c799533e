"""Multi-agent reinforcement learning in JAX.

  jmarl train algo=qmix env=mpe/spread [seeds=8] [steps=1e6] [out=runs/a] [algo.lr=1e-3] ...
  jmarl train experiment=NAME [--config-dir FOLDER] [overrides]
  jmarl train config=my.yaml [init=RUN] [overrides]
  jmarl train --multirun algo=vdn,qmix env=mpe/spread
  jmarl sweep algo=qmix env=mpe/spread seeds=8 algo.lr=1e-3,3e-3 algo.gamma=0.9,0.99
  jmarl plot RUN... [out=FILE.png] [metric=return] [table=markdown|csv|latex] [labels=[a,b]]
  jmarl resume RUN [steps=8e6]
  jmarl eval RUN [episodes=512] [checkpoint=best] [greedy=false] [episode_seed=1] [env.NAME=...]
  jmarl crossplay RUN... [episodes=1000] [metric=return] [side=[agent_0]]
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

import logging
import signal
import sys
from collections.abc import Callable, Sequence

from jmarl.cli import data, stored, training
from jmarl.cli.options import HELP
from jmarl.errors import UsageError, unknown
from jmarl.runs.interrupts import Interrupted, raised_signals

COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "train": training.train,
    "sweep": training.sweep,
    "resume": training.resume,
    "plot": stored.plot,
    "eval": stored.evaluate,
    "crossplay": stored.crossplay,
    "render": stored.render,
    "export": stored.export,
    "collect": data.collect,
    "dataset": data.dataset,
    "list": training.list_names,
}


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
    except training.Failed as failure:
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
