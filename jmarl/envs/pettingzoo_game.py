"""One open PettingZoo environment, with what it returns checked and in arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jmarl.envs.conformance import random_actions
from jmarl.envs.pettingzoo_spaces import Translation
from jmarl.errors import UsageError, naming, require

FEWEST_STEPS, MOST_STEPS = 200, 10_000  # of a trial


class Moment(NamedTuple):
    obs: np.ndarray  # [agent, feature]
    legal: np.ndarray  # [agent, action]
    alive: np.ndarray  # [agent]
    rewards: dict[Any, float]  # of the step before
    terminated: bool
    truncated: bool
    notes: list[Mapping[Any, Any]]  # the infos as a whole, and each agent's


class Game:
    def __init__(self, env: Any, translation: Translation) -> None:
        self.env, self.translation = env, translation
        self._gone: set[Any] = set()

    def reset(self, seed: int) -> Moment:
        self._gone = set()
        return self._moment(*started(self.env, seed), {}, {}, {})

    def step(self, action: np.ndarray) -> Moment:
        rows = dict(zip(self.translation.agents, action, strict=True))
        joint = {agent: self.translation.action(agent, rows[agent]) for agent in self.env.agents}
        with naming("The environment's step"):
            found = self.env.step(joint)
        require(len(found) == 5, "`step` must give obs, rewards, terminations, truncations, infos.")
        return self._moment(found[0], found[4], *found[1:4])

    def state(self) -> np.ndarray:
        with naming("The environment's state(), which env.global_state=false leaves out,"):
            state = np.ravel(self.env.state()).astype(np.float32)
        require(np.isfinite(state).all(), "The environment's state() is not finite.")
        return state

    def _moment(self, obs: Any, infos: Any, rewards: Any, ended: Any, cut_off: Any) -> Moment:
        """The flags decide, since some environments leave their finished agents in `agents`."""
        agents, listed, infos = self.translation.agents, self.env.agents, infos or {}
        for stranger in (agent for agent in listed if agent not in agents):
            raise UsageError(
                f"The environment's `agents` has {stranger!r}, not in possible_agents."
            )
        paused = [agent for agent in agents if cut_off.get(agent) and not ended.get(agent)]
        self._gone &= set(listed)  # whoever left may come back
        self._gone |= {agent for agent in listed if ended.get(agent) or cut_off.get(agent)}
        playing = [agent for agent in listed if agent not in self._gone]
        paid = {agent: float(np.squeeze(rewards[agent])) for agent in agents if agent in rewards}
        for agent, reward in paid.items():
            require(np.isfinite(reward), f"The environment gave {agent} a reward of {reward}.")
        return Moment(
            *self.translation.observed(obs, infos),
            np.array([agent in playing or (agent in paused and not playing) for agent in agents]),
            paid,
            terminated=not playing and not paused,
            truncated=not playing and bool(paused),
            notes=[x for x in (infos, *infos.values()) if isinstance(x, Mapping)],
        )


def started(env: Any, seed: int) -> tuple[Any, Any]:
    with naming("The environment's reset"):
        found = env.reset(seed=seed)
    require(
        isinstance(found, tuple) and len(found) == 2,
        "`reset` must give observations and infos, as it does since PettingZoo 1.23.",
    )
    return found


@dataclasses.dataclass
class Trial:
    """What some random play shows of an environment."""

    state_sizes: set[int | None] = dataclasses.field(default_factory=set)  # None: it failed
    time_limit: int = 0  # the longest episode that it truncated itself
    last_keys: set[Any] = dataclasses.field(default_factory=set)  # of infos, at the ends
    rewards: list[list[float]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, game: Game, longest: int | None, win_key: str | None, with_state: bool) -> "Trial":
        """It goes on while the time limit or `win_key` has yet to show."""
        trial = cls(set() if with_state else {None})
        rng, now, time = np.random.default_rng(0), None, 0
        for count in range(MOST_STEPS):
            known = (longest or trial.time_limit) and win_key in (None, *trial.last_keys)
            if count >= FEWEST_STEPS and known:
                break
            if now is None:
                now, time = game.reset(count), 0
            action = random_actions(game.translation.actions, now.legal[None], rng)[0]
            now, time = game.step(np.asarray(action)), time + 1
            trial.rewards.append(list(now.rewards.values()))
            try:
                trial.state_sizes.add(None if None in trial.state_sizes else game.state().size)
            except UsageError:  # it is optional, and often broken
                trial.state_sizes.add(None)
            if now.terminated or now.truncated or time == longest:
                trial.last_keys |= {key for note in now.notes for key in note}
                trial.time_limit, now = max(trial.time_limit, time * now.truncated), None
        return trial

    @property
    def state_size(self) -> int | None:
        return next(iter(self.state_sizes)) if len(self.state_sizes) == 1 else None

    @property
    def is_zero_sum(self) -> bool:
        return any(map(any, self.rewards)) and all(abs(sum(own)) < 1e-9 for own in self.rewards)
