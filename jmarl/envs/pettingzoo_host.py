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

from jmarl.envs.base import Observation, Outcome
from jmarl.envs.conformance import random_actions
from jmarl.envs.pettingzoo_game import Game, Moment
from jmarl.envs.spec import Continuous, EnvSpec
from jmarl.errors import naming, require

TRIAL_STEPS = 50
MOST_OPEN = 65_536  # episodes under way
ENDS_PER_GAME = 4  # final points that are kept; a batch asks for each again before it moves on


@dataclasses.dataclass
class Point:
    seen: Any  # an Observation and an Outcome, in NumPy
    outcome: Any
    game: Any = None  # that stands here, unless the episode is over


class Pool:
    """If `may_cut`, an episode that reaches `spec.max_steps` is truncated; otherwise refused."""

    def __init__(
        self, make: Callable[[], Any], first: Game, spec: EnvSpec, win_key: Any, may_cut: bool
    ) -> None:
        self.make, self.spec, self.win_key, self.may_cut = make, spec, win_key, may_cut
        self.translation, self._idle, self._games = first.translation, [first], 1
        self._open: OrderedDict[tuple[int, bytes], Point] = OrderedDict()
        self._ends: OrderedDict[tuple[int, bytes], Point] = OrderedDict()
        self._lock = threading.Lock()  # each CPU device calls from its own thread
        weakref.finalize(self, first.env.close)

    def at(self, seed: int, actions: np.ndarray) -> Point:
        """The point after `actions` [step, agent, ...]."""
        with self._lock:
            key, earlier = (seed, actions.tobytes()), (seed, actions[:-1].tobytes())
            before = self._open.pop(earlier, None) if len(actions) else None
            if point := self._open.pop(key, None) or self._ends.pop(key, None):
                self._idle += [before.game] if before else []
            elif before:
                point = self._step(before, actions[-1], len(actions))
            else:
                point = self._replayed(seed, actions)
            (self._open if point.game else self._ends)[key] = point
            if len(self._ends) > ENDS_PER_GAME * self._games:
                self._ends.popitem(last=False)
            if len(self._open) > MOST_OPEN:
                self._idle.append(self._open.popitem(last=False)[1].game)
            return point

    def follows_seeds(self) -> bool:
        """Whether the start of some episodes of random play goes the same way twice."""

        def played(seed: int) -> bytes:
            point, rng, found = self._reset(seed), np.random.default_rng(seed), b""
            for time in range(1, min(self.spec.max_steps, TRIAL_STEPS) + 1):
                found += point.seen.obs.tobytes() + point.seen.legal.tobytes()
                action = random_actions(self.spec.actions, point.seen.legal[None], rng)[0]
                point = self._step(point, action, time)
                found += point.outcome.reward.tobytes()
                if not point.game:
                    return found
            self._idle.append(point.game)
            return found

        with self._lock:
            return all(played(seed) == played(seed) for seed in range(3))

    def _replayed(self, seed: int, actions: np.ndarray) -> Point:
        """An environment that ignores its seed goes another way, on which the actions may be
        illegal or the episode shorter. It then gets legal ones, or starts again."""
        point = self._reset(seed)
        for time, action in enumerate(actions, 1):
            point = self._step(point, self._made_legal(action, point.seen.legal), time)
            point = point if point.game or time == len(actions) else self._reset(seed)
        return point

    def _made_legal(self, action: np.ndarray, legal: np.ndarray) -> np.ndarray:
        if isinstance(self.spec.actions, Continuous):
            return action
        masks = np.split(legal, np.cumsum(self.spec.actions.components)[:-1], 1)
        chosen = zip(action.reshape(len(legal), -1).T, masks, strict=True)
        fixed = [np.where(mask[range(len(x)), x], x, mask.argmax(1)) for x, mask in chosen]
        return np.stack(fixed, 1).reshape(action.shape)

    def _reset(self, seed: int) -> Point:
        if not self._idle:
            with naming("Making the environment"):
                self._idle.append(Game(self.make(), self.translation))
            weakref.finalize(self, self._idle[0].env.close)
            self._games += 1
        game = self._idle.pop()
        nothing = Outcome(np.zeros(self.spec.num_agents, np.float32), False, False, False)  # type: ignore[arg-type]
        return Point(self._seen(game, game.reset(seed)), nothing, game)

    def _step(self, point: Point, action: np.ndarray, time: int) -> Point:
        game, spec = point.game, self.spec
        now = game.step(action)
        late = time >= spec.max_steps and not (now.terminated or now.truncated)
        require(
            self.may_cut or not late,
            f"An episode outlasts {time} steps, where others stopped. Give env.max_steps.",
        )
        over = now.terminated or now.truncated or late
        won = over and any(note.get(self.win_key) for note in now.notes)
        reward = np.array([now.rewards.get(agent, 0) for agent in self.translation.agents], "f4")
        if spec.shared_reward:  # also for agents that have left, or get nothing once dead
            paid = reward[reward != 0]
            require(
                np.allclose(paid, paid[:1]),
                f"env.shared_reward=true, but the agents got different rewards: {now.rewards}.",
            )
            reward[:] = paid[:1].sum()
        self._idle += [game] * over
        outcome = Outcome(reward, now.terminated, now.truncated or late, won)  # type: ignore[arg-type]
        # Nothing is learned from the state after a termination, which is where state() fails most.
        seen = self._seen(game, now, point.seen.state if now.terminated else None)
        return Point(seen, outcome, None if over else game)

    def _seen(self, game: Game, now: Moment, state: Any = None) -> Observation:
        state = game.state() if self.spec.state_size and state is None else state
        return Observation(now.obs, now.legal, now.alive, state)  # type: ignore[arg-type]
