"""What a baseline builds and a run drives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.kernels.scans import joined_vectors, packed_scan
from jmarl.updates.learner import Learner, Metrics, Params


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clock:
    """When an iteration or an update happens. Only `key` differs between seeds."""

    key: Array
    count: Array  # how many came before
    progress: Array  # through the run, from 0 to 1
    # Known when compiling: `count` leaves the remainder `place` when divided by `cycle`.
    cycle: int = field(default=1, metadata={"static": True})
    place: int = field(default=0, metadata={"static": True})
    origin: Any = 0  # the iteration at which replay was last empty; a lengthened run's is later

    @classmethod
    def at(cls, key: Array, count: Array, total: Any, origin: Any = 0) -> "Clock":
        """Its key comes from its number, so how a run is cut up does not change it."""
        return cls(jax.random.fold_in(key, count), count, count / total, origin=origin)

    def ends(self, period: int) -> bool | Array:
        """Whether this is the last of a `period`; a plain bool if that is known already."""
        known = isinstance(period, int) and self.cycle % period == 0
        return ((self.place if known else self.count) + 1) % period == 0

    @property
    def play_key(self) -> Array:
        return jax.random.split(self.key)[0]

    @property
    def learn_key(self) -> Array:
        return jax.random.split(self.key)[1]


class TrainState(NamedTuple):
    learner: Any  # a Learner, or a pytree of them
    players: Any = None  # a rollout's `RolloutState`
    buffer: Any = None
    auxiliary: Any = None  # the state of an `Auxiliary`


def acting_params(learner: Any) -> Params:
    """The parameters that act: `params["agents"]` of the learner, or of its "actor" part."""
    return (learner if isinstance(learner, Learner) else learner["actor"]).params["agents"]


# learner, clock -> the parameters that play in training, such as an earlier team's among them
Playing = Callable[[Any, Clock], Params]


def latest_params(learner: Any, clock: Clock) -> Params:
    return acting_params(learner)


class Trainer(NamedTuple):
    env: Env | None  # None: it learns from data whose environment is not at hand
    actor: Any  # a `Policy`
    init: Callable[[Array], TrainState]
    # One rollout and its updates. The metrics are sums; see `rollout.collect` and `repeat`.
    iterate: Callable[[TrainState, Clock], tuple[TrainState, Metrics]]
    score: Callable[..., Any]  # learner, key, episodes, greedy=True -> an evaluation's sums
    steps_per_iteration: float  # real environment steps, at least; offline, one gradient step
    steps_per_batch: int = 0  # replayed in one update
    playing: Playing = latest_params

    def run(
        self, state: TrainState, key: Array, start: Any, stop: Any, total: Any, origin: Any = 0
    ) -> Any:
        """Iterations `start` to `stop` of `total`. Returns the state and the summed metrics."""

        def iterate(count: Array, state: TrainState) -> tuple[TrainState, Metrics]:
            return self.iterate(state, Clock.at(key, count, total, origin))

        return repeat(iterate, state, start, stop)


def repeat(
    step: Callable[[Array, Any], tuple[Any, Metrics]], state: Any, start: Any, stop: Any
) -> Any:
    """Run `step(index, state)` for a traced number of indices, and sum its metrics."""
    step = jax.jit(step)  # so that finding the metrics' shapes and the loop share one trace
    start = jnp.asarray(start, jnp.int32)
    totals = jax.tree.map(jnp.zeros_like, step.eval_shape(start, state)[1])  # type: ignore[attr-defined]

    def body(index: Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, metrics = step(index, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], metrics)

    return jax.lax.fori_loop(start, jnp.asarray(stop, jnp.int32), body, (state, totals))


def run_updates(step: Callable[..., Any], state: Any, inputs: Any, cycle: int = 1) -> Any:
    """`step(state, input, place) -> state, metrics` for each row of `inputs`, and the sums.

    A pass of the loop has `cycle` steps, each with its `place` as a plain number.
    """
    passes = jax.tree.map(lambda x: x.reshape(-1, cycle, *x.shape[1:]), inputs)
    join, split = joined_vectors(state, len(jax.tree.leaves(passes)[0]))

    def one_pass(joined: Any, rows: Any) -> tuple[Any, Metrics]:
        state, each = split(joined), []
        for place in range(cycle):
            state, metrics = step(state, jax.tree.map(itemgetter(place), rows), place)
            each.append(metrics)
        return join(state), jax.tree.map(lambda *values: sum(values), *each)

    with jax.named_scope("updates"):
        joined, metrics = packed_scan(one_pass, join(state), passes)
    return split(joined), jax.tree.map(lambda x: x.sum(0), metrics)


def only_if(due: bool | Array, step: Callable[[Any], tuple[Any, Any]], state: Any) -> Any:
    """`step(state) -> state, metrics` if it is `due`, or else `state` and zeros."""
    step = jax.jit(step)
    zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(state)[1])  # type: ignore[attr-defined]
    if isinstance(due, bool):
        return step(state) if due else (state, zeros)
    return jax.lax.cond(due, step, lambda state: (state, zeros), state)


def counted(metrics: Metrics) -> Metrics:
    """One update's metrics, ready to be summed and later divided by `updates`."""
    means = {f"mean/{name}": jnp.mean(value) for name, value in metrics.items()}
    return means | {"updates": jnp.int32(1)}
