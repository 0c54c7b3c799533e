"""MAICQ (Yang et al., 2021): believe only the actions in the data.

The critic evaluates the data's own next actions, and each actor imitates the data, weighted
towards the actions with an advantage.

    python baselines/maicq.py dataset=data/x.h5 seeds=8
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs import EnvSpec
from jmarl.loops.actors import components_of, greedy_q_actor, require_one_team
from jmarl.loops.offline import Learning
from jmarl.loops.trainer import Clock
from jmarl.networks.agents import NOW, AgentNetwork
from jmarl.networks.critics import UtilityCritic
from jmarl.networks.mixers import AgentShares
from jmarl.settings import Depth, Fraction, OfflineSettings, Positive, Size, settings
from jmarl.updates.batch import Batch
from jmarl.updates.choices import pick
from jmarl.updates.learner import Learner, Params, gradient_step, make_optimizer, move_target
from jmarl.updates.offline import icq_actor_loss, icq_goal
from jmarl.updates.policies import Categorical
from jmarl.updates.q_learning import td_loss


@settings
class Settings(OfflineSettings):
    """Batches, targets and the agents' network are set in `OfflineSettings`."""

    actor_temperature: Positive = 0.1  # lower follows the advantage more, and the data less
    critic_temperature: Positive = 1000.0
    td_lambda: Fraction = 0.4
    actor_lr: Positive = 3e-3  # `lr` is the critic's
    critic_size: Size = 64
    critic_layers: Depth = 3
    mixer_size: Size = 16
    stepwise_critic: bool = False  # one optimiser step per time step, as in the authors' code


def build(cfg: Settings, spec: EnvSpec) -> Learning:
    require_one_team(spec)
    agents, components = AgentNetwork(cfg, spec, gain=0.01), components_of(spec)
    actor, policy = greedy_q_actor(agents, spec), Categorical(spec.actions.width, components)
    utilities = UtilityCritic(spec, cfg.critic_size, cfg.critic_layers, cfg.precision)
    shares = AgentShares(spec.num_agents, cfg.mixer_size, spec.state_scale)

    def critic(params: Params, obs: Array, state: Array) -> Any:
        return utilities.apply(params["q"], obs, state), shares.apply(params["shares"], state)

    def init(key: Array) -> dict[str, Learner]:
        keys = jax.random.split(key, 3)
        obs, state = jnp.zeros((spec.num_agents, spec.obs_size)), jnp.zeros(spec.global_state_size)
        acting = {"agents": agents.init(keys[0])}
        critic_params = {
            "q": utilities.init(keys[1], obs, state),
            "shares": shares.init(keys[2], state),
        }
        optimizer = make_optimizer(cfg)
        return {
            "actor": Learner(acting, optimizer.init(acting)),
            "critic": Learner(critic_params, optimizer.init(critic_params), target=critic_params),
        }

    def update(old: dict[str, Learner], batch: Batch, weight: None, clock: Clock) -> Any:
        obs, state = batch.obs, batch.global_state

        def actor_loss(params: Params) -> tuple[Array, Array]:
            logits = agents.unroll(params["agents"], batch)
            q, share = critic(old["critic"].params, obs[NOW], state[NOW])
            return icq_actor_loss(
                policy, logits[NOW], q, share, batch, cfg.actor_temperature
            ), logits

        optimizer = make_optimizer(cfg, clock.progress, cfg.actor_lr)
        improved, policy_loss, logits = gradient_step(old["actor"], actor_loss, optimizer)

        q, share = critic(old["critic"].target, obs, state)
        returns = {
            "gamma": cfg.gamma,
            "td_lambda": cfg.td_lambda,
            "temperature": cfg.critic_temperature,
        }
        goal = icq_goal(q, logits, share, batch, components=components, **returns)

        def fit(new_critic: Learner, rows: Any) -> tuple[Learner, Array]:
            obs, state, action, goal, valid = rows

            def loss(params: Params) -> tuple[Array, Array]:
                q, share = critic(params, obs, state)
                errors = (share * pick(q, action, components)).sum(-1) - goal
                return td_loss(errors, valid), errors

            return gradient_step(new_critic, loss, make_optimizer(cfg, clock.progress))[::2]

        rows = obs[NOW], state[NOW], batch.action, goal, batch.valid
        if cfg.stepwise_critic:
            new_critic, errors = jax.lax.scan(fit, old["critic"], rows, reverse=True)
        else:
            new_critic, errors = fit(old["critic"], rows)
        new = {
            "actor": improved,
            "critic": move_target(new_critic, cfg.tau, clock.count, cfg.target_period),
        }
        return new, {"loss": td_loss(errors, batch.valid), "actor_loss": policy_loss}, errors

    return Learning(actor, init, update)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
