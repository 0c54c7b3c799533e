"""One seed's trained agents, to be stepped by your own loop."""

import types
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmarl.envs import Continuous, Env, MultiDiscrete, Observation
from jmarl.envs.history import History, history_signal, with_history
from jmarl.envs.spec import size_mask
from jmarl.errors import require
from jmarl.loops.actors import to_env_action
from jmarl.loops.trainer import acting_params
from jmarl.runs.api import PathLike, open_run
from jmarl.runs.job import Job
from jmarl.settings import Count
from jmarl.settings.schema import checked


def load_policy(run: PathLike, seed: int | None = None, *, env: Env | None = None) -> "Policy":
    """The greedy policy of `seed`, by default the run's first, at the latest checkpoint."""
    seed = checked("seed", seed, Count | None)
    program, learner, _ = open_run(run, env)
    require(not isinstance(learner, list), f"{run} trained language models. Use `load_team`.")
    index = 0 if seed is None else program.job.index_of(seed)
    return Policy(
        program.job, jax.tree.map(lambda x: jnp.asarray(x[index]), acting_params(learner))
    )


class Policy:
    """It remembers the episode so far, so call `reset` before each new one."""

    def __init__(self, job: Job, params: Any) -> None:
        self.spec, self.params, self._actor, s = job.spec, params, job.trainer.actor, job.settings
        described: Any = types.SimpleNamespace(
            spec=job.spec, batch_axis=0, parallel_episodes=1, on_host=False
        )
        wrapped = with_history(described, s, getattr(s, "previous_action", False))
        self._history = wrapped if isinstance(wrapped, History) else None
        self._needs_reward, self._step = history_signal(s) != "none", jax.jit(self._act)
        self._translation = getattr(job.env, "translation", None)
        self._names = self._translation.agents if self._translation else list(self.spec.agents)
        self.reset()

    def reset(self) -> None:
        self._memory = self._actor.network.initial_memory(1)
        self._added, self._action = self._history and self._history.at_start(), None

    def act(self, obs: Any, legal: Any = None, reward: Any = None) -> Any:
        """The joint action for `obs` [agent, feature] and `legal` [agent, action].

        Given dicts by agent, it returns one. For a PettingZoo environment they are its own
        observations, its infos or masks, and its actions. StARformer also needs the last step's
        `reward` [agent].
        """
        spec, space, by_agent = self.spec, self.spec.actions, isinstance(obs, Mapping) and obs
        if by_agent and self._translation:
            self._require_known(by_agent)
            given = legal.items() if isinstance(legal, Mapping) else ()
            infos = {a: x if isinstance(x, Mapping) else {"action_mask": x} for a, x in given}
            obs, masks = self._translation.observed(obs, infos)
            legal = masks if legal is None or isinstance(legal, Mapping) else legal
        sizes = (
            (space.width,) * spec.num_agents if isinstance(space, MultiDiscrete) else space.sizes
        )
        seen = self._array("obs", obs, np.zeros((spec.num_agents, spec.obs_size), np.float32))
        allowed = size_mask(sizes) & self._array("legal", legal, size_mask(sizes))
        require(allowed.any(1).all(), "Every agent needs a legal action.")
        if self._history and self._action is not None:
            require(reward is not None or not self._needs_reward, "This policy needs `reward`.")
            earned = self._array("reward", reward, np.zeros(spec.num_agents, np.float32))
            self._added = self._history.after(self._added, self._action, jnp.asarray(earned))
        if self._history:
            seen = np.concatenate([seen, np.asarray(self._added)], -1)
        first = np.array([self._action is None])
        self._memory, self._action = self._step(self.params, self._memory, seen, allowed, first)
        action = np.asarray(self._action)
        if by_agent is False:
            return action
        if self._translation:
            played = zip(self._names, action, strict=True)
            return {a: self._translation.action(a, row) for a, row in played if a in by_agent}
        rows = [
            x[:n] if isinstance(space, Continuous) else x
            for x, n in zip(action, sizes, strict=True)
        ]
        return {agent: row for agent, row in zip(spec.agents, rows, strict=True) if agent in obs}

    def _act(self, params: Any, memory: Any, obs: Any, legal: Any, first: Any) -> Any:
        seen = Observation(obs[None], legal[None], jnp.ones((1, len(obs)), bool))
        memory, outputs = self._actor.outputs(params, memory, seen, first)
        return memory, to_env_action(self.spec.actions, self._actor.greedy(outputs, seen.legal))[0]

    def _require_known(self, by_agent: Mapping[Any, Any]) -> None:
        for agent in by_agent:
            require(agent in self._names, f"{agent!r} is none of {self._names}.")

    def _array(self, name: str, given: Any, default: np.ndarray) -> np.ndarray:
        if isinstance(given, Mapping):  # An absent agent keeps the default; a short row is padded.
            rows = default.reshape(len(default), -1).copy()
            self._require_known(given)
            for agent, row in given.items():
                missing = rows.shape[1] - np.size(row)
                require(missing >= 0, f"{name} of {agent} has over {rows.shape[1]} numbers.")
                rows[self._names.index(agent)] = np.pad(np.ravel(row), (0, missing))
            given = rows.reshape(default.shape)
        found = default if given is None else np.asarray(given, default.dtype)
        require(
            found.shape == default.shape,
            f"{name} must have shape {default.shape}, not {found.shape}.",
        )
        return found
