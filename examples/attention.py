"""VDN whose agents talk by attention, as in TarMAC (Das et al., 2019). It shows a new torso.

Each agent sends a key and a message, and reads the messages whose keys match its query. The agents
must therefore be able to reach each other when they act, too.

    python examples/attention.py env=toy/relay steps=2e4
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import NonNegative, QSettings, Size, settings
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.learner import Params
from jmarl.updates.q_learning import additive, td_errors, td_loss


@settings
class Settings(QSettings):
    heads: Size = 2
    message_size: Size = 16  # for each head
    weight_decay: NonNegative = 1e-4


class Talking(nn.Module):
    cfg: Settings

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        """[batch, agent, feature] -> [batch, agent, hidden]. jmarl adds the head."""
        cfg = self.cfg
        own = nn.relu(nn.Dense(cfg.hidden_size)(obs))
        attention = nn.MultiHeadAttention(cfg.heads, qkv_features=cfg.heads * cfg.message_size)
        heard = attention(own, mask=~jnp.eye(obs.shape[1], dtype=bool))
        return nn.relu(nn.Dense(cfg.hidden_size)(jnp.concatenate([own, heard], -1)))


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    spec = env.spec
    require_one_team(spec)
    agents = AgentNetwork(cfg, spec, torso=Talking(cfg))

    def init_params(key: Array) -> Params:
        return {"agents": agents.init(key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        q = agents.unroll(params["agents"], batch)
        errors = td_errors(
            q,
            agents.unroll(target["agents"], batch),
            batch,
            mix=additive,
            gamma=cfg.gamma,
            td_lambda=cfg.td_lambda,
            double_q=cfg.double_q,
            components=components_of(spec),
        )
        # How much an agent's choice matters to it. This grows as messages start to inform.
        spread = masked_mean(jnp.ptp(q[:-1], axis=-1), batch.acting)
        return td_loss(errors, batch.valid, weight), (errors, {"q_spread": spread})

    def optimizer(lr: Array) -> optax.GradientTransformation:
        descent = optax.adamw(lr, weight_decay=cfg.weight_decay)
        return optax.chain(optax.clip_by_global_norm(cfg.max_grad_norm), descent)

    actor = epsilon_greedy_actor(agents, spec, cfg)
    return off_policy(env, actor, cfg, *td_learner(cfg, init_params, loss, optimizer))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
