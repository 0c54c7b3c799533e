"""Critics. One that sees the global state encodes it once, however many agents there are."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.spec import EnvSpec
from jmarl.kernels.products import exact_einsum, exact_matmul
from jmarl.networks.agents import LATER, NOW, STATE_MOMENTS, AgentNetwork
from jmarl.networks.layers import Dense, DuelingHead, Stack
from jmarl.settings import ActionCriticSettings, CriticSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params


class Critic(Protocol):
    """Of encoded actions [T, batch, agent, width]. Values are [T, batch, column, head]."""

    def init(self, key: Array) -> Params: ...

    def replayed(self, params: Params, batch: Batch) -> Array:
        """The value of each step's actions."""

    def next(self, params: Params, batch: Batch, actions: Array) -> Array:
        """The value of `actions` in each step's next row."""

    def together(self, params: Params, batch: Batch, actions: Array) -> Array:
        """[T, batch, agent, head]: each agent's value of `actions`, as a function of its own."""


class StateNetwork(AgentNetwork):
    """Maps the global state, and `extra` further features, to [time, batch, 1, outputs]."""

    moments_key = STATE_MOMENTS

    def __init__(
        self,
        cfg: CriticSettings,
        spec: EnvSpec,
        outputs: int,
        extra: int = 0,
        torso: nn.Module | None = None,
        **changes: Any,
    ) -> None:
        own: Any = {"torso": cfg.central_torso, "hidden_size": cfg.critic_size, "encoder": "dense"}
        cfg = dataclasses.replace(cfg, share_parameters=True, agent_id=False, **own | changes)
        viewer = dataclasses.replace(
            spec, agents=("critic",), obs_size=spec.global_state_size + extra
        )
        super().__init__(cfg, viewer, outputs, torso=torso)
        self.normalised = spec.global_state_size * getattr(cfg, "normalise", False)
        self.scale = np.asarray(1 if self.normalised else spec.state_scale or 1, np.float32)

    def inputs(self, batch: Batch) -> Array:
        return (batch.global_state / self.scale)[:, :, None]


class ActionValue(nn.Module):
    """From an encoded state and a joint action to one value per head."""

    cfg: ActionCriticSettings
    heads: int

    @nn.compact
    def __call__(
        self, encoded: Array, actions: Array, change: Array | None, who: Array | None
    ) -> Array:
        """encoded [..., size], actions [..., agent, width] -> [..., k, head].

        Entry j is the value with `change[..., j, :]` added to the action of agent `who[j]` alone.
        The first layer is linear in the actions, so each entry costs one agent's share of it.
        """
        cfg, (agents, width) = self.cfg, actions.shape[-2:]
        kernel = self.param(
            "actions", nn.initializers.lecun_normal(), (agents * width, cfg.critic_size)
        )
        x = (encoded + exact_matmul(actions.reshape(*actions.shape[:-2], -1), kernel))[..., None, :]
        if change is not None:
            x += exact_einsum("...kw,kwh->...kh", change, kernel.reshape(agents, width, -1)[who])
        x = getattr(nn, cfg.activation)(nn.LayerNorm()(x) if cfg.layer_norm else x)
        values = value_heads(cfg, x, self.heads)
        if not cfg.critic_utilities:
            return values
        hidden = Stack(
            cfg.critic_size, 2, cfg.activation, cfg.layer_norm, cfg.precision, name="state"
        )
        utilities = Dense(agents * width * self.heads, gain=0.1, name="utilities")(hidden(encoded))
        utilities = utilities.reshape(*encoded.shape[:-1], agents, width, self.heads)
        values += (utilities * actions[..., None]).sum((-3, -2))[..., None, :]
        if change is not None:
            values += (utilities[..., who, :, :] * change[..., None]).sum(-2)
        return values


def value_heads(cfg: ActionCriticSettings, x: Array, heads: int) -> Array:
    """[..., feature] -> [..., head], inside a module."""
    hidden = cfg.critic_size, cfg.critic_layers, cfg.activation, cfg.layer_norm, cfg.precision
    return jnp.concatenate([Dense(1)(Stack(*hidden)(x)) for _ in range(heads)], -1)


class CentralCritic:
    """Q(state, joint action): one critic for a team, or one per agent among opponents.

    A recurrent critic's memory starts empty with each sequence and advances on replayed actions
    only; other actions are one-step branches from it.
    """

    def __init__(
        self,
        cfg: ActionCriticSettings,
        spec: EnvSpec,
        encode: Callable[[Array], Array],
        heads: int = 1,
    ) -> None:
        self.encode, self.learners = encode, spec.num_learners
        self.joint = spec.num_agents, spec.actions.width
        self.recurrent, self.size = cfg.central_torso != "mlp", cfg.critic_size
        extra = spec.num_agents * spec.actions.width if self.recurrent else 0
        self.encoder = StateNetwork(cfg, spec, self.size, extra, layers=int(self.recurrent))
        self.value = ActionValue(cfg, heads)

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
        return self._values(params, batch, NOW, self.encode(batch.action))

    def next(self, params: Params, batch: Batch, actions: Array) -> Array:
        return self._values(params, batch, LATER, actions)

    def deviations(self, params: Params, batch: Batch, own: Array) -> Array:
        """[T, batch, agent, head]: each agent's value if it alone played its entry of `own`."""
        replayed = self.encode(batch.action)
        return self._values(params, batch, NOW, replayed, own - replayed)

    def together(self, params: Params, batch: Batch, actions: Array) -> Array:
        fixed = jax.lax.stop_gradient(actions)
        return self._values(params, batch, NOW, fixed, actions - fixed)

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


class LocalCritic:
    """Q(observation, own action) for every agent, from one network that is told which it is."""

    def __init__(
        self,
        cfg: ActionCriticSettings,
        spec: EnvSpec,
        encode: Callable[[Array], Array],
        heads: int = 1,
    ) -> None:
        own: Any = {"torso": cfg.central_torso, "layers": int(cfg.central_torso != "mlp")}
        own = dataclasses.replace(
            cfg, hidden_size=cfg.critic_size, share_parameters=True, agent_id=True, **own
        )
        self.encode, self.size, self.width = encode, cfg.critic_size, spec.actions.width
        self.encoder = AgentNetwork(own, spec, self.size, per_action=False)
        self.value = ActionValue(cfg, heads)

    def init(self, key: Array) -> Params:
        encoder_key, value_key = jax.random.split(key)
        example = jnp.zeros(self.size), jnp.zeros((1, self.width)), None, None
        return {
            "encoder": self.encoder.init(encoder_key),
            "value": self.value.init(value_key, *example),
        }

    def replayed(self, params: Params, batch: Batch) -> Array:
        return self.together(params, batch, self.encode(batch.action))

    def next(self, params: Params, batch: Batch, actions: Array) -> Array:
        return self._values(params, batch, LATER, actions)

    def together(self, params: Params, batch: Batch, actions: Array) -> Array:
        return self._values(params, batch, NOW, actions)

    def _values(self, params: Params, batch: Batch, rows: slice, actions: Array) -> Array:
        memory = self.encoder.initial_memory(batch.first.shape[1])
        encoded = self.encoder.outputs(params["encoder"], memory, batch.obs, batch.first, rows)
        values: Any = self.value.apply(params["value"], encoded, actions[..., None, :], None, None)
        return values[..., 0, :]


class UtilityCritic(nn.Module):
    """Every agent's Q-values, from the state, its observation and its id."""

    spec: EnvSpec
    size: int
    layers: int
    precision: str = "float32"

    @nn.compact
    def __call__(self, obs: Array, state: Array) -> Array:
        """obs [..., agent, feature] and state [..., feature] -> [..., agent, action]."""
        state = state / np.asarray(self.spec.state_scale or 1, np.float32)
        ids = self.param("ids", nn.initializers.normal(0.1), (self.spec.num_agents, self.size))
        x = Dense(self.size, self.precision, use_bias=False)(obs) + ids
        x = nn.relu(x + Dense(self.size, self.precision, use_bias=False)(state)[..., None, :])
        x = Stack(self.size, max(self.layers - 1, 0), precision=self.precision)(x)
        return DuelingHead(self.spec.actions.width)(x)
