"""SMAX's features, unit by unit."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.smax.features import ATTACK, OTHER_FEATURES, OWN_FEATURES, state_scale


@dataclass(frozen=True)
class SmaxEntities:
    allies: int
    targets: int  # the enemies

    def observed(self, obs: Array) -> tuple[Array, Array, Array]:
        others = obs[..., :-OWN_FEATURES].reshape(*obs.shape[:-1], -1, OTHER_FEATURES)
        # Whom a unit attacks is given as a place in this map's order. Keep only that it attacks.
        others = jnp.where(np.arange(OTHER_FEATURES) == ATTACK, others > 0, others)
        allies, enemies = jnp.split(others, [self.allies - 1], -2)
        return obs[..., -OWN_FEATURES:], allies, enemies

    def in_state(self, state: Array) -> tuple[Array, Array]:
        units = self.allies + self.targets
        rows = (state / np.array(state_scale(units), np.float32))[..., : units * OWN_FEATURES]
        allies, enemies = jnp.split(rows.reshape(*state.shape[:-1], units, -1), [self.allies], -2)
        return allies, enemies
