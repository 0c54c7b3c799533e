"""A pool of PettingZoo environments that answers as if episodes were pure functions.

An episode is its seed and its actions so far. Usually an open environment stands at just that
point. If none does, as after a resume, one replays the actions.
"""

import dataclasses
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from jmarl.envs.base import Observation, Outcome
from jmarl.envs.spec import Continuous, EnvSpec, MultiDiscrete, size_mask

REMEMBERED = 65_536  # points of episodes


@dataclasses.dataclass
class Point:
    seen: Any  # an Observation and an Outcome, in NumPy
    outcome: Any
    env: Any = None  # the open environment that stands here, if any

    @property
    def over(self) -> bool:
        return bool(self.outcome.terminated or self.outcome.truncated)


class Pool:
    def __init__(
        self, make: Callable[[], Any], first: Any, spec: EnvSpec, win_key: str | None
    ) -> None:
        self.make, self.spec, self.win_key = make, spec, win_key
        self.agents, self._idle = list(first.possible_agents), [first]
        self._points: OrderedDict[tuple[int, bytes], Point] = OrderedDict()
        self._lock = threading.Lock()  # each CPU device calls from its own thread
        weakref.finalize(self, first.close)

    def at(self, seed: int, actions: np.ndarray) -> Point:
        """The point after `actions` [step, agent, ...]."""
        with self._lock:
            key, earlier = (seed, actions.tobytes()), (seed, actions[:-1].tobytes())
            point = self._points.pop(earlier, None) if len(actions) else None
            if key in self._points:
                self._release(point)
                return self._points[key]
            done = len(actions) - 1 if point else 0
            point = point or self._reset(seed)
            for time in range(done, len(actions)):
                point = point if point.over else self._step(point.env, actions[time], time + 1)
            self._points[key] = point
            if len(self._points) > REMEMBERED:
                self._release(self._points.popitem(last=False)[1])
            return point

    def _release(self, point: Point | None) -> None:
        if point and point.env is not None:
            self._idle.append(point.env)

    def _reset(self, seed: int) -> Point:
        if not self._idle:
            self._idle.append(self.make())
            weakref.finalize(self, self._idle[0].close)
        env = self._idle.pop()
        obs, infos = env.reset(seed=seed)
        nothing = Outcome(np.zeros(len(self.agents), np.float32), False, False, False)  # type: ignore[arg-type]
        return Point(self._seen(env, obs, infos, env.agents), nothing, env)

    def _step(self, env: Any, action: np.ndarray, time: int) -> Point:
        rows = dict(zip(self.agents, action, strict=True))
        joint = {agent: _as_action(env.action_space(agent), rows[agent]) for agent in env.agents}
        obs, rewards, ended, cut_off, infos = env.step(joint)
        paused = [agent for agent, flag in cut_off.items() if flag and not ended.get(agent)]
        terminated = not env.agents and not paused
        truncated = not terminated and (not env.agents or time >= self.spec.max_steps)
        over = terminated or truncated
        won = over and any(isinstance(x, dict) and x.get(self.win_key) for x in infos.values())
        reward = np.array([rewards.get(agent, 0) for agent in self.agents], np.float32)
        if self.spec.shared_reward:  # also for agents that have left
            reward[:] = next(iter(rewards.values()), 0)
        seen = self._seen(env, obs, infos, [*env.agents, *paused])
        self._idle += [env] * over
        return Point(seen, Outcome(reward, terminated, truncated, won), None if over else env)  # type: ignore[arg-type]

    def _seen(self, env: Any, obs: Any, infos: Any, alive: list[Any]) -> Observation:
        spec, space = self.spec, self.spec.actions
        features = np.zeros((len(self.agents), spec.obs_size), np.float32)
        legal = np.ones((len(self.agents), space.width), bool)
        legal = legal if isinstance(space, MultiDiscrete) else size_mask(space.sizes)
        for index, agent in enumerate(self.agents):
            if agent in obs:
                flat, mask = flattened(env.observation_space(agent), obs[agent])
                features[index, : len(flat)] = flat
                mask = infos.get(agent, {}).get("action_mask") if mask is None else mask
                if mask is not None and not isinstance(space, Continuous):
                    mask = np.hstack(mask) > 0
                    legal[index, : len(mask)] &= mask | ~mask.any()  # the dead keep some action
        state = np.ravel(env.state()).astype(np.float32) if spec.state_size else None
        return Observation(features, legal, np.array([a in alive for a in self.agents]), state)  # type: ignore[arg-type]


def flattened(space: Any, obs: Any) -> tuple[np.ndarray, Any]:
    """An observation's features, and the action mask that it may hold."""
    if isinstance(obs, dict) and "action_mask" in obs:
        rest = spaces.Dict({key: own for key, own in space.items() if key != "action_mask"})
        return np.asarray(spaces.flatten(rest, obs)), obs["action_mask"]
    return np.asarray(spaces.flatten(space, obs)), None


def _as_action(space: Any, row: np.ndarray) -> Any:
    if isinstance(space, spaces.Box):
        own = row[: space.low.size].reshape(space.shape)
        return np.clip(own, space.low, space.high).astype(space.dtype)
    return int(row + space.start) if isinstance(space, spaces.Discrete) else row + space.start
