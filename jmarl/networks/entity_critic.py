"""A team's critic whose parameters fit any number of agents."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.spec import Entities, EnvSpec
from jmarl.errors import require
from jmarl.kernels.products import exact_matmul
from jmarl.networks.agents import LATER, NOW, entities_for
from jmarl.networks.critics import value_heads
from jmarl.networks.entities import EntityEncoder, TeamPool, present
from jmarl.settings import ActionCriticSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params


class EntityValue(nn.Module):
    cfg: ActionCriticSettings
    entities: Entities
    heads: int

    @nn.compact
    def __call__(self, obs: Array, state: Array, actions: Array) -> Array:
        """obs and encoded actions [..., agent, ·], and state [..., feature] -> [..., head]."""
        cfg, targets = self.cfg, self.entities.targets
        agents, others = self.entities.in_state(state)
        here = present(agents)[..., None]
        plain, aimed = jnp.split(jnp.where(here, actions, 0), [actions.shape[-1] - targets], -1)
        views = EntityEncoder(cfg.critic_size, cfg.precision)(*self.entities.observed(obs))[0]
        parts = [agents, jnp.where(here, views, 0), plain]
        if targets:  # an attack is told by whom it hits, not by that unit's place in the order
            parts.append(exact_matmul(aimed, others))
            attackers = jnp.where(present(others), aimed.sum(-2), 0)
            others = jnp.concatenate([others, attackers[..., None]], -1)
        team, _ = TeamPool(cfg.critic_size, cfg.precision)(jnp.concatenate(parts, -1), others)
        return value_heads(cfg, team, self.heads)


class EntityCritic:
    """A `Critic` of the state, every agent's observation and the joint action."""

    def __init__(
        self,
        cfg: ActionCriticSettings,
        spec: EnvSpec,
        encode: Callable[[Array], Array],
        heads: int = 1,
    ) -> None:
        require(
            cfg.critic_torso in (None, "mlp"), "With algo.encoder=entity, the critic has no memory."
        )
        entities = entities_for(cfg, spec)
        assert entities
        self.spec, self.encode, self.value = spec, encode, EntityValue(cfg, entities, heads)

    def init(self, key: Array) -> Params:
        spec = self.spec
        obs, actions = (
            jnp.zeros((spec.num_agents, n)) for n in (spec.obs_size, spec.actions.width)
        )
        return self.value.init(key, obs, jnp.zeros(spec.global_state_size), actions)

    def replayed(self, params: Params, batch: Batch) -> Array:
        return self._values(params, batch, NOW, self.encode(batch.action))

    def next(self, params: Params, batch: Batch, actions: Array) -> Array:
        return self._values(params, batch, LATER, actions)

    def together(self, params: Params, batch: Batch, actions: Array) -> Array:
        # One pass gives every agent's gradient. Each living agent's entry carries a share of it.
        value, alive = self._values(params, batch, NOW, actions), batch.alive[NOW, ..., None]
        fixed = jax.lax.stop_gradient(value)
        return fixed + (value - fixed) * alive / jnp.maximum(alive.sum(-2, keepdims=True), 1)

    def _values(self, params: Params, batch: Batch, rows: slice, actions: Array) -> Array:
        values: Any = self.value.apply(params, batch.obs[rows], batch.global_state[rows], actions)
        return values[..., None, :]
