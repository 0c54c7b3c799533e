"""What ITD3+BC and MATD3+BC share: TD3's steps, with an actor that also imitates the data."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from jmarl.envs.spec import EnvSpec
from jmarl.loops.actor_critic import ActorCritic
from jmarl.loops.actors import policy_for, stochastic_actor
from jmarl.loops.offline import Learning
from jmarl.loops.trainer import Clock
from jmarl.networks.agents import LATER, NOW, AgentNetwork
from jmarl.networks.critics import Critic
from jmarl.settings import TD3BCSettings
from jmarl.updates.actor_critic import critic_goal
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Params
from jmarl.updates.policies import Deterministic

# the actor's outputs, the critic's values [T, batch, agent] of their actions, batch -> loss
ActorLoss = Callable[[Array, Array, Batch], Array]


def td3_policy(cfg: TD3BCSettings, spec: EnvSpec) -> Any:
    return policy_for(
        spec, partial(Deterministic, std=cfg.target_noise, noise_clip=cfg.target_noise_clip)
    )


def td3_bc(
    cfg: TD3BCSettings, policy: Any, agents: AgentNetwork, critic: Critic, actor_loss: ActorLoss
) -> Learning:
    pair = ActorCritic(cfg, agents, critic)

    def update(old: dict[str, Learner], batch: Batch, weight: Array | None, clock: Clock) -> Any:
        target_noise, own_noise = policy.noise(clock.key, (2, *batch.acting.shape))
        later = agents.unroll(old["actor"].target["agents"], batch, LATER), batch.legal[LATER]
        # A sampled discrete action would often be one that the data never shows.
        smoothed = isinstance(policy, Deterministic)
        next_actions = policy.sample(*later, target_noise) if smoothed else policy.mode(*later)
        next_values = critic.next(old["critic"].target, batch, policy.encode(next_actions))
        goal = critic_goal(next_values, batch, cfg.gamma, cfg.td_lambda)
        new_critic, loss, errors = pair.fit_critic(old["critic"], batch, goal, weight, clock)

        def objective(params: Params) -> tuple[Array, None]:
            outputs = agents.unroll(params, batch, NOW)
            own = policy.relaxed(outputs, batch.legal[NOW], own_noise)
            return actor_loss(
                outputs, critic.together(new_critic.params, batch, own)[..., 0], batch
            ), None

        new, policy_loss = pair.delayed(
            old["actor"], new_critic, objective, clock, cfg.policy_delay
        )
        return new, {"loss": loss, "actor_loss": policy_loss}, errors

    return Learning(stochastic_actor(agents, policy), pair.init, update)
