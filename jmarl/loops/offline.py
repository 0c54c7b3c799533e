"""The iteration of algorithms that learn from datasets: sample one task's sequences, and update."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.errors import require
from jmarl.loops.actors import Actor
from jmarl.loops.evaluation import evaluate
from jmarl.loops.off_policy import Update
from jmarl.loops.trainer import Clock, Trainer, TrainState, acting_params, counted, repeat
from jmarl.networks.agents import NOW
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Metrics


class Learning(NamedTuple):
    """What an offline baseline builds for one task."""

    actor: Actor
    init: Callable[[Array], Any]  # key -> learner
    update: Update  # its metrics include "loss"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceData:
    """One task's data on the device."""

    sequences: Batch  # every array is [sequence, row, ...]; see `datasets.batches`
    per_batch: int = dataclasses.field(metadata={"static": True})  # sequences

    def __len__(self) -> int:
        return len(self.sequences.valid)

    def batch(self, chosen: Array, actor: Actor) -> Batch:
        """The sequences `chosen`, time first, each starting with an empty memory."""
        rows = jax.tree.map(lambda x: x.at[chosen].get(mode="clip").swapaxes(0, 1), self.sequences)
        steps = ("action", "reward", "terminated", "truncated", "valid")
        memory = jax.tree.map(lambda x: x[None], actor.initial_memory(len(chosen)))
        return rows._replace(memory=memory, **{name: getattr(rows, name)[:-1] for name in steps})


def offline(
    learnings: Sequence[Learning],
    envs: Sequence[Env | None],
    training: Sequence[DeviceData],
    held_out: Sequence[DeviceData],
) -> Trainer:
    """One learner for all tasks. Those with data come first; the others are only evaluated."""

    def init(key: Array) -> TrainState:
        if len(learnings) > 1:
            shapes = [jax.eval_shape(learning.init, key) for learning in learnings]
            require(
                all(shape == shapes[0] for shape in shapes),
                "These tasks cannot share this algorithm's weights. Use bc, vdn_cql, qmix_cql or "
                "matd3_bc with algo.encoder=entity, on tasks of one family and kind of action.",
            )
        return TrainState(learnings[0].init(key))

    def learn(task: int, learner: Any, clock: Clock) -> tuple[Any, Metrics]:
        data, (actor, _, update) = training[task], learnings[task]
        chosen = jax.random.randint(clock.play_key, (data.per_batch,), 0, len(data))
        now = dataclasses.replace(clock, key=clock.learn_key)
        return update(learner, data.batch(chosen, actor), None, now)[:2]

    def iterate(state: TrainState, clock: Clock) -> tuple[TrainState, Metrics]:
        # Each round visits every task. All seeds share its order, so this stays a real branch.
        turn, place = jnp.divmod(clock.count, len(training))
        order = jax.random.permutation(jax.random.fold_in(jax.random.key(0), turn), len(training))
        branches = [partial(learn, task) for task in range(len(training))]
        learner, metrics = jax.lax.switch(order[place], branches, state.learner, clock)
        return TrainState(learner), counted(metrics) | {"steps": jnp.int32(1)}

    def score(learner: Any, key: Array, episodes: Array, greedy: bool = True) -> list[Metrics]:
        params = acting_params(learner)
        sums = [
            evaluate(env, learning.actor, params, key, episodes, greedy) if env else {}
            for env, learning in zip(envs, learnings, strict=True)
        ]
        for task, data in enumerate(held_out):
            sums[task] |= held_out_sums(learnings[task], learner, data, key)
        return sums

    return Trainer(envs[0], learnings[0].actor, init, iterate, score, steps_per_iteration=1)


def held_out_sums(learning: Learning, learner: Any, data: DeviceData, key: Array) -> Metrics:
    """Over all of `data`: the loss summed over steps, and how far greedy actions are from it."""
    actor = learning.actor

    def one(index: Array, _: None) -> tuple[None, Metrics]:
        chosen = index * data.per_batch + jnp.arange(data.per_batch)
        batch = data.batch(chosen, actor)
        batch = batch._replace(valid=batch.valid & (chosen < len(data)))
        clock = Clock(jax.random.fold_in(key, index), jnp.int32(0), jnp.float32(1))
        loss, steps = learning.update(learner, batch, None, clock)[1]["loss"], batch.valid.sum()

        legal = batch.legal[NOW]
        greedy = actor.greedy(actor.network.unroll(acting_params(learner), batch, NOW), legal)
        if jnp.issubdtype(greedy.dtype, jnp.floating):
            errors = jnp.where(legal, jnp.square(greedy - batch.action), 0)
            name, each, counts = "action_error", errors.sum(-1) / legal.sum(-1), batch.acting
        else:
            same = (greedy == batch.action).reshape(*batch.acting.shape, -1)
            had_choice = legal.sum(-1) > same.shape[-1]
            name, each, counts = "action_accuracy", same.all(-1), batch.acting & had_choice
        actions = {name: jnp.where(counts, each, 0).sum(dtype=jnp.float32), "choices": counts.sum()}
        return None, {"held_out_loss": loss * steps, "held_out_steps": steps} | actions

    return repeat(one, None, 0, -(-len(data) // data.per_batch))[1]
