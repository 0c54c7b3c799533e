"""MADDPG (Lowe et al., 2017): deterministic actors, each improved through a central critic.

Discrete actions pass their gradient through a straight-through Gumbel-softmax.
The defaults are quicker than the paper's, which are `experiment=paper_maddpg`.

    python baselines/maddpg.py env=mpe/spread env.actions=continuous seeds=8
"""

from functools import partial
from typing import Any

from jax import Array

from jmarl.envs import Env
from jmarl.loops.actor_critic import ActorCritic
from jmarl.loops.actors import dithering_actor, policy_for
from jmarl.loops.off_policy import off_policy
from jmarl.loops.trainer import Clock, Trainer
from jmarl.networks.agents import LATER, NOW, AgentNetwork
from jmarl.networks.critics import CentralCritic
from jmarl.settings import DDPGSettings, settings
from jmarl.updates.actor_critic import actor_loss, critic_goal, saturation
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Params
from jmarl.updates.policies import Deterministic


@settings
class Settings(DDPGSettings):
    """Exploration, replay, targets and the networks are set in `DDPGSettings`."""


def build(cfg: Settings, env: Env) -> Trainer:
    policy = policy_for(env.spec, partial(Deterministic, std=cfg.action_noise))
    agents = AgentNetwork(cfg, env.spec, gain=0.01)
    critic = CentralCritic(cfg, env.spec, policy.encode)
    pair = ActorCritic(cfg, agents, critic)

    def update(old: dict[str, Learner], batch: Batch, weight: Array | None, clock: Clock) -> Any:
        # The critic learns the value of going on with the target actors' greedy actions.
        later = agents.unroll(old["actor"].target["agents"], batch, LATER)
        next_actions = policy.encode(policy.mode(later, batch.legal[LATER]))
        next_values = critic.next(old["critic"].target, batch, next_actions)
        goal = critic_goal(next_values, batch, cfg.gamma, cfg.td_lambda)
        new_critic, loss, errors = pair.fit_critic(old["critic"], batch, goal, weight, clock)

        # Each actor improves its own action, with the others' as they were replayed.
        def objective(params: Params) -> tuple[Array, None]:
            outputs, legal = agents.unroll(params, batch, NOW), batch.legal[NOW]
            own = policy.relaxed(outputs, legal, policy.noise(clock.key, legal.shape[:-1]))
            value = critic.deviations(new_critic.params, batch, own)[..., 0]
            return actor_loss(
                value - cfg.saturation_penalty * saturation(outputs, legal), batch
            ), None

        actor, policy_loss, _ = pair.improve_actor(old["actor"], objective, clock)
        new = {
            "actor": pair.follow(actor, clock.count),
            "critic": pair.follow(new_critic, clock.count),
        }
        return new, {"loss": loss, "actor_loss": policy_loss}, errors

    return off_policy(env, dithering_actor(agents, policy, cfg), cfg, pair.init, update)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
