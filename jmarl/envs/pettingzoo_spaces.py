"""Between a PettingZoo environment's names and spaces, and jmarl's arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from jmarl.envs.spec import ActionSpace, Continuous, Discrete, MultiDiscrete, size_mask
from jmarl.errors import UsageError, require

MASK = "action_mask"


class Translation:
    """`first` is an observation of `env`, whose declared spaces are often not quite right."""

    def __init__(self, env: Any, first: Mapping[Any, Any]) -> None:
        self.agents = list(env.possible_agents)
        self.views = {a: _view(env.observation_space(a), first.get(a)) for a in self.agents}
        self.choices = {agent: env.action_space(agent) for agent in self.agents}
        self.actions = _joint_space(list(self.choices.values()))
        self.obs_size = max(
            len(self._features(a, first[a])) if a in first else spaces.flatdim(view)
            for a, view in self.views.items()
        )

    def observed(self, obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> tuple[Any, Any]:
        """Features [agent, feature] and `legal` [agent, action]. An absent agent sees zeros."""
        features = np.zeros((len(self.agents), self.obs_size), np.float32)
        legal = np.stack([self._own_choices(agent) for agent in self.agents])
        for index, agent in enumerate(self.agents):
            if agent not in obs:
                continue
            flat = self._features(agent, obs[agent])
            require(
                len(flat) <= self.obs_size,
                f"An observation of {agent} has {len(flat)} numbers, not {self.obs_size}.",
            )
            features[index, : len(flat)] = flat
            require(
                np.isfinite(features[index]).all(),
                f"An observation of {agent} is not finite, at feature "
                f"{np.isfinite(features[index]).argmin()}. Clip it in the environment.",
            )
            holders = (x for x in (obs[agent], infos.get(agent)) if isinstance(x, Mapping))
            mask = next((x[MASK] for x in holders if x.get(MASK) is not None), None)
            if mask is not None and not isinstance(self.actions, Continuous):
                mask, places = np.hstack(mask) > 0, np.flatnonzero(legal[index])
                require(
                    len(mask) == len(places),
                    f"The action mask of {agent} has {len(mask)} entries, not {len(places)}.",
                )
                legal[index, places] = mask | ~mask.any()  # the dead keep some action
        return features, legal

    def action(self, agent: Any, row: np.ndarray) -> Any:
        """One agent's row of a joint action, as a member of its own space."""
        space, values = self.choices[agent], np.ravel(row)
        if isinstance(self.actions, Continuous):
            low, high = _bounds(space)
            values = values[: len(low)]
            if np.isscalar(self.actions.low):  # the agents' bounds differ
                values = low + (values + 1) / 2 * (high - low)
            values = np.clip(values, low, high)
        return _filled(space, iter(values))

    def _own_choices(self, agent: Any) -> np.ndarray:
        if not isinstance(self.actions, MultiDiscrete):
            return size_mask(self.actions.sizes)[self.agents.index(agent)]
        widths, own = self.actions.components, _sizes(self.choices[agent])
        own += [1] * (len(widths) - len(own))
        return np.hstack([np.arange(width) < n for width, n in zip(widths, own, strict=True)])

    def _features(self, agent: Any, obs: Any) -> np.ndarray:
        view = self.views[agent]
        if isinstance(obs, Mapping) and MASK in obs and not isinstance(view, spaces.Dict):
            obs = next(value for key, value in obs.items() if key != MASK)
        if (
            isinstance(obs, np.ndarray | list)
            and np.shape(obs) == (spaces.flatdim(view),) != view.shape
        ):
            return np.asarray(obs)  # flat already
        try:
            return np.concatenate(list(_flat_parts(view, obs)))
        except (TypeError, ValueError, LookupError) as error:
            raise UsageError(
                f"An observation of {agent}, {obs!r:.80}, is not in its space {view!s:.80}: {error}"
            ) from None


def _view(space: Any, first: Any) -> Any:
    """The space of an observation without its mask."""
    if isinstance(space, spaces.Dict) and MASK in space.spaces:
        return spaces.Dict({key: own for key, own in space.items() if key != MASK})
    if isinstance(first, Mapping) and not isinstance(space, spaces.Dict):
        first = next(value for key, value in first.items() if key != MASK)
    # PettingZoo's tutorial declares its highest values, not their number.
    if isinstance(space, spaces.MultiDiscrete) and np.any(first == space.start + space.nvec):
        return spaces.MultiDiscrete(space.nvec + 1, start=space.start)
    return space


def _flat_parts(space: Any, value: Any) -> Iterator[np.ndarray]:
    """As `spaces.flatten`, which would put a choice outside its space in another's place."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, own in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _flat_parts(own, value[key])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        for index, size in zip(
            np.ravel(np.asarray(value) - space.start), _sizes(space), strict=True
        ):
            if index not in range(size):
                raise ValueError(f"it has no choice {index}")
            yield np.arange(size) == index
    else:
        yield np.asarray(spaces.flatten(space, value))


def _leaves(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for own in inner for leaf in _leaves(own)]
    return [space]


def _sizes(space: Any) -> list[int]:
    """The number of choices in each component."""

    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, spaces.MultiBinary):
            return np.full(leaf.shape, 2)
        return leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec

    return [int(size) for leaf in _leaves(space) for size in np.ravel(of_leaf(leaf))]


def _bounds(space: Any) -> np.ndarray:
    return np.hstack([[leaf.low.ravel(), leaf.high.ravel()] for leaf in _leaves(space)])


def _joint_space(own: list[Any]) -> ActionSpace:
    leaves = [leaf for space in own for leaf in _leaves(space)]
    if all(isinstance(space, spaces.Discrete) for space in own):
        return Discrete(tuple(int(space.n) for space in own))
    if all(
        isinstance(x, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) for x in leaves
    ):
        sizes = list(map(_sizes, own))
        most = max(map(len, sizes))
        return MultiDiscrete(tuple(max(x[i] for x in sizes if i < len(x)) for i in range(most)))
    require(
        all(isinstance(leaf, spaces.Box) and leaf.is_bounded() for leaf in leaves),
        f"Actions must be all choices, or all bounded Boxes; not {own}.",
    )
    bounds = list(map(_bounds, own))
    widest, widths = max(bounds, key=np.size), tuple(x.shape[1] for x in bounds)
    if all((x == widest[:, : x.shape[1]]).all() for x in bounds):
        return Continuous(widths, *map(tuple, widest.tolist()))
    return Continuous(widths)


def _filled(space: Any, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _filled(own, values) for key, own in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_filled(own, values) for own in space)
    if isinstance(space, spaces.Discrete):
        return int(next(values) + space.start)
    own = np.reshape([next(values) for _ in np.ndindex(space.shape)], space.shape)
    own = own + getattr(space, "start", 0)
    return (own if space.dtype.kind == "f" else np.rint(own)).astype(space.dtype)
