"""The iteration of replay-based algorithms: collect, store, then sample and update."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.errors import require
from jmarl.kernels.backend import on_cpu
from jmarl.loops.actors import Actor
from jmarl.loops.evaluation import greedy_score
from jmarl.loops.rollout import Players, Rollout
from jmarl.loops.sharding import divided
from jmarl.loops.trainer import (
    Clock,
    Trainer,
    TrainState,
    acting_params,
    counted,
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
    actor: Actor,
    s: OffPolicySettings,
    init_learner: Callable[[Array], Any],
    update: Update,
) -> Trainer:
    rollout = Rollout(env, actor, s)
    length, steps = s.sequence_length or rollout.steps, s.num_envs * rollout.steps
    require(
        rollout.steps % length == 0,
        f"algo.sequence_length={length} must divide the {rollout.steps} steps of a rollout "
        "(algo.rollout_steps).",
    )
    require(
        s.replay_steps >= steps,
        f"algo.replay_steps={s.replay_steps} cannot hold one rollout of {steps} steps "
        "(algo.num_envs × algo.rollout_steps).",
    )
    ring = Ring(s.replay_steps // steps, steps // length)
    if s.torso == "starformer":
        ring = WindowRing(ring.blocks, ring.block_size, s.num_envs, length, s.window)
    buffer = Buffer(ring, s.replay == "prioritised")

    def collect(learner: Any, players: Players, key: Array, progress: Any) -> Any:
        params = acting_params(learner)
        players, batch, metrics = rollout.collect(params, players, key, progress, length)
        return players, split_sequences(batch, length), metrics

    def init(key: Array) -> TrainState:
        learner, players = init_learner(key), rollout.init()
        items = jax.eval_shape(collect, learner, players, key, 0.0)[1]
        return TrainState(learner, players, buffer.init(items))

    def iterate(state: TrainState, clock: Clock) -> tuple[TrainState, Metrics]:
        play_key, learn_key = clock.play_key, clock.learn_key
        players, items, played = collect(state.learner, state.players, play_key, clock.progress)
        stored, writes = buffer.add(state.buffer, items, clock.count), clock.count + 1
        # A delayed actor's turn is then known when compiling, so the host need not ask for it.
        delay = getattr(s, "policy_delay", 1)
        cycle = 1 if on_cpu() or s.updates % delay else delay
        beta = s.priority_beta + (1 - s.priority_beta) * clock.progress
        warm = clock.count - jnp.maximum(s.warmup_steps - 1, 0) // steps  # iterations since then
        counts = warm * s.updates + jnp.arange(s.updates)
        keys = jax.vmap(lambda n: jax.random.split(jax.random.fold_in(learn_key, n)))(counts)
        # Uniform draws depend on no update, so all are made at once.
        slots = jax.vmap(lambda key: ring.uniform_slots(key, writes, s.batch_size))(keys[:, 0])

        def learn(carry: Any, drawn: Any, place: int) -> tuple[Any, Metrics]:
            learner, current = carry[0], stored._replace(priorities=carry[1])
            (sample_key, key), uniform, count = drawn
            if buffer.prioritised:
                sample = buffer.sample(current, sample_key, writes, s.batch_size, beta)
            else:
                sample = Sample(ring.read(stored.storage, uniform), uniform, None)
            now = Clock(key, count, clock.progress, cycle, place)
            learner, metrics, errors = update(learner, divided(sample.batch, 1), sample.weight, now)
            require(
                errors is not None or not buffer.prioritised,
                "Prioritised replay needs TD errors. Have the loss return loss, (errors, metrics).",
            )
            current = buffer.reprioritise(current, sample, errors, s.priority_alpha)
            return (learner, current.priorities), counted(metrics)

        def learn_all(carry: Any) -> tuple[Any, Metrics]:
            return run_updates(learn, carry, (keys, slots, counts), cycle)

        (learner, tree), learned = only_if(warm >= 0, learn_all, (state.learner, stored.priorities))
        return TrainState(learner, players, stored._replace(priorities=tree)), played | learned

    score = greedy_score(env, actor)
    return Trainer(env, actor, init, iterate, score, rollout.real_steps, s.batch_size * length)


def td_learner(
    s: TargetSettings, init_params: Callable[[Array], Params], loss: TDLoss
) -> tuple[Callable[[Array], Learner], Update]:
    """Start and update of a learner with one loss: a gradient step, then the targets follow."""

    def init_learner(key: Array) -> Learner:
        params = init_params(key)
        return Learner(params, make_optimizer(s).init(params), target=params)

    def update(learner: Learner, batch: Batch, weight: Array | None, clock: Clock) -> Any:
        learner, value, aux = gradient_step(
            learner,
            lambda params: loss(params, learner.target, batch, weight, clock.key),
            make_optimizer(s, clock.progress),
        )
        parts = aux if isinstance(aux, tuple) else (aux,)
        metrics = next((part for part in parts if isinstance(part, Mapping)), {})
        errors = next((part for part in parts if not isinstance(part, Mapping)), None)
        learner = move_target(learner, s.tau, clock.count, s.target_period)
        return learner, {**metrics, "loss": value}, errors

    return init_learner, update
