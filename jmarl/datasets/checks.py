"""Arrays from outside: harmless differences are evened out, and anything else is refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from jmarl.datasets.episodes import Rows
from jmarl.errors import UsageError


@dataclass(frozen=True)
class Origin:
    """Where arrays come from, and what that place calls each field of `Rows`."""

    where: object
    names: Mapping[str, str]

    def refuse(self, field: str, problem: str) -> NoReturn:
        raise UsageError(f"{self.where}: `{self.names.get(field, field)}` {problem}.")

    def shaped(self, field: str, x: Any, **axes: int | None) -> np.ndarray:
        """`x` with the named axes, of the given sizes. Trailing axes of size 1 come and go."""
        x = np.asarray(x)
        if x.dtype.kind not in "biuf" and x.dtype.name != "bfloat16":
            self.refuse(field, f"must hold numbers, not {x.dtype}")
        shape = x.shape + (1,) * (len(axes) - x.ndim)
        sizes = zip(axes.values(), shape, strict=False)
        if any(size not in (None, found) for size, found in sizes) or any(
            found != 1 for found in shape[len(axes) :]
        ):
            wanted = ", ".join(k if v is None else f"{k}={v}" for k, v in axes.items())
            self.refuse(field, f"must have the axes [{wanted}], not the shape {list(x.shape)}")
        return x.reshape(shape[: len(axes)])

    def flags(self, field: str, x: np.ndarray) -> np.ndarray:
        if x.dtype != bool and (odd := (x != 0) & (x != 1)).any():
            self.refuse(field, f"must hold only 0 and 1, or false and true, not {x[odd][0]}")
        return x.astype(bool)


def checked_rows(
    origin: Origin,
    raw: Mapping[str, Any],
    ends: tuple[np.ndarray, np.ndarray, np.ndarray],
    components: list[int] | None,
    earlier: int,
) -> Rows:
    """`Rows` from arrays [row, ...] and the bool `ends`: terminated, truncated and known.

    `raw` has obs, action and reward, and may have state, legal and alive. Messages count the
    `earlier` episodes too.
    """
    terminated, truncated, known = ends
    final = np.roll(terminated | truncated, 1)
    final[0] = False

    def refuse_any(field: str, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            row = int(wrong.reshape(len(wrong), -1).any(1).argmax())
            before = np.flatnonzero(final[:row])
            step = row - before[-1] - 1 if len(before) else row
            origin.refuse(field, f"{problem}, in episode {earlier + len(before)} at step {step}")

    def numbers(field: str, x: Any, **axes: int | None) -> np.ndarray:
        with np.errstate(over="ignore"):
            x = origin.shaped(field, x, row=len(known), **axes).astype(np.float32)
        x[~known] = 0
        if field == "obs":  # OG-MARL pads a smaller agent's features with −inf
            x[:, np.isneginf(x[known]).all(0)] = 0
        refuse_any(field, ~np.isfinite(x), "must be finite, and is not")
        return x

    def flags(field: str, **axes: int | None) -> np.ndarray:
        x = origin.flags(field, origin.shaped(field, raw[field], row=len(known), **axes))
        x[~known] = True
        return x

    obs = numbers("obs", raw["obs"], agent=None, feature=None)
    agents = obs.shape[1]
    if not obs.size:
        origin.refuse("obs", f"must have agents and features, not {list(obs.shape[1:])}")
    state = numbers("state", raw.get("state", obs[:, 0, :0]), feature=None)
    reward = numbers("reward", raw["reward"], agent=None)
    if reward.shape[1] not in (1, agents):
        origin.refuse("reward", f"must have 1 or {agents} values a step, not {reward.shape[1]}")
    reward[final] = 0

    action = numbers("action", raw["action"], agent=agents, value=None)
    legal = flags("legal", agent=agents, action=None) if "legal" in raw else None
    whole = np.asarray(raw["action"]).dtype.kind in "biu"
    one_hot = not whole or action.shape[-1] > 1
    # Continuous, unless the whole dataset says otherwise; see `meaning.with_actions`.
    if legal is None or (one_hot and not components and legal.shape[-1] == action.shape[-1]):
        legal = np.ones(action.shape, bool) if legal is None else legal
        alive = np.ones(obs.shape[:2], bool)
    else:
        sizes = np.array(components or [legal.shape[-1]])
        if (action.shape[-1], legal.shape[-1]) != (len(sizes), sizes.sum()):
            origin.refuse(
                "action",
                f"has {action.shape[-1]} value(s) per agent and the mask {legal.shape[-1]} "
                f"choices; expected {len(sizes)} and {sizes.sum()}",
            )
        played = ~final[:, None, None]
        outside = (action != np.floor(action)) | (action < 0) | (action >= sizes)
        refuse_any("action", outside & played, f"must be a whole number below {sizes.max()}")
        action = np.where(outside, 0, action).astype(np.int32)
        allowed = np.take_along_axis(legal, action + np.cumsum(sizes) - sizes, -1)
        problem = f"is an action that `{origin.names['legal']}` marks as illegal"
        refuse_any("action", ~allowed & played, problem)
        action = action if components else action[..., 0]
        alive = legal.sum(-1) > len(sizes)  # the formats mark the dead by leaving them no choice
    alive = flags("alive", agent=agents) if "alive" in raw else alive
    return Rows(obs, state, legal, alive, action, reward, terminated, truncated, known)
