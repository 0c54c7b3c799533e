"""Collect experience from a batch of environments that restart by themselves."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome, State
from jmarl.envs.conformance import info_names
from jmarl.kernels.backend import stored_on_cpu
from jmarl.kernels.bits import from_bits, to_bits
from jmarl.kernels.products import storage
from jmarl.kernels.scans import packed_scan
from jmarl.loops.actors import to_env_action
from jmarl.loops.policy import Policy
from jmarl.loops.sharding import divided
from jmarl.settings import OnlineSettings
from jmarl.updates.batch import Batch, align
from jmarl.updates.learner import Metrics, Params

LONGEST_DEFAULT_ROLLOUT = 50
FAULTS = ("an observation", "a reward", "a global state")  # the entries of the sum "faults"


class RolloutState(NamedTuple):
    """The environments and the agents' memory, between rollouts."""

    states: State
    memory: Any  # [env, agent, ...]
    first: Array  # bool [env]; the state starts an episode
    over: Array  # bool [env]; the state is a final one, and a reset comes next
    returns: Array  # [env, agent]; of the episodes under way
    info: dict[str, Array] | None = None  # [env] each; likewise


@dataclass(frozen=True)
class Rollout:
    env: Env
    actor: Policy
    cfg: OnlineSettings

    @property
    def steps(self) -> int:
        return self.cfg.rollout_steps or min(self.env.spec.max_steps, LONGEST_DEFAULT_ROLLOUT)

    @property
    def lockstep(self) -> bool:
        """Whether episodes end only between rollouts, so that the scan needs no resets."""
        return self.env.spec.fixed_length and self.env.spec.max_steps % self.steps == 0

    @property
    def real_steps(self) -> float:
        """Per rollout, at least: a timeout inside one spends a row on the final observation."""
        longest = self.env.spec.max_steps
        no_gaps = self.lockstep or not self.cfg.bootstrap_timeouts
        return self.cfg.num_envs * self.steps * (1 if no_gaps else longest / (longest + 1))

    def init(self) -> RolloutState:
        envs = self.cfg.num_envs
        states = jax.eval_shape(lambda: self.env.initial_batch(jax.random.key(0), envs))
        return RolloutState(
            info={name: jnp.zeros(envs) for name in info_names(self.env)} or None,
            states=jax.tree.map(jnp.zeros_like, states),  # `over`, so the first rollout resets
            memory=self.actor.initial_memory(envs),
            first=jnp.ones(envs, bool),
            over=jnp.ones(envs, bool),
            returns=jnp.zeros((envs, self.env.spec.num_agents)),
        )

    def collect(
        self,
        params: Params,
        players: RolloutState,
        key: Array,
        progress: Array,
        memory_every: int = 0,
    ) -> tuple[RolloutState, Batch, Metrics]:
        """Play `steps` steps. The batch keeps the memory at its start, or every `memory_every`."""
        env, actor, envs = self.env, self.actor, self.cfg.num_envs
        # Random numbers cost a kernel each, so all are drawn before the scan.
        keys = jax.random.split(key, 2 * self.steps + 2)
        noise = actor.noise(keys[0], (self.steps, envs, env.spec.num_agents))
        step_keys, reset_keys = keys[1 : self.steps + 1], keys[self.steps + 1 :]
        reset_keys = reset_keys[:1] if self.lockstep else reset_keys
        fresh = jax.vmap(lambda key: env.initial_batch(key, envs))(reset_keys)
        spare = None if self.lockstep else jax.tree.map(lambda x: x[1:], fresh)
        keep_memory = 0 < memory_every < self.steps

        def step(now: RolloutState, drawn: Any) -> Any:
            key, noise, spare = drawn
            now = now._replace(states=divided(now.states, env.batch_axis))
            seen = divided(stored_on_cpu(env.observe_batch(now.states)), 0)
            memory, choice = actor.act(params, now.memory, seen, now.first, noise, progress)
            played = to_env_action(env.spec.actions, choice.action)
            states, outcome = env.advance_batch(key, now.states, played)
            after, outcome = self._restart(now._replace(states=states), outcome, spare)
            row = self._stored(seen), now.first, choice, outcome, ~now.over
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
        seen, first, choice, outcome, valid, memory = rows
        seen, first = jax.tree.map(
            lambda x, y: jnp.concatenate([x, y[None]]),
            (seen, first),
            (self._stored(env.observe_batch(end.states)), end.first),
        )
        if keep_memory:
            memory = jax.tree.map(lambda x: x[::memory_every], memory)
        else:
            memory = jax.tree.map(lambda x: x[None], start.memory)
        reward = env.spec.learners_reward(outcome.reward * self.cfg.reward_scale)
        if outcome.shaping is not None:
            fading = self.cfg.shaping_decay
            weight = jnp.where(progress < fading, 1 - progress / fading, 0) * self.cfg.reward_scale
            reward += weight * env.spec.learners_shaping(outcome.shaping)
        batch = Batch(
            **from_bits(seen)._asdict(),
            first=first,
            **choice._asdict(),
            reward=reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            valid=valid,
            memory=memory,
        )
        end, metrics = _finished_episodes(end, outcome, valid)
        return end, batch, metrics | _faults(params, batch._replace(reward=outcome.reward))

    def _restart(
        self, players: RolloutState, outcome: Outcome, spare: State
    ) -> tuple[RolloutState, Outcome]:
        """Reset after a termination at once, and after a truncation one step later."""
        if not self.cfg.bootstrap_timeouts:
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
        """With bfloat16 products, networks round their inputs anyway, unless they centre them."""
        dtype = jnp.float32 if self.cfg.normalise else storage(self.cfg.precision)
        obs, state = jax.tree.map(lambda x: x.astype(dtype), (seen.obs, seen.state))
        return to_bits(seen._replace(obs=obs, state=state))


def _faults(params: Params, batch: Batch) -> Metrics:
    """Whether the environment gave a number that is not finite, to agents that were still sound."""
    given = batch.obs, batch.reward, jnp.zeros(()) if batch.state is None else batch.state
    first_layer = jax.tree.leaves(params)[0]  # a non-finite gradient is clipped into every array
    faulty = jnp.stack([~jnp.isfinite(x.sum(dtype=jnp.float32)) for x in (*given, first_layer)])
    return {"faults": (faulty[:-1] & ~faulty[-1]).astype(jnp.int32)}


def _finished_episodes(
    state: RolloutState, outcome: Outcome, valid: Array
) -> tuple[RolloutState, Metrics]:
    """`state` with the totals that are still under way, and sums over the episodes that ended."""
    ended = outcome.terminated | outcome.truncated  # [time, env]
    time = jnp.arange(len(ended))[:, None]
    last_end = jnp.where(ended, time, -1).max(0)

    def divide(before: Array, steps: Array) -> tuple[Array, Array]:
        closed, any_closed = align(time <= last_end, steps), align(last_end >= 0, before)
        finished = jnp.where(any_closed, before, 0) + jnp.where(closed, steps, 0).sum(0)
        return finished.sum(0), jnp.where(any_closed, 0, before) + jnp.where(closed, 0, steps).sum(
            0
        )

    sums, info = {"steps": valid.sum(), "episodes": ended.sum(), "wins": outcome.won.sum()}, {}
    sums["returns"], returns = divide(state.returns, outcome.reward)
    for name, steps in (outcome.info or {}).items():
        sums[f"info/{name}"], info[name] = divide(state.info[name], jnp.float32(steps))  # type: ignore[index]
    return state._replace(returns=returns, info=info or None), sums
