"""The iteration of algorithms without replay: collect, then pass over it in minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.errors import require
from jmarl.kernels.bits import from_bits, to_bits
from jmarl.loops.auxiliary import NOTHING, Auxiliary
from jmarl.loops.evaluation import greedy_score
from jmarl.loops.policy import Policy
from jmarl.loops.rollout import Rollout
from jmarl.loops.sharding import divided
from jmarl.loops.tracking import Tracking
from jmarl.loops.trainer import (
    Clock,
    Playing,
    Trainer,
    TrainState,
    counted,
    latest_params,
    run_updates,
)
from jmarl.settings import OnPolicySettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Metrics, Optimizer, Params, gradient_step, make_optimizer

# learner, rollout -> learner, and samples: a pytree of [time, item, ...] to split by item
Prepare = Callable[[Learner, Batch], tuple[Learner, Any]]
Loss = Callable[[Params, Any], tuple[Array, Metrics]]  # params, some of those items


def on_policy(
    env: Env,
    actor: Policy,
    cfg: OnPolicySettings,
    init_params: Callable[[Array], Params],
    loss: Loss,
    prepare: Prepare = lambda learner, batch: (learner, batch),
    init_extra: Callable[[], Any] = lambda: None,
    *,
    optimizer: Optimizer | None = None,
    auxiliary: Auxiliary = NOTHING,
    playing: Playing = latest_params,
) -> Trainer:
    """One `Learner` descends `loss` on minibatches of what `prepare` makes of each rollout."""
    require(
        cfg.replay is None,
        f"algo.replay={cfg.replay}: this algorithm learns from each rollout as it is played and "
        "never samples from replay. iql, vdn, qmix, maddpg, matd3 and masac do.",
    )
    require(
        cfg.num_envs % cfg.minibatches == 0,
        f"algo.minibatches={cfg.minibatches} must divide algo.num_envs={cfg.num_envs}.",
    )
    rollout = Rollout(env, actor, cfg)

    def init(key: Array) -> TrainState:
        params = init_params(key)
        moments = make_optimizer(cfg, optimizer=optimizer).init(params)
        learner = Learner(params, moments, extra=init_extra())
        return TrainState(learner, rollout.init(), auxiliary=auxiliary.start(key))

    def iterate(state: TrainState, clock: Clock) -> tuple[TrainState, Metrics]:
        play_key, learn_key = clock.play_key, clock.learn_key
        params = playing(state.learner, clock)
        players, batch, played = rollout.collect(params, state.players, play_key, clock.progress)
        carried, batch, noted = auxiliary.apply(state.auxiliary, batch, clock)
        tracking = Tracking(cfg, state.learner, batch)
        learner, samples = prepare(state.learner, tracking.scaled(batch))
        samples = to_bits(samples)
        items = jax.tree.leaves(samples)[0].shape[1]
        descent = make_optimizer(cfg, clock.progress, optimizer=optimizer)

        def shuffled(epoch: Array) -> Array:
            return jax.random.permutation(jax.random.fold_in(learn_key, epoch), items)

        def learn(learner: Learner, chosen: Array, place: int) -> tuple[Learner, Metrics]:
            some = jax.tree.map(lambda x: x.at[:, chosen].get(mode="promise_in_bounds"), samples)
            learner, value, metrics = gradient_step(
                learner, lambda p: loss(p, from_bits(divided(some, 1))), descent
            )
            return learner, counted({"loss": value} | metrics)

        order = jax.vmap(shuffled)(jnp.arange(cfg.epochs)).reshape(cfg.epochs * cfg.minibatches, -1)
        learner, learned = run_updates(learn, learner, order)
        return TrainState(
            tracking.kept(learner), players, auxiliary=carried
        ), played | noted | learned

    return Trainer(
        env, actor, init, iterate, greedy_score(env, actor), rollout.real_steps, playing=playing
    )
