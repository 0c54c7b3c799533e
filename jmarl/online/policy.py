"""One seed's trained agents, to be stepped by your own loop."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmarl.envs import Continuous
from jmarl.envs.spec import size_mask
from jmarl.errors import require
from jmarl.host.files import PathLike
from jmarl.online.acting import Acting, Carry
from jmarl.runs.opening import Checkpoint, open_seed, outside_tracing
from jmarl.runs.program import Program


@outside_tracing()
def load_policy(
    run: PathLike, seed: int | None = None, *, env: Any = None, checkpoint: Checkpoint = "latest"
) -> "TrainedPolicy":
    """The greedy policy of `seed`, by default the run's first."""
    return policy_of(*open_seed(run, seed, env, checkpoint))


def policy_of(program: Program, learner: Any, index: int) -> "TrainedPolicy":
    params = jax.tree.map(lambda x: jnp.asarray(x[index]), program.acting_params(learner))
    job = program.job
    return TrainedPolicy(Acting.of(job), params, getattr(job.env, "translation", None))


class TrainedPolicy:
    """Its `act` remembers the episode so far, so call `reset` before each new one."""

    def __init__(self, acting: Acting, params: Any, translation: Any = None) -> None:
        self.acting, self.spec, self.params = acting, acting.spec, params
        self._step, self._translation = jax.jit(acting.act), translation
        self._names = translation.agents if translation else list(self.spec.agents)
        self.reset()

    def as_function(self) -> tuple[Callable[..., tuple[Carry, jax.Array]], Carry]:
        """`act(carry, obs, legal) -> carry, action`, and the carry that starts an episode.

        It is pure, for `jit`, `vmap` and `scan`. StARformer also takes the last step's reward.
        """
        return partial(self.acting.act, self.params), self.acting.start()

    def reset(self) -> None:
        self._carry, self._first = self.acting.start(), True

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
        sizes = self.acting.sizes
        seen = self._array("obs", obs, np.zeros((spec.num_agents, spec.obs_size), np.float32))
        allowed = size_mask(sizes) & self._array("legal", legal, size_mask(sizes))
        require(allowed.any(1).all(), "Every agent needs a legal action.")
        needs_reward = self.acting.needs_reward and not self._first
        require(reward is not None or not needs_reward, "This policy needs `reward`.")
        earned = self._array("reward", reward, np.zeros(spec.num_agents, np.float32))
        self._carry, action = self._step(self.params, self._carry, seen, allowed, earned)
        self._first, action = False, np.asarray(action)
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
