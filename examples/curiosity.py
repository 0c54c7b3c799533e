"""IPPO with a bonus for novelty, by random network distillation (Burda et al., 2019).

A predictor learns to copy a fixed random network, and its error is large where it has seldom been.
This shows an added reward, from a network with its own loss and optimiser.

    python examples/curiosity.py env=toy/lock steps=3e5
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import policy_for
from jmarl.loops.auxiliary import Auxiliary
from jmarl.loops.ppo import ppo
from jmarl.loops.trainer import Clock, Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import NonNegative, Positive, PPOSettings, settings
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.learner import Learner, Metrics, Params, gradient_step
from jmarl.updates.policies import Gaussian
from jmarl.updates.ppo import Samples, ppo_loss


@settings
class Settings(PPOSettings):
    bonus_weight: NonNegative = 0.02  # at first; it falls to 0 over the run. 0 is IPPO
    predictor_lr: Positive = 1e-2
    entropy_weight: NonNegative = 0.05  # with less, a policy may settle before novelty leads on


class Embedding(nn.Module):
    @nn.compact
    def __call__(self, obs: Array) -> Array:
        return nn.Dense(32)(nn.relu(nn.Dense(64)(obs)))


def curiosity(cfg: Settings, env: Env) -> Auxiliary:
    network, optimizer = Embedding(), optax.adam(cfg.predictor_lr)

    def init(key: Array) -> Learner:
        """The `target` is never moved."""
        params, fixed = (
            network.init(k, jnp.zeros(env.spec.obs_size)) for k in jax.random.split(key)
        )
        return Learner(params, optimizer.init(params), target=fixed)

    def update(predictor: Learner, rollout: Batch, clock: Clock) -> tuple[Learner, Batch, Metrics]:
        reached = rollout.obs[1:]  # [T, env, agent, feature]
        counts = rollout.valid & ~rollout.terminated  # after a termination, another episode is seen

        def loss(params: Params) -> tuple[Array, Array]:
            guess: Any = network.apply(params, reached)
            novelty = jnp.square(guess - network.apply(predictor.target, reached)).mean(-1)
            return masked_mean(novelty, counts), novelty

        predictor, mean, novelty = gradient_step(predictor, loss, optimizer)
        bonus = jnp.where(counts[..., None], novelty / (mean + 1e-8), 0)
        if env.spec.cooperative:  # a team's reward has one column
            bonus = bonus.mean(-1, keepdims=True)
        reward = rollout.reward + cfg.bonus_weight * (1 - clock.progress) * bonus
        return predictor, rollout._replace(reward=reward), {"novelty": mean}

    return Auxiliary(update, init)


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    policy = policy_for(env.spec, Gaussian)
    agents = AgentNetwork(cfg, env.spec, policy.outputs, gain=0.01)
    critic = AgentNetwork(cfg, env.spec, outputs=1, per_action=False)

    def loss(params: Params, samples: Samples) -> tuple[Array, Metrics]:
        outputs = agents.unroll(params["agents"], samples.batch)
        values = critic.unroll(params["critic"], samples.for_critic)
        weights = {"value_weight": cfg.value_weight, "entropy_weight": cfg.entropy_weight}
        return ppo_loss(policy, outputs, values, samples, clip=cfg.clip, **weights)

    return ppo(env, cfg, policy, agents, critic, loss, auxiliary=curiosity(cfg, env))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
