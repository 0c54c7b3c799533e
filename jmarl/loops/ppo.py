"""What IPPO and MAPPO share: turning a rollout into samples with advantages."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env
from jmarl.loops.actors import stochastic_actor
from jmarl.loops.on_policy import on_policy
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
    s: PPOSettings,
    policy: Any,
    agents: AgentNetwork,
    critic: AgentNetwork,
    loss: Callable[[Params, Samples], tuple[Array, Metrics]],
) -> Trainer:
    """The parameters are {"agents": …, "critic": …}."""

    def init_params(key: Array) -> Params:
        agents_key, critic_key = jax.random.split(key)
        return {"agents": agents.init(agents_key), "critic": critic.init(critic_key)}

    def init_extra() -> CriticState:
        columns = critic.num_agents * critic.torso.outputs
        return CriticState(ValueScale.identity(columns), critic.initial_memory(s.num_envs))

    def read(params: Params, memory: Any, x: Array, first: Array) -> tuple[Any, Array]:
        """`critic.apply`, a stretch of time after another, in no more memory than an update."""
        parts = math.gcd(len(x), s.minibatches)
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
        advantage, goal = advantages(values, batch, s.gamma, s.gae_lambda)
        scale = scale.updated(goal, batch.valid) if s.normalise_values else scale
        critic_memory = jax.tree.map(lambda x: x[None], memory)
        samples = Samples(batch.without_last_row(), critic_memory, advantage, scale.normalise(goal))
        if not env.spec.cooperative:
            team = np.unique(env.spec.teams or (), return_inverse=True)[1]
            samples = samples._replace(team=jnp.broadcast_to(team, batch.acting.shape))
        if batch.memory is None and memory is None:  # no order to keep, so shuffle single steps
            samples = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), samples)
        return learner._replace(extra=CriticState(scale, kept)), samples

    actor = stochastic_actor(agents, policy, with_log_prob=True)
    return on_policy(env, actor, s, init_params, loss, prepare, init_extra)
