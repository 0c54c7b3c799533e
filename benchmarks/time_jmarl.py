"""Time the compiled program of `jmarl train`, as `time_jaxmarl.py --warm` times the peer's.

    time_jmarl.py KEY=VALUE ...

A run is the initialisation and all iterations, with no logging or saving. One JSON line comes out.
"""

import json
import sys
from functools import partial

import numpy as np
from turns import warm_seconds

from jmarl.cli import overrides
from jmarl.online.program import OnlineProgram
from jmarl.runs.resolve import make_job


def train(program: OnlineProgram) -> None:
    healthy = np.ones(program.replicas, bool)
    if not program.chunk(program.init(), healthy, 0, program.job.iterations)[1].all():
        sys.exit("A seed diverged.")


if __name__ == "__main__":
    job = make_job(overrides.compose(sys.argv[1:])[0])
    program = OnlineProgram(job)
    program.compile("init", "chunk")
    steps = program.replicas * job.iterations * job.trainer.steps_per_iteration
    speed = round(steps / warm_seconds(partial(train, program)))
    print(json.dumps({"compile_s": program.compile_s, "env_steps_per_s": speed}))
