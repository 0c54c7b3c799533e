"""Critics that see the global state. Each encodes it once, however many agents there are."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.spec import EnvSpec
from jmarl.networks.agents import LATER, NOW, AgentNetwork
from jmarl.networks.layers import Dense, Stack
from jmarl.settings import ActorCriticSettings, CriticSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params


class StateNetwork(AgentNetwork):
    """Maps the global state, and `extra` further features, to [time, batch, 1, outputs]."""

    def __init__(
        self, s: CriticSettings, spec: EnvSpec, outputs: int, extra: int = 0, **changes: Any
    ) -> None:
        own: Any = {"torso": s.central_torso, "hidden_size": s.critic_size, "encoder": "dense"}
        s = dataclasses.replace(s, share_parameters=True, agent_id=False, **own | changes)
        viewer = dataclasses.replace(
            spec, agents=("critic",), obs_size=spec.global_state_size + extra
        )
        super().__init__(s, viewer, outputs)
        self.scale = np.asarray(spec.state_scale or 1, np.float32)

    def inputs(self, batch: Batch) -> Array:
        return (batch.global_state / self.scale)[:, :, None]


class ActionValue(nn.Module):
    """From an encoded state and a joint action to one value per head."""

    s: ActorCriticSettings
    heads: int

    @nn.compact
    def __call__(
        self, encoded: Array, actions: Array, change: Array | None, who: Array | None
    ) -> Array:
        """encoded [..., size], actions [..., agent, width] -> [..., k, head].

        Entry j is the value with `change[..., j, :]` added to the action of agent `who[j]` alone.
        The first layer is linear in the actions, so each entry costs one agent's share of it.
        """
        s, (agents, width) = self.s, actions.shape[-2:]
        kernel = self.param(
            "actions", nn.initializers.lecun_normal(), (agents * width, s.critic_size)
        )
        x = (encoded + actions.reshape(*actions.shape[:-2], -1) @ kernel)[..., None, :]
        if change is not None:
            x += jnp.einsum("...kw,kwh->...kh", change, kernel.reshape(agents, width, -1)[who])
        x = getattr(nn, s.activation)(nn.LayerNorm()(x) if s.layer_norm else x)
        hidden = s.critic_size, s.critic_layers, s.activation, s.layer_norm, s.precision
        return jnp.concatenate([Dense(1)(Stack(*hidden)(x)) for _ in range(self.heads)], -1)


class CentralCritic:
    """Q(state, joint action): one critic for a team, or one per agent among opponents.

    A recurrent critic's memory starts empty with each sequence and advances on replayed actions
    only; other actions are one-step branches from it.
    """

    def __init__(
        self,
        s: ActorCriticSettings,
        spec: EnvSpec,
        encode: Callable[[Array], Array],
        heads: int = 1,
    ) -> None:
        self.encode, self.learners = encode, spec.num_learners
        self.joint = spec.num_agents, spec.actions.width
        self.recurrent, self.size = s.central_torso == "gru", s.critic_size
        extra = spec.num_agents * spec.actions.width if self.recurrent else 0
        self.encoder = StateNetwork(s, spec, self.size, extra, layers=int(self.recurrent))
        self.value = ActionValue(s, heads)

    def init(self, key: Array) -> Params:
        def one(key: Array) -> Params:
            encoder_key, value_key = jax.random.split(key)
            example = jnp.zeros(self.size), jnp.zeros(self.joint), None, None
            value = self.value.init(value_key, *example)
            return {"encoder": self.encoder.init(encoder_key), "value": value}

        if self.learners == 1:
            return one(key)
        return jax.vmap(one)(jax.random.split(key, self.learners))

    def replayed(self, params: Params, batch: Batch) -> Array:
        """[T, batch, learner, head]: the value of each step's joint action."""
        return self._values(params, batch, NOW, self.encode(batch.action))

    def next(self, params: Params, batch: Batch, actions: Array) -> Array:
        """[T, batch, learner, head]: the value of encoded `actions` in each step's next state."""
        return self._values(params, batch, LATER, actions)

    def deviations(self, params: Params, batch: Batch, own: Array) -> Array:
        """[T, batch, agent, head]: each agent's value if it alone played its entry of `own`."""
        replayed = self.encode(batch.action)
        return self._values(params, batch, NOW, replayed, own - replayed)

    def _values(
        self, params: Params, batch: Batch, rows: slice, actions: Array, change: Array | None = None
    ) -> Any:
        x = self.encoder.inputs(batch)
        if self.recurrent:
            played = self.encode(batch.action).reshape(*batch.valid.shape, 1, -1)
            before = jnp.concatenate([jnp.zeros_like(played[:1]), played])
            x = jnp.concatenate([x, jnp.where(batch.first[..., None, None], 0, before)], -1)
        memory = self.encoder.initial_memory(x.shape[1])

        def one(params: Params, change: Array | None, who: Array) -> Any:
            encoded = self.encoder.outputs(params["encoder"], memory, x, batch.first, rows)
            return self.value.apply(params["value"], encoded[:, :, 0], actions, change, who)

        agents = jnp.arange(self.joint[0])
        if self.learners == 1:
            return one(params, change, agents)
        change = None if change is None else change[:, :, :, None]
        return jax.vmap(one, (0, 2, 0), 2)(params, change, agents[:, None])[:, :, :, 0]
