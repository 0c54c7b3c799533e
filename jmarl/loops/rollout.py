"""Collect experience from a batch of environments that restart by themselves."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome, State
from jmarl.kernels.backend import stored_on_cpu
from jmarl.kernels.bits import from_bits, to_bits
from jmarl.kernels.products import storage
from jmarl.kernels.scans import packed_scan
from jmarl.loops.actors import Actor, to_env_action
from jmarl.loops.sharding import divided
from jmarl.settings import OnlineSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Metrics, Params

LONGEST_DEFAULT_ROLLOUT = 50
FAULTS = ("an observation", "a reward", "a global state")  # the entries of the sum "faults"


class Players(NamedTuple):
    """The environments and the agents' memory, between rollouts."""

    states: State
    memory: Any  # [env, agent, ...]
    first: Array  # bool [env]; the state starts an episode
    over: Array  # bool [env]; the state is a final one, and a reset comes next
    returns: Array  # [env, agent]; of the episodes under way


@dataclass(frozen=True)
class Rollout:
    env: Env
    actor: Actor
    s: OnlineSettings

    @property
    def steps(self) -> int:
        return self.s.rollout_steps or min(self.env.spec.max_steps, LONGEST_DEFAULT_ROLLOUT)

    @property
    def lockstep(self) -> bool:
        """Whether episodes end only between rollouts, so that the scan needs no resets."""
        return self.env.spec.fixed_length and self.env.spec.max_steps % self.steps == 0

    @property
    def real_steps(self) -> float:
        """Per rollout, at least: a timeout inside one spends a row on the final observation."""
        longest = self.env.spec.max_steps
        no_gaps = self.lockstep or not self.s.bootstrap_timeouts
        return self.s.num_envs * self.steps * (1 if no_gaps else longest / (longest + 1))

    def init(self) -> Players:
        envs = self.s.num_envs
        states = jax.eval_shape(lambda: self.env.initial_batch(jax.random.key(0), envs))
        return Players(
            states=jax.tree.map(jnp.zeros_like, states),  # `over`, so the first rollout resets
            memory=self.actor.network.initial_memory(envs),
            first=jnp.ones(envs, bool),
            over=jnp.ones(envs, bool),
            returns=jnp.zeros((envs, self.env.spec.num_agents)),
        )

    def collect(
        self, params: Params, players: Players, key: Array, progress: Array, memory_every: int = 0
    ) -> tuple[Players, Batch, Metrics]:
        """Play `steps` steps. The batch keeps the memory at its start, or every `memory_every`."""
        env, actor, envs = self.env, self.actor, self.s.num_envs
        # Random numbers cost a kernel each, so all are drawn before the scan.
        keys = jax.random.split(key, 2 * self.steps + 2)
        noise = actor.noise(keys[0], (self.steps, envs, env.spec.num_agents))
        step_keys, reset_keys = keys[1 : self.steps + 1], keys[self.steps + 1 :]
        reset_keys = reset_keys[:1] if self.lockstep else reset_keys
        fresh = jax.vmap(lambda key: env.initial_batch(key, envs))(reset_keys)
        spare = None if self.lockstep else jax.tree.map(lambda x: x[1:], fresh)
        keep_memory = 0 < memory_every < self.steps

        def step(now: Players, drawn: Any) -> Any:
            key, noise, spare = drawn
            now = now._replace(states=divided(now.states, env.batch_axis))
            seen = divided(stored_on_cpu(env.observe_batch(now.states)), 0)
            memory, outputs = actor.outputs(params, now.memory, seen, now.first)
            action, log_prob = actor.explore(outputs, seen.legal, noise, progress)
            played = to_env_action(env.spec.actions, action)
            states, outcome = env.advance_batch(key, now.states, played)
            after, outcome = self._restart(now._replace(states=states), outcome, spare)
            row = self._stored(seen), now.first, action, log_prob, outcome, ~now.over
            return after._replace(memory=memory), (*row, now.memory if keep_memory else None)

        start = players._replace(
            states=env.select_batch(
                players.over, jax.tree.map(lambda x: x[0], fresh), players.states
            ),
            first=players.first | players.over,
            over=jnp.zeros_like(players.over),
        )
        with jax.named_scope("rollout"):
            end, rows = packed_scan(step, start, (step_keys, noise, spare))
        seen, first, action, log_prob, outcome, valid, memory = rows
        seen, first = jax.tree.map(
            lambda x, y: jnp.concatenate([x, y[None]]),
            (seen, first),
            (self._stored(env.observe_batch(end.states)), end.first),
        )
        if keep_memory:
            memory = jax.tree.map(lambda x: x[::memory_every], memory)
        else:
            memory = jax.tree.map(lambda x: x[None], start.memory)
        batch = Batch(
            **from_bits(seen)._asdict(),
            first=first,
            action=action,
            reward=env.spec.learners_reward(outcome.reward * self.s.reward_scale),
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            valid=valid,
            memory=memory,
            log_prob=log_prob,
        )
        returns, metrics = _finished_episodes(players.returns, outcome, valid)
        return (
            end._replace(returns=returns),
            batch,
            metrics | _faults(params, batch._replace(reward=outcome.reward)),
        )

    def _restart(self, players: Players, outcome: Outcome, spare: State) -> tuple[Players, Outcome]:
        """Reset after a termination at once, and after a truncation one step later."""
        if not self.s.bootstrap_timeouts:
            ended = outcome.terminated | outcome.truncated
            outcome = outcome._replace(terminated=ended, truncated=jnp.zeros_like(ended))
        if self.lockstep:
            over = outcome.terminated | outcome.truncated
            return players._replace(first=jnp.zeros_like(over), over=over), outcome
        outcome = jax.tree.map(lambda x: jnp.where(players.over, 0, x.T).T.astype(x.dtype), outcome)
        first = players.over | outcome.terminated
        states = self.env.select_batch(first, spare, players.states)
        return players._replace(states=states, first=first, over=outcome.truncated), outcome

    def _stored(self, seen: Observation) -> Any:
        """With bfloat16 products the networks round their inputs anyway, so keep only that."""
        obs, state = jax.tree.map(
            lambda x: x.astype(storage(self.s.precision)), (seen.obs, seen.state)
        )
        return to_bits(seen._replace(obs=obs, state=state))


def _faults(params: Params, batch: Batch) -> Metrics:
    """Whether the environment gave a number that is not finite, to agents that were still sound."""
    given = batch.obs, batch.reward, jnp.zeros(()) if batch.state is None else batch.state
    first_layer = jax.tree.leaves(params)[0]  # a non-finite gradient is clipped into every array
    faulty = jnp.stack([~jnp.isfinite(x.sum(dtype=jnp.float32)) for x in (*given, first_layer)])
    return {"faults": (faulty[:-1] & ~faulty[-1]).astype(jnp.int32)}


def _finished_episodes(returns: Array, outcome: Outcome, valid: Array) -> tuple[Array, Metrics]:
    """The returns [env, agent] still under way, and sums over the episodes that ended."""
    ended = outcome.terminated | outcome.truncated  # [time, env]
    time = jnp.arange(len(ended))[:, None]
    last_end = jnp.where(ended, time, -1).max(0)
    closed, any_closed = (time <= last_end)[..., None], (last_end >= 0)[:, None]
    finished = jnp.where(any_closed, returns, 0) + jnp.where(closed, outcome.reward, 0).sum(0)
    under_way = jnp.where(any_closed, 0, returns) + jnp.where(closed, 0, outcome.reward).sum(0)
    return under_way, {
        "steps": valid.sum(),
        "episodes": ended.sum(),
        "returns": finished.sum(0),
        "wins": outcome.won.sum(),
    }
