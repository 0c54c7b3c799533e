"""How a network's outputs become actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Observation
from jmarl.envs.spec import ActionSpace, Continuous, EnvSpec, MultiDiscrete
from jmarl.errors import require
from jmarl.loops.policy import Choice
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import EpsilonSettings
from jmarl.updates.batch import align
from jmarl.updates.choices import Components, best_legal, epsilon_greedy
from jmarl.updates.learner import Params
from jmarl.updates.policies import Categorical


class Actor(NamedTuple):
    """The `Policy` of one network. Its outputs and legal masks are [..., agent, width]."""

    network: AgentNetwork
    greedy: Callable[[Array, Array], Array]  # outputs, legal -> action
    # key, leading shape -> all the randomness of a rollout, drawn before its scan
    noise: Callable[[Array, tuple[int, ...]], Array]
    # outputs, legal, noise, progress -> action, and its log-probability or None
    explore: Callable[[Array, Array, Array, Array], tuple[Array, Array | None]]
    extras: Callable[[Array, Array, Array], Any] | None = None  # outputs, legal, action -> any

    def initial_memory(self, envs: int) -> Any:
        return self.network.initial_memory(envs)

    def act(
        self,
        params: Params,
        memory: Any,
        seen: Observation,
        first: Array,
        noise: Any = None,
        progress: Any = 1.0,
    ) -> tuple[Any, Choice]:
        memory, (outputs,) = self.network.apply(params, memory, seen.obs[None], first[None])
        if noise is None:
            return memory, Choice(self.greedy(outputs, seen.legal))
        action, log_prob = self.explore(outputs, seen.legal, noise, progress)
        extras = self.extras and self.extras(outputs, seen.legal, action)
        return memory, Choice(action, log_prob, extras)


def components_of(spec: EnvSpec) -> Components:
    return spec.actions.components if isinstance(spec.actions, MultiDiscrete) else None


def to_env_action(space: ActionSpace, action: Array) -> Array:
    """Clip a continuous action to [-1, 1] and stretch it to the environment's bounds."""
    if not isinstance(space, Continuous):
        return action
    low, high = np.asarray(space.low, np.float32), np.asarray(space.high, np.float32)
    return (jnp.clip(action, -1, 1) + 1) / 2 * (high - low) + low


def epsilon_at(cfg: EpsilonSettings, progress: Array) -> Array:
    fallen = jnp.where(progress < cfg.epsilon_decay, progress / cfg.epsilon_decay, 1)
    return cfg.epsilon_start + fallen * (cfg.epsilon_end - cfg.epsilon_start)


def greedy_q_actor(network: AgentNetwork, spec: EnvSpec) -> Actor:
    """For learning offline, where nothing explores."""
    return epsilon_greedy_actor(network, spec, EpsilonSettings(epsilon_start=0.0, epsilon_end=0.0))


def epsilon_greedy_actor(network: AgentNetwork, spec: EnvSpec, cfg: EpsilonSettings) -> Actor:
    require(
        not isinstance(spec.actions, Continuous),
        "Q-learning needs discrete actions, and this environment's are continuous. "
        "Use its discrete form, or one of maddpg, matd3, masac, ippo and mappo; offline, bc, "
        "itd3_bc or matd3_bc.",
    )
    components = components_of(spec)

    def explore(q: Array, legal: Array, noise: Array, progress: Array) -> tuple[Array, None]:
        return epsilon_greedy(q, legal, noise, epsilon_at(cfg, progress), components), None

    return Actor(
        network,
        greedy=lambda q, legal: best_legal(q, legal, components),
        noise=lambda key, shape: jax.random.uniform(key, (*shape, spec.actions.width + 1)),
        explore=explore,
    )


def policy_for[Distribution](
    spec: EnvSpec, continuous: Callable[[int], Distribution]
) -> Categorical | Distribution:
    """A softmax for discrete actions, and `continuous(width)` for continuous ones."""
    if isinstance(spec.actions, Continuous):
        return continuous(spec.actions.width)
    return Categorical(spec.actions.width, components_of(spec))


def stochastic_actor(network: AgentNetwork, policy: Any, with_log_prob: bool = False) -> Actor:
    """Explores by sampling from `policy`, and plays its mode when greedy."""

    def explore(outputs: Array, legal: Array, noise: Array, progress: Array) -> Any:
        action = policy.sample(outputs, legal, noise)
        return action, policy.log_prob(outputs, legal, action) if with_log_prob else None

    return Actor(network, policy.mode, policy.noise, explore)


def dithering_actor(network: AgentNetwork, policy: Any, cfg: EpsilonSettings) -> Actor:
    """Samples from `policy`, but with probability ε an agent acts uniformly at random."""

    def noise(key: Array, shape: tuple[int, ...]) -> Any:
        policy_key, uniform_key = jax.random.split(key)
        uniform = jax.random.uniform(uniform_key, (*shape, policy.width + 1))
        return policy.noise(policy_key, shape), uniform

    def explore(outputs: Array, legal: Array, noise: Any, progress: Array) -> tuple[Array, None]:
        coin, uniform = noise[1][..., 0], noise[1][..., 1:]
        if isinstance(policy, Categorical):
            random = policy.mode(uniform, legal)
        else:
            random = jnp.where(legal, 2 * uniform - 1, 0)
        dither = align(coin < epsilon_at(cfg, progress), random)
        return jnp.where(dither, random, policy.sample(outputs, legal, noise[0])), None

    return Actor(network, policy.mode, noise, explore)


def require_one_team(spec: EnvSpec) -> None:
    teams = ", ".join(dict.fromkeys(spec.teams or ()))
    require(
        spec.cooperative,
        f"A mixer learns one team's value, and this environment has opposing teams ({teams}). "
        "Use iql, maddpg, matd3, masac, ippo or mappo; offline, bc, itd3_bc or matd3_bc.",
    )
