"""Networks that mix the agents' utilities into a team's value."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jmarl.envs.spec import Entities, EnvSpec
from jmarl.kernels.reductions import total
from jmarl.networks.agents import STATE_MOMENTS, entities_for
from jmarl.networks.entities import TeamPool, present
from jmarl.networks.layers import Dense
from jmarl.updates.learner import Params
from jmarl.updates.moments import Moments


class MonotonicMixer(nn.Module):
    """ELU(q·|W1| + b1)·|w2| + b2, with the weights computed from the global state.

    With `skip`, the sum of the utilities is added, which keeps it monotonic. Without, negative
    returns can push every ELU into its flat part, where the agents get no gradient.
    """

    size: int = 32
    hyper_size: int = 64
    gain: ArrayLike = 1.0
    state_scale: tuple[float, ...] | None = None
    precision: str = "float32"
    skip: bool = False
    entities: Entities | None = None  # with them, the parameters fit any number of agents
    activation: str = "elu"  # any increasing one

    @nn.compact
    def __call__(self, utilities: Array, state: Array) -> Array:
        """utilities [..., agent] and state [..., feature] -> team value [..., 1].

        The utilities may have more leading axes; the weights are computed once for all of them.
        """

        def hyper(name: str, x: Array, hidden: int, outputs: int) -> Array:
            x = nn.relu(Dense(hidden, self.precision, self.gain, name=f"{name}_in")(x))
            return Dense(outputs, self.precision, self.gain, name=name)(x)

        if self.entities:
            agents, others = self.entities.in_state(state)
            state, each = TeamPool(self.hyper_size, self.precision, name="pool")(agents, others)
            each = jnp.concatenate([each, jnp.broadcast_to(state[..., None, :], each.shape)], -1)
            w1 = hyper("w1", each, self.hyper_size, self.size)
            utilities = jnp.where(present(agents), utilities, 0)
        else:
            state = _scaled(state, self.state_scale)
            w1 = hyper("w1", state, self.hyper_size, utilities.shape[-1] * self.size)
            w1 = w1.reshape(*state.shape[:-1], -1, self.size)
        b1 = Dense(self.size, self.precision, self.gain, name="b1")(state)
        hidden = getattr(nn, self.activation)(total(utilities[..., None] * jnp.abs(w1), -2) + b1)
        w2 = jnp.abs(hyper("w2", state, self.hyper_size, self.size))
        value = (hidden * w2).sum(-1, keepdims=True) + hyper("b2", state, self.size, 1)
        return value + utilities.sum(-1, keepdims=True) if self.skip else value


class AgentShares(nn.Module):
    """MAICQ's mixer: the state gives each agent a positive share, and the shares sum to 1."""

    agents: int
    size: int = 32
    state_scale: tuple[float, ...] | None = None

    @nn.compact
    def __call__(self, state: Array) -> Array:
        """[..., feature] -> [..., agent]"""
        state = _scaled(state, self.state_scale)
        w1 = jnp.abs(Dense(self.agents * self.size, name="w1")(state))
        w2 = jnp.abs(Dense(self.size, name="w2")(state))[..., None, :]
        shares = (w1.reshape(*state.shape[:-1], -1, self.size) * w2).sum(-1) + 1e-8
        return shares / shares.sum(-1, keepdims=True)


class Mixer:
    """A `MonotonicMixer` for a task, as `cfg`, which has `MixerSettings`, describes it."""

    def __init__(self, cfg: Any, spec: EnvSpec) -> None:
        self.spec, entities = spec, entities_for(cfg, spec)
        self.normalised = getattr(cfg, "normalise", False) and not entities
        self.module = MonotonicMixer(
            size=cfg.mixer_size,
            hyper_size=cfg.hyper_size,
            gain=cfg.mixer_gain,
            state_scale=None if self.normalised else spec.state_scale,
            precision=cfg.precision,
            skip=cfg.mixer_skip,
            entities=entities,
            activation=cfg.mixer_activation,
        )

    def init(self, key: Array) -> Params:
        utilities, state = jnp.zeros(self.spec.num_agents), jnp.zeros(self.spec.global_state_size)
        moments = {STATE_MOMENTS: Moments.empty(len(state))} if self.normalised else {}
        return {**self.module.init(key, utilities, state), **moments}

    def mix(self, params: Params) -> Callable[[Array, Array], Any]:
        def mix(utilities: Array, state: Array) -> Any:
            state = params[STATE_MOMENTS].normalise(state) if self.normalised else state
            return self.module.apply({"params": params["params"]}, utilities, state)

        return mix


def _scaled(state: Array, scale: tuple[float, ...] | None) -> Array:
    return state / np.asarray(scale or 1, np.float32)
