"""Weighted QMIX (Rashid et al., 2020), in its optimistic form. It shows extra networks and losses.

A monotonic mixer cannot fit every game. So QMIX's error counts less where the mixer overestimates,
and the targets come from a second, unrestricted team value.

    python examples/weighted_qmix.py env=toy/matrix steps=2e4
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.mixers import Mixer
from jmarl.settings import MixerSettings, QSettings, Rate, Size, settings
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.choices import best_legal, pick
from jmarl.updates.learner import Params
from jmarl.updates.q_learning import td_loss
from jmarl.updates.returns import lambda_returns


@settings
class Settings(QSettings, MixerSettings):
    alpha: Rate = 0.02  # the weight of an overestimate; 1 is QMIX's
    free_size: Size = 64  # width of the unrestricted mixer


class FreeMixer(nn.Module):
    size: int

    @nn.compact
    def __call__(self, utilities: Array, state: Array) -> Array:
        """[..., agent] and [..., feature] -> [..., 1]"""
        x = jnp.concatenate([utilities, state], -1)
        for _ in range(2):
            x = nn.relu(nn.Dense(self.size)(x))
        return nn.Dense(1)(x)


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    spec, parts = env.spec, components_of(env.spec)
    require_one_team(spec)
    agents, mixer, free = AgentNetwork(cfg, spec), Mixer(cfg, spec), FreeMixer(cfg.free_size)

    def init_params(key: Array) -> Params:
        """Only "agents" act. One optimiser trains all four, and each has a target."""
        keys = jax.random.split(key, 4)
        example = jnp.zeros(spec.num_agents), jnp.zeros(spec.global_state_size)
        return {
            "agents": agents.init(keys[0]),
            "mixer": mixer.init(keys[1]),
            "free_agents": agents.init(keys[2]),
            "free_mixer": free.init(keys[3], *example),
        }

    def free_value(params: Params, batch: Batch, rows: slice, action: Array) -> Any:
        """Q*(s, u), [T, batch, 1]"""
        utilities = pick(agents.unroll(params["free_agents"], batch, rows), action, parts)
        return free.apply(params["free_mixer"], utilities, batch.global_state[rows])

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        now, later = slice(None, -1), slice(1, None)
        q = agents.unroll(params["agents"], batch)
        played = pick(q[now], batch.action, parts)
        q_total = mixer.mix(params["mixer"])(played, batch.global_state[now])

        # y = r + γ Q*(s′, argmax Q_tot)
        best = best_legal(q[later], batch.legal[later], parts)
        ahead, ends = free_value(target, batch, later, best), (batch.terminated, batch.truncated)
        goal = lambda_returns(batch.reward, ahead, *ends, cfg.gamma, cfg.td_lambda)

        errors = q_total - goal
        weighted = td_loss(
            errors * jnp.sqrt(jnp.where(errors < 0, 1, cfg.alpha)), batch.valid, weight
        )
        free_loss = td_loss(
            free_value(params, batch, now, batch.action) - goal, batch.valid, weight
        )
        under = masked_mean(jnp.float32(errors < 0), batch.valid)
        return weighted + free_loss, (errors, {"free_loss": free_loss, "underestimated": under})

    actor = epsilon_greedy_actor(agents, spec, cfg)
    return off_policy(env, actor, cfg, *td_learner(cfg, init_params, loss))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
