"""All that a rollout or an evaluation asks of the agents."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jmarl.envs.base import Observation
from jmarl.updates.learner import Params


class Choice(NamedTuple):
    action: Array  # [env, agent, ...]; continuous ones run from -1 to 1
    log_prob: Array | None = None  # [env, agent]
    extras: Any = None  # a pytree of [env, ...], which the loss finds in `Batch.extras`


class Policy(Protocol):
    """It acts for all agents at once, so they may talk or take turns. `Actor` is the usual one."""

    def initial_memory(self, envs: int) -> Any:
        """None, or a pytree of [env, ...]."""

    def noise(self, key: Array, shape: tuple[int, ...], /) -> Any:
        """The randomness for `shape`, [..., env, agent]. A rollout draws it all beforehand."""

    def act(
        self,
        params: Params,
        memory: Any,
        seen: Observation,
        first: Array,
        noise: Any = None,
        progress: Any = 1.0,
    ) -> tuple[Any, Choice]:
        """One step for a batch of environments, and the new memory. Greedy without `noise`.

        Memory must clear where `first` [env] holds. `progress` through the run is from 0 to 1.
        """
