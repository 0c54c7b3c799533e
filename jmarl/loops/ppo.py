"""What IPPO and MAPPO share: turning a rollout into samples with advantages."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env
from jmarl.loops.actors import stochastic_actor
from jmarl.loops.on_policy import on_policy
from jmarl.loops.policy import Policy
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import NOW, AgentNetwork
from jmarl.settings import PPOSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Metrics, Params
from jmarl.updates.ppo import Samples, ValueScale, advantages


class CriticState(NamedTuple):
    scale: ValueScale
    memory: Any  # [env, ...], carried into the next rollout


def ppo(
    env: Env,
    cfg: PPOSettings,
    policy: Any,
    agents: AgentNetwork,
    critic: AgentNetwork,
    loss: Callable[[Params, Samples], tuple[Array, Metrics]],
    estimate: Callable[[Array, Batch], tuple[Array, Array]] | None = None,
    *,
    actor: Policy | None = None,
    **options: Any,
) -> Trainer:
    """The parameters are {"agents": …, "critic": …}, and `options` are those of `on_policy`.

    `estimate(values, rollout)` gives advantages and the critic's goals, by default through GAE.
    """
    estimate = estimate or partial(advantages, gamma=cfg.gamma, gae_lambda=cfg.gae_lambda)

    def init_params(key: Array) -> Params:
        agents_key, critic_key = jax.random.split(key)
        return {"agents": agents.init(agents_key), "critic": critic.init(critic_key)}

    def init_extra() -> CriticState:
        columns = critic.num_agents * critic.width
        return CriticState(ValueScale.identity(columns), critic.initial_memory(cfg.num_envs))

    def read(params: Params, memory: Any, x: Array, first: Array) -> tuple[Any, Array]:
        """`critic.apply`, a stretch of time after another, in no more memory than an update."""
        parts = math.gcd(len(x), cfg.minibatches)
        rows = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), (x, first))
        memory, values = jax.lax.scan(lambda m, own: critic.apply(params, m, *own), memory, rows)
        return memory, values.reshape(len(x), *values.shape[2:])

    def prepare(learner: Learner, batch: Batch) -> tuple[Learner, Samples]:
        (scale, memory), params = learner.extra, learner.params["critic"]
        # The last row is also the next rollout's first, so the memory to keep comes before it.
        x = critic.inputs(batch)
        kept, values = read(params, memory, x[NOW], batch.first[NOW])
        _, last = critic.apply(params, kept, x[-1:], batch.first[-1:])
        values = scale.restore(jnp.concatenate([values, last]).reshape(*batch.first.shape, -1))
        advantage, goal = estimate(values, batch)
        scale = scale.updated(goal, batch.valid) if cfg.normalise_values else scale
        critic_memory = jax.tree.map(lambda x: x[None], memory)
        samples = Samples(batch.without_last_row(), critic_memory, advantage, scale.normalise(goal))
        if getattr(cfg, "value_clip", None) is not None:
            samples = samples._replace(value=scale.normalise(values[NOW]))
        if not env.spec.cooperative:
            team = np.unique(env.spec.teams or (), return_inverse=True)[1]
            samples = samples._replace(team=jnp.broadcast_to(team, batch.acting.shape))
        if batch.memory is None and memory is None:  # no order to keep, so shuffle single steps
            samples = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), samples)
        return learner._replace(extra=CriticState(scale, kept)), samples

    actor = actor or stochastic_actor(agents, policy, with_log_prob=True)
    return on_policy(env, actor, cfg, init_params, loss, prepare, init_extra, **options)
