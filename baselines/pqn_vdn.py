"""PQN-VDN (Gallici et al., 2025): VDN with neither replay nor a target network.

Many parallel environments take the place of replay, layer normalisation that of the target
network, and the targets are Q(λ) returns from the network being trained. The defaults are
smaller than the paper's, which are `experiment=paper_pqn_vdn`.

    python baselines/pqn_vdn.py env=mpe/spread seeds=8
"""

from typing import Any, ClassVar

import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.on_policy import on_policy
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import Fraction, OnPolicySettings, Positive, Presets, ValueSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import OPTIMIZERS, Metrics, Params, clipped
from jmarl.updates.q_learning import additive, td_errors, td_loss


@settings
class Settings(OnPolicySettings, ValueSettings):
    """Rollouts and epochs are set in `OnPolicySettings`, λ and ε in `ValueSettings`."""

    presets: ClassVar[Presets] = {
        "smax": {
            "default_steps": 8_000_000,
            "num_envs": 128,
            "rollout_steps": 8,
            "gamma": 0.99,
            "reward_scale": 10.0,
            "lr": 2e-3,
            "td_lambda": 0.8,
            "dueling": True,
            "epsilon_end": 0.03,
            "epsilon_decay": 0.3,
        },
    }

    wide: ClassVar[Presets] = {
        "": {"default_steps": 12_000_000, "num_envs": 512},
        "smax": {"default_steps": 20_000_000, "num_envs": 1024},
    }

    untuned: ClassVar[dict[str, Any]] = {"lr": 2e-3}

    layer_norm: bool = True
    gamma: Fraction = 0.85
    lr: Positive = 5e-3


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    spec = env.spec
    require_one_team(spec)
    agents = AgentNetwork(cfg, spec)

    def init_params(key: Array) -> Params:
        return {"agents": agents.init(key)}

    def loss(params: Params, batch: Batch) -> tuple[Array, Metrics]:
        q = agents.unroll(params["agents"], batch)
        errors = td_errors(
            q,
            q,  # its own target; no gradient flows through that side
            batch,
            mix=additive,
            gamma=cfg.gamma,
            td_lambda=cfg.td_lambda,
            components=components_of(spec),
        )
        return td_loss(errors, batch.valid, huber_delta=cfg.huber_delta), {}

    def optimizer(lr: Array) -> optax.GradientTransformation:
        return clipped(OPTIMIZERS[cfg.optimizer](lr, eps=cfg.adam_eps), cfg.max_grad_norm)

    actor = epsilon_greedy_actor(agents, spec, cfg)
    return on_policy(env, actor, cfg, init_params, loss, optimizer=optimizer)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
