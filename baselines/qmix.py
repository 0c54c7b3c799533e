"""QMIX (Rashid et al., 2018): agents' utilities, mixed monotonically into one team value.

The mixer sees the global state and is used only in training. Because it is monotonic in every
utility, each agent's greedy action is also the team's.

The defaults are quicker than the paper's form: an MLP, λ-returns, soft targets, Adam, and a mixer
that adds the utilities' sum. `experiment=paper_qmix` is the paper's.

    python baselines/qmix.py env=mpe/spread seeds=8
"""

from typing import Any, ClassVar

import jax
import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.mixers import Mixer
from jmarl.settings import (
    Fraction,
    MixerSettings,
    NonNegative,
    Positive,
    Presets,
    QSettings,
    Rate,
    Size,
    settings,
)
from jmarl.updates.batch import Batch, masked_mean
from jmarl.updates.choices import best_legal, pick
from jmarl.updates.learner import OPTIMIZERS, Params, clipped
from jmarl.updates.q_learning import td_loss
from jmarl.updates.returns import lambda_returns


@settings
class Settings(QSettings, MixerSettings):
    """`--help` prints the others. `QSettings` has more tuned values, for SMAX and for talking."""

    gamma: Fraction = 0.85
    lr: Positive = 3e-3
    td_lambda: Fraction = 0.5  # 0: one-step targets
    double_q: bool = True  # the online network picks the next action, and the target values it
    tau: Rate = 0.1  # how far the target moves at each update; 1 is a hard copy
    epsilon_decay: NonNegative = 0.5  # the share of the run over which ε falls
    replay_steps: Size = 100_000
    batch_size: Size = 8  # sequences
    mixer_size: Size = 16  # width of the mixing layer
    hyper_size: Size = 32  # width of the networks that produce its weights

    # In MPE's unbounded states a rare outlier can wake an ELU, and bootstrapping then diverges.
    presets: ClassVar[Presets] = {"mpe": {"mixer_activation": "tanh"}}
    wide: ClassVar[Presets] = {"mpe/spread": {"lr": 8e-3}}


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)  # adds the previous action, if the settings ask for it
    spec, parts = env.spec, components_of(env.spec)
    require_one_team(spec)
    agents, mixer = AgentNetwork(cfg, spec), Mixer(cfg, spec)

    def init_params(key: Array) -> Params:
        agents_key, mixer_key = jax.random.split(key)
        return {"agents": agents.init(agents_key), "mixer": mixer.init(mixer_key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        """Utilities are [T + 1, batch, agent, action], and team values [T, batch, 1]."""
        q, state = agents.unroll(params["agents"], batch), batch.global_state
        q_target = agents.unroll(target["agents"], batch)

        # Q_tot(τ, u, s) mixes the utilities of the actions that were played.
        q_total = mixer.mix(params["mixer"])(pick(q[:-1], batch.action, parts), state[:-1])

        # max Q_tot(τ′, u′, s′): the mixer is monotonic, so each agent maximises alone.
        best = best_legal((q if cfg.double_q else q_target)[1:], batch.legal[1:], parts)
        later = mixer.mix(target["mixer"])(pick(q_target[1:], best, parts), state[1:])

        # y = r + γ max Q_tot′, carried over several steps by λ. The loss is (Q_tot − y)².
        ends = batch.terminated, batch.truncated
        goal = lambda_returns(batch.reward, later, *ends, cfg.gamma, cfg.td_lambda)
        errors = q_total - jax.lax.stop_gradient(goal)
        metrics = {"q_total": masked_mean(q_total, batch.valid)}
        return td_loss(errors, batch.valid, weight, cfg.huber_delta), (errors, metrics)

    def optimizer(lr: Array) -> optax.GradientTransformation:
        return clipped(OPTIMIZERS[cfg.optimizer](lr, eps=cfg.adam_eps), cfg.max_grad_norm)

    actor = epsilon_greedy_actor(agents, spec, cfg)
    return off_policy(env, actor, cfg, *td_learner(cfg, init_params, loss, optimizer))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
