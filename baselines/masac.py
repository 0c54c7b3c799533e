"""MASAC: soft actor-critic (Haarnoja et al., 2018) for every agent, with a central critic.

Agents are rewarded for entropy as well, at a temperature α that each tunes to a target entropy.

    python baselines/masac.py env=mpe/spread env.actions=continuous seeds=8
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jmarl.envs import Env
from jmarl.loops.actor_critic import ActorCritic
from jmarl.loops.actors import policy_for, stochastic_actor
from jmarl.loops.off_policy import off_policy
from jmarl.loops.trainer import Clock, Trainer
from jmarl.networks.agents import LATER, NOW, AgentNetwork
from jmarl.networks.critics import CentralCritic
from jmarl.settings import (
    ActorCriticSettings,
    Fraction,
    Positive,
    Presets,
    Rate,
    Steps,
    settings,
)
from jmarl.updates.actor_critic import actor_loss, critic_goal, temperature_loss
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.learner import Learner, Params, gradient_step, make_optimizer
from jmarl.updates.policies import SquashedGaussian


@settings
class Settings(ActorCriticSettings):
    """Replay, targets and the networks are set in `ActorCriticSettings`."""

    alpha: Positive = 0.1  # the first temperature
    alpha_lr: Positive = 1e-3
    entropy_share: Fraction = 0.3  # discrete target, of log(legal actions); continuous: -dimensions
    tau: Rate = 0.3
    default_steps: Steps = 1_500_000
    wide: ClassVar[Presets] = {"": {"default_steps": 8_000_000}}


def build(cfg: Settings, env: Env) -> Trainer:
    policy = policy_for(env.spec, SquashedGaussian)
    agents = AgentNetwork(cfg, env.spec, policy.outputs, gain=0.01)
    critic = CentralCritic(cfg, env.spec, policy.encode, heads=2)
    pair = ActorCritic(cfg, agents, critic)

    def init(key: Array) -> dict[str, Learner]:
        log_alpha = jnp.full(env.spec.num_agents, jnp.log(cfg.alpha), jnp.float32)
        temperature = Learner(log_alpha, make_optimizer(cfg).init(log_alpha))
        return pair.init(key, actor_target=False) | {"temperature": temperature}

    def update(old: dict[str, Learner], batch: Batch, weight: Array | None, clock: Clock) -> Any:
        alpha = jnp.exp(old["temperature"].params)
        next_noise, noise = policy.noise(clock.key, (2, *batch.acting.shape))

        # The critic learns the soft value of going on with the current policy.
        later = agents.unroll(old["actor"].params["agents"], batch, LATER), batch.legal[LATER]
        next_actions = policy.encode(policy.sample(*later, next_noise))
        bonus = jnp.where(batch.alive[LATER], alpha * policy.entropy(*later, next_noise), 0)
        next_values = critic.next(old["critic"].target, batch, next_actions)
        goal = critic_goal(next_values, batch, cfg.gamma, cfg.td_lambda, bonus)
        new_critic, loss, errors = pair.fit_critic(old["critic"], batch, goal, weight, clock)

        def objective(params: Params) -> tuple[Array, Array]:
            now = agents.unroll(params, batch, NOW), batch.legal[NOW]
            value = critic.deviations(new_critic.params, batch, policy.relaxed(*now, noise)).min(-1)
            entropy = policy.entropy(*now, noise)
            return actor_loss(value + alpha * entropy, batch), entropy

        actor, policy_loss, entropy = pair.improve_actor(old["actor"], objective, clock)

        wanted = policy.target_entropy(batch.legal[NOW], cfg.entropy_share)
        temperature, _, _ = gradient_step(
            old["temperature"],
            lambda log_alpha: (temperature_loss(log_alpha, entropy, wanted, batch), None),
            make_optimizer(cfg, lr=cfg.alpha_lr),
        )
        new = {
            "actor": actor,
            "critic": pair.follow(new_critic, clock.count),
            "temperature": temperature,
        }
        metrics = {"alpha": alpha.mean(), "entropy": masked_mean(entropy, batch.acting)}
        return new, {"loss": loss, "actor_loss": policy_loss} | metrics, errors

    return off_policy(env, stochastic_actor(agents, policy), cfg, init, update)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
