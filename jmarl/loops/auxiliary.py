"""A method's own step between a rollout and learning from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.loops.trainer import Clock
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Metrics


class Auxiliary(NamedTuple):
    """It may change the rollout, such as its reward, and may train networks of its own.

    Its state is saved and resumed with the run, and its metrics are logged.
    """

    # state, rollout, clock -> state, rollout, metrics
    update: Callable[[Any, Batch, Clock], tuple[Any, Batch, Metrics]]
    init: Callable[[Array], Any] = lambda key: None  # key -> state

    def start(self, key: Array) -> Any:
        return self.init(jax.random.fold_in(key, 1))

    def apply(self, state: Any, batch: Batch, clock: Clock) -> tuple[Any, Batch, Metrics]:
        """`update`, with metrics that are ready to be summed and later divided by `rollouts`."""
        state, batch, metrics = self.update(state, batch, clock)
        sums = {f"rollout_mean/{name}": jnp.mean(value) for name, value in metrics.items()}
        return state, batch, sums | ({"rollouts": jnp.int32(1)} if sums else {})


NOTHING = Auxiliary(lambda state, batch, clock: (state, batch, {}))
