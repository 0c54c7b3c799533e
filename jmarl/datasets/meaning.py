"""What other libraries' files leave unsaid: whose reward they hold, and what float actions are.

Both are decided once, over a whole dataset.
"""

from typing import Any, Literal

import numpy as np

from jmarl.datasets.checks import Origin, checked_rows
from jmarl.datasets.episodes import Dataset, Rows, spool
from jmarl.errors import UsageError, require

Rewards = Literal["shared", "individual"]
Actions = Literal["discrete", "continuous"]
REMEDY = "Say which with {0}={1} or {0}={2}, as in `jmarl dataset PATH {0}={1} out=new.h5`."


def with_rewards(dataset: Dataset, kind: Rewards | None, where: object) -> Dataset:
    """A team's reward that every agent repeats counts once; agents' own rewards add up."""
    reward = dataset.rows.reward
    if reward.shape[1] == 1 or kind == "individual":
        return dataset
    paid = reward != 0  # the dead often get nothing
    team = np.take_along_axis(reward, paid.argmax(1)[:, None], 1)
    unequal, rewarded = (reward != team).any(1), paid.any(1)
    if kind is None and unequal.any():
        if 2 * unequal.sum() > rewarded.sum():
            return dataset
        raise UsageError(
            f"{where}: all agents get the same reward in {(rewarded & ~unequal).sum():,} steps, "
            f"and not in {unequal.sum():,}. It may be the team's, or each agent's own. "
            + REMEDY.format("rewards", "shared", "individual"),
        )
    team[unequal] = np.nanmedian(np.where(paid, reward, np.nan)[unequal], 1, keepdims=True)
    return Dataset(dataset.rows._replace(reward=team), dataset.info)


def with_actions(dataset: Dataset, kind: Actions | None, where: object) -> Dataset:
    """Floats are continuous actions, unless all are one-hot, or whole numbers."""
    if dataset.action_kind != "continuous":
        require(kind != "continuous", f"{where} has discrete actions, with masks.")
        return dataset
    if kind == "continuous":
        return dataset
    one_hot = dataset.rows.action.shape[-1] > 1
    for block in dataset.blocks():
        played = np.delete(block.rows.action, block.finals, 0)
        if (played != np.floor(played)).any():
            require(kind is None, f"{where} has actions that are no whole numbers.")
            return dataset
        one_hot = one_hot and bool((played >= 0).all() and (played.sum(-1) == 1).all())
    require(
        one_hot or kind,
        f"{where}: every action is a whole number, and `legal` is missing or lists no choices. "
        + REMEDY.format("actions", "discrete", "continuous"),
    )
    origin, width = Origin(where, {"legal": "the mask"}), int(dataset.rows.action.max()) + 1

    def discrete(rows: Rows) -> Rows:
        raw: dict[str, Any] = {"obs": rows.obs, "state": rows.state, "reward": rows.reward}
        raw["action"] = rows.action.argmax(-1) if one_hot else rows.action.astype(np.int32)
        raw["legal"] = rows.legal if one_hot else np.ones((*rows.alive.shape, width), bool)
        return checked_rows(origin, raw, (rows.terminated, rows.truncated, rows.known), None, 0)

    return Dataset(spool((where, discrete(block.rows)) for block in dataset.blocks()), dataset.info)
