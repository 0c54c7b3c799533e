"""Where each `peer_…` workload spends its time, and its share of the machine's peak.

    python benchmarks/floors.py

The peak is the speed of one large float32 product. Only products count towards it. Acting
and learning, with its replay, are differences between programs that do one part more than the last.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from envs import STEPS as PLAYED_STEPS
from envs import native_play, steps_per_second
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from measure import print_header, print_row
from speed import STEPS

from jmarl.cli.overrides import compose
from jmarl.host.machine import cores
from jmarl.kernels.backend import tracing_for
from jmarl.kernels.products import exact_matmul
from jmarl.loops.rollout import Rollout
from jmarl.loops.trainer import Clock, acting_params
from jmarl.runs.devices import compiler_options, seed_mesh
from jmarl.runs.resolve import make_job

KEY = jax.random.key(0)


def operations(jaxpr: Jaxpr) -> int:
    """In matrix products."""
    count = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            left, out = (getattr(v.aval, "shape", ()) for v in (step.invars[0], step.outvars[0]))
            summed = step.params["dimension_numbers"][0][0]
            count += 2 * math.prod(out) * math.prod(left[axis] for axis in summed)
        count += step.params.get("length", 1) * sum(map(operations, jaxprs_in_params(step.params)))
    return count


def seconds(step: Callable[[Any], Any], state: Any) -> float:
    """Per call of `step`, whose first result is the next state."""
    run = jax.jit(step, donate_argnums=0).lower(state).compile(compiler_options(seed_mesh(1)))
    state, calls, began = jax.block_until_ready(run(state))[0], 0, time.perf_counter()
    while time.perf_counter() - began < 1:
        state, calls = jax.block_until_ready(run(state))[0], calls + 1
    return (time.perf_counter() - began) / calls


def peak_speed(size: int = 2048) -> float:
    def multiply(x: jax.Array) -> Any:
        return x, exact_matmul(x, x)

    return 2 * size**3 / seconds(multiply, jnp.ones((size, size)))


def report(name: str) -> None:
    job = make_job(compose([f"experiment=peer_{name}", "algo.precision=float32"])[0])
    s, env, trainer = job.settings, job.env, job.trainer
    assert env
    clock = Clock.at(KEY, jnp.int32(job.iterations // 2), job.iterations)
    rollout = Rollout(env, trainer.actor, s)
    steps = s.num_envs * rollout.steps

    def fresh() -> Any:
        return jax.jit(trainer.init)(KEY)

    def iterate(state: Any) -> Any:
        return trainer.iterate(state, clock)

    shape = PLAYED_STEPS, s.num_envs, env.spec.num_agents, env.spec.actions.width
    world = steps / steps_per_second(native_play(env, s.num_envs), jax.random.uniform(KEY, shape))
    learner, players, _ = fresh()
    params = acting_params(learner)
    played = seconds(lambda now: rollout.collect(params, now, KEY, clock.progress), players)
    before, whole = peak_speed(), seconds(iterate, fresh())
    peak = max(before, peak_speed())  # beside each, as a shared machine's speed drifts
    traced = jax.make_jaxpr(iterate)(jax.eval_shape(fresh)).jaxpr
    count = operations(dce_jaxpr(traced, [True] * len(traced.outvars))[0])  # less unused products
    parts = world, played - world, whole - played
    print_row(
        [
            *(name, f"{1e6 * whole / steps:,.1f}", *(f"{part / whole:.0%}" for part in parts)),
            *(f"{count / steps / 1e6:,.2f}", f"{peak / 1e9:,.0f}"),
            f"{count / peak / whole:.0%}",
        ]
    )


if __name__ == "__main__":
    print_header(
        *("Workload", "µs per step", "Environment", "Acting", "Learning"),
        *("MFLOP per step", "Peak GFLOP/s", "Share of the peak"),
    )
    with tracing_for(jax.default_backend(), idle_cores=cores() > 1):  # as a run of one seed
        for name in STEPS:
            report(name)
