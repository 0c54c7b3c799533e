"""The iteration of replay-based algorithms: collect, store, then sample and update."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.errors import require
from jmarl.kernels.backend import on_cpu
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
    only_if,
    run_updates,
)
from jmarl.replay.buffer import Buffer, Sample
from jmarl.replay.ring import Ring
from jmarl.replay.windows import WindowRing
from jmarl.settings import OffPolicySettings, TargetSettings
from jmarl.updates.batch import Batch, split_sequences
from jmarl.updates.learner import (
    Learner,
    Metrics,
    Optimizer,
    Params,
    gradient_step,
    make_optimizer,
    move_target,
)

# learner, batch, importance weights, clock -> learner, metrics, TD errors [T, batch, ...]
Update = Callable[[Any, Batch, Any, Clock], tuple[Any, Metrics, Any]]
# params, target params, batch, importance weights, key -> loss, and beside it the TD errors, a dict
# of metrics to log, or a pair of both
TDLoss = Callable[[Params, Params, Batch, Array | None, Array], tuple[Array, Any]]


def off_policy(
    env: Env,
    actor: Policy,
    cfg: OffPolicySettings,
    init_learner: Callable[[Array], Any],
    update: Update,
    *,
    auxiliary: Auxiliary = NOTHING,
    playing: Playing = latest_params,
) -> Trainer:
    """`update` runs on batches from replay. An `auxiliary` step comes before they are stored."""
    rollout = Rollout(env, actor, cfg)
    length, steps = cfg.sequence_length or rollout.steps, cfg.num_envs * rollout.steps
    require(
        rollout.steps % length == 0,
        f"algo.sequence_length={length} must divide the {rollout.steps} steps of a rollout "
        "(algo.rollout_steps).",
    )
    require(
        cfg.replay_steps >= steps,
        f"algo.replay_steps={cfg.replay_steps} cannot hold one rollout of {steps} steps "
        "(algo.num_envs × algo.rollout_steps).",
    )
    ring = Ring(cfg.replay_steps // steps, steps // length)
    if cfg.needs.window:
        ring = WindowRing(ring.blocks, ring.block_size, cfg.num_envs, length, cfg.window)
    buffer = Buffer(ring, cfg.replay == "prioritised")

    def collect(state: TrainState, clock: Clock) -> tuple[TrainState, Batch, Metrics]:
        params, key = playing(state.learner, clock), clock.play_key
        players, batch, played = rollout.collect(params, state.players, key, clock.progress, length)
        carried, batch, noted = auxiliary.apply(state.auxiliary, batch, clock)
        state = state._replace(players=players, auxiliary=carried)
        return state, batch, played | noted

    def init(key: Array) -> TrainState:
        state = TrainState(init_learner(key), rollout.init(), auxiliary=auxiliary.start(key))
        clock = Clock.at(key, jnp.int32(0), 1)
        items = jax.eval_shape(lambda: split_sequences(collect(state, clock)[1], length))
        return state._replace(buffer=buffer.init(items))

    def iterate(state: TrainState, clock: Clock) -> tuple[TrainState, Metrics]:
        state, batch, played = collect(state, clock)
        items, tracking = split_sequences(batch, length), Tracking(cfg, state.learner, batch)
        learn_key, age = clock.learn_key, clock.count - clock.origin
        stored, writes = buffer.add(state.buffer, items, age), age + 1
        # A delayed actor's turn is then known when compiling, so the host need not ask for it.
        delay = getattr(cfg, "policy_delay", 1)
        cycle = 1 if on_cpu() or cfg.updates % delay else delay
        beta = cfg.priority_beta + (1 - cfg.priority_beta) * clock.progress
        warm = age - jnp.maximum(cfg.warmup_steps - 1, 0) // steps  # iterations since then
        counts = warm * cfg.updates + jnp.arange(cfg.updates)
        keys = jax.vmap(lambda n: jax.random.split(jax.random.fold_in(learn_key, n)))(counts)
        # Uniform draws depend on no update, so all are made at once.
        slots = jax.vmap(lambda key: ring.uniform_slots(key, writes, cfg.batch_size))(keys[:, 0])

        def learn(carry: Any, drawn: Any, place: int) -> tuple[Any, Metrics]:
            learner, current = carry[0], stored._replace(priorities=carry[1])
            (sample_key, key), uniform, count = drawn
            if buffer.prioritised:
                sample = buffer.sample(current, sample_key, writes, cfg.batch_size, beta)
            else:
                sample = Sample(ring.read(stored.storage, uniform), uniform, None)
            now = Clock(key, count, clock.progress, cycle, place)
            learner, metrics, errors = update(
                learner, tracking.scaled(divided(sample.batch, 1)), sample.weight, now
            )
            require(
                errors is not None or not buffer.prioritised,
                "Prioritised replay needs TD errors. Have the loss return loss, (errors, metrics).",
            )
            current = buffer.reprioritise(current, sample, errors, cfg.priority_alpha)
            return (learner, current.priorities), counted(metrics)

        def learn_all(carry: Any) -> tuple[Any, Metrics]:
            return run_updates(learn, carry, (keys, slots, counts), cycle)

        (learner, tree), learned = only_if(warm >= 0, learn_all, (state.learner, stored.priorities))
        stored = stored._replace(priorities=tree)
        return state._replace(learner=tracking.kept(learner), buffer=stored), played | learned

    score = greedy_score(env, actor)
    return Trainer(
        env, actor, init, iterate, score, rollout.real_steps, cfg.batch_size * length, playing
    )


def td_learner(
    cfg: TargetSettings,
    init_params: Callable[[Array], Params],
    loss: TDLoss,
    optimizer: Optimizer | None = None,
) -> tuple[Callable[[Array], Learner], Update]:
    """Start and update of a learner with one loss: a gradient step, then the targets follow."""

    def init_learner(key: Array) -> Learner:
        params = init_params(key)
        return Learner(params, make_optimizer(cfg, optimizer=optimizer).init(params), target=params)

    def update(learner: Learner, batch: Batch, weight: Array | None, clock: Clock) -> Any:
        learner, value, aux = gradient_step(
            learner,
            lambda params: loss(params, learner.target, batch, weight, clock.key),
            make_optimizer(cfg, clock.progress, optimizer=optimizer),
        )
        parts = aux if isinstance(aux, tuple) else (aux,)
        metrics = next((part for part in parts if isinstance(part, Mapping)), {})
        errors = next((part for part in parts if not isinstance(part, Mapping)), None)
        learner = move_target(learner, cfg.tau, clock.count, cfg.target_period)
        return learner, {**metrics, "loss": value}, errors

    return init_learner, update
