"""MAPPO (Yu et al., 2022): PPO for every agent, with a critic on the global state.

The critic runs once per environment and gives one value for a team, or one for each opponent.

The defaults are quicker than the paper's: an MLP, fewer epochs and a higher learning rate.
`experiment=paper_mappo` is the paper's form, with its GRU and its clipped Huber loss for values.

    python baselines/mappo.py env=mpe/spread seeds=8
"""

import jax.numpy as jnp
import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import policy_for
from jmarl.loops.ppo import ppo
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.critics import StateNetwork
from jmarl.settings import (
    CriticSettings,
    Fraction,
    NonNegative,
    Positive,
    PPOSettings,
    Size,
    settings,
)
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.learner import OPTIMIZERS, Metrics, Params, clipped
from jmarl.updates.policies import Gaussian
from jmarl.updates.ppo import Samples, standardised_advantage
from jmarl.updates.returns import lambda_returns


@settings
class Settings(PPOSettings, CriticSettings):
    """`--help` prints the others. `PPOSettings` has tuned values for SMAX."""

    gamma: Fraction = 0.9
    gae_lambda: Fraction = 0.8
    lr: Positive = 3e-3
    clip: Positive = 0.2  # how far the probability ratio may move from 1
    epochs: Size = 2  # passes over each rollout
    minibatches: Size = 4  # updates per pass
    value_weight: NonNegative = 0.5
    entropy_weight: NonNegative = 0.01
    normalise_values: bool = True  # the critic predicts returns in units of their running moments
    value_clip: Positive | None = None  # how far a value may move from the rollout's
    huber_delta: Positive | None = None  # None: squared error


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    policy = policy_for(env.spec, Gaussian)
    agents = AgentNetwork(cfg, env.spec, policy.outputs, gain=0.01)
    critic = StateNetwork(cfg, env.spec, outputs=env.spec.num_learners)

    def estimate(values: Array, rollout: Batch) -> tuple[Array, Array]:
        """GAE: the advantage is the λ-return less V(s). Values are [T + 1, env, column]."""
        ends = rollout.terminated, rollout.truncated
        returns = lambda_returns(rollout.reward, values[1:], *ends, cfg.gamma, cfg.gae_lambda)
        return returns - values[:-1], returns

    def loss(params: Params, samples: Samples) -> tuple[Array, Metrics]:
        """Arrays are [T, batch, agent]. A dead agent is not `acting`, but the critic learns on."""
        batch, acting = samples.batch, samples.batch.acting
        outputs = agents.unroll(params["agents"], batch)

        # The actor maximises min(r A, clip(r, 1 − ε, 1 + ε) A), where r = π(a|o) / π_old(a|o).
        assert batch.log_prob is not None  # the actor records π_old
        log_prob = policy.log_prob(outputs, batch.legal, batch.action)
        log_ratio = jnp.where(acting, log_prob - batch.log_prob, 0)
        ratio = jnp.exp(log_ratio)
        advantage = standardised_advantage(samples.advantage, acting, samples.teams)
        bounded = jnp.clip(ratio, 1 - cfg.clip, 1 + cfg.clip)
        gain = masked_mean(jnp.minimum(ratio * advantage, bounded * advantage), acting)
        entropy = masked_mean(policy.entropy(outputs, batch.legal), acting)

        # The critic minimises (V − R)², or the larger of that and (clip(V, V_old ± ε) − R)².
        values = critic.unroll(params["critic"], samples.for_critic).reshape(samples.goal.shape)
        errors = error_cost(values - samples.goal)
        if cfg.value_clip is not None:
            near = jnp.clip(values, samples.value - cfg.value_clip, samples.value + cfg.value_clip)
            errors = jnp.maximum(errors, error_cost(near - samples.goal))
        value_loss = masked_mean(errors, batch.valid)

        total = -gain + cfg.value_weight * value_loss - cfg.entropy_weight * entropy
        kl = masked_mean(ratio - 1 - log_ratio, acting)
        return total, {"kl": kl, "value_loss": value_loss, "entropy": entropy}

    def error_cost(errors: Array) -> Array:
        if cfg.huber_delta is None:
            return 0.5 * jnp.square(errors)
        return optax.huber_loss(errors, delta=cfg.huber_delta)

    def optimizer(lr: Array) -> optax.GradientTransformation:
        return clipped(OPTIMIZERS[cfg.optimizer](lr, eps=cfg.adam_eps), cfg.max_grad_norm)

    return ppo(env, cfg, policy, agents, critic, loss, estimate, optimizer=optimizer)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
