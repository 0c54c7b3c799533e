"""IQL (Tan, 1993): every agent does Q-learning, with the others as part of its environment.

In a team each learns from the team's reward; among opponents, from its own.
The defaults are quicker than the usual form, which is `experiment=paper_iql`.

    python baselines/iql.py env=mpe/spread seeds=8
"""

from typing import Any

import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import Fraction, NonNegative, Positive, QSettings, Rate, Size, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import OPTIMIZERS, Params, clipped
from jmarl.updates.q_learning import independent, td_errors, td_loss


@settings
class Settings(QSettings):
    """`--help` prints the others. `QSettings` has more tuned values, for SMAX and for talking."""

    gamma: Fraction = 0.85
    lr: Positive = 4e-3
    td_lambda: Fraction = 0.5  # 0: one-step targets
    double_q: bool = True  # the online network picks the next action, and the target values it
    tau: Rate = 0.1  # how far the target moves at each update; 1 is a hard copy
    epsilon_decay: NonNegative = 0.5  # the share of the run over which ε falls
    replay_steps: Size = 100_000
    batch_size: Size = 8  # sequences


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    spec = env.spec
    agents = AgentNetwork(cfg, spec)

    def init_params(key: Array) -> Params:
        return {"agents": agents.init(key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        errors = td_errors(
            agents.unroll(params["agents"], batch),
            agents.unroll(target["agents"], batch),
            batch,
            mix=independent,
            gamma=cfg.gamma,
            td_lambda=cfg.td_lambda,
            double_q=cfg.double_q,
            components=components_of(spec),
        )
        return td_loss(errors, batch.valid, weight, cfg.huber_delta), errors

    def optimizer(lr: Array) -> optax.GradientTransformation:
        return clipped(OPTIMIZERS[cfg.optimizer](lr, eps=cfg.adam_eps), cfg.max_grad_norm)

    actor = epsilon_greedy_actor(agents, spec, cfg)
    return off_policy(env, actor, cfg, *td_learner(cfg, init_params, loss, optimizer))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
