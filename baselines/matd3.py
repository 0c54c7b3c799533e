"""MATD3 (Ackermann et al., 2019): MADDPG with TD3's three guards against overestimation.

The target takes the lower of two critic heads, its actions are smoothed with noise, and the actors
and all targets move only once in `policy_delay` updates.
The defaults are quicker than the paper's, which are `experiment=paper_matd3`.

    python baselines/matd3.py env=mpe/spread env.actions=continuous seeds=8
"""

from functools import partial
from typing import Any, ClassVar

from jax import Array

from jmarl.envs import Env
from jmarl.loops.actor_critic import ActorCritic
from jmarl.loops.actors import dithering_actor, policy_for
from jmarl.loops.off_policy import off_policy
from jmarl.loops.trainer import Clock, Trainer
from jmarl.networks.agents import LATER, NOW, AgentNetwork
from jmarl.networks.critics import CentralCritic
from jmarl.settings import DDPGSettings, Presets, Rate, Steps, TD3Settings, settings
from jmarl.updates.actor_critic import actor_loss, critic_goal, saturation
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Params
from jmarl.updates.policies import Deterministic


@settings
class Settings(DDPGSettings, TD3Settings):
    """`DDPGSettings` sets exploration, replay and the networks; `TD3Settings` the guards."""

    tau: Rate = 0.3  # higher, because targets move only with the actor
    default_steps: Steps = 1_500_000
    wide: ClassVar[Presets] = {"": {"default_steps": 8_000_000}}


def build(cfg: Settings, env: Env) -> Trainer:
    policy = policy_for(env.spec, partial(Deterministic, std=cfg.action_noise))
    smoothing = partial(Deterministic, std=cfg.target_noise, noise_clip=cfg.target_noise_clip)
    smoothed = policy_for(env.spec, smoothing)
    agents = AgentNetwork(cfg, env.spec, gain=0.01)
    critic = CentralCritic(cfg, env.spec, policy.encode, heads=2)
    pair = ActorCritic(cfg, agents, critic)

    def update(old: dict[str, Learner], batch: Batch, weight: Array | None, clock: Clock) -> Any:
        target_noise, own_noise = policy.noise(clock.key, (2, *batch.acting.shape))
        later = agents.unroll(old["actor"].target["agents"], batch, LATER)
        next_actions = policy.encode(smoothed.sample(later, batch.legal[LATER], target_noise))
        next_values = critic.next(old["critic"].target, batch, next_actions)
        goal = critic_goal(next_values, batch, cfg.gamma, cfg.td_lambda)
        new_critic, loss, errors = pair.fit_critic(old["critic"], batch, goal, weight, clock)

        def objective(params: Params) -> tuple[Array, None]:
            outputs, legal = agents.unroll(params, batch, NOW), batch.legal[NOW]
            own = policy.relaxed(outputs, legal, own_noise)
            value = critic.deviations(new_critic.params, batch, own)[..., 0]
            return actor_loss(
                value - cfg.saturation_penalty * saturation(outputs, legal), batch
            ), None

        new, policy_loss = pair.delayed(
            old["actor"], new_critic, objective, clock, cfg.policy_delay
        )
        return new, {"loss": loss, "actor_loss": policy_loss}, errors

    return off_policy(env, dithering_actor(agents, policy, cfg), cfg, pair.init, update)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
