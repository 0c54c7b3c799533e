"""Pairs of joint responses: made from rewards or read from a file, and replayed.

They are plain JSON values, so that a checkpoint holds them as they are.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from jmarl.llm.tasks.tables import Row, read_rows
from jmarl.settings.preferences import OnlinePairSettings, PairSettings


class Response(TypedDict):
    texts: list[str]  # one for each agent
    tokens: list[list[int]] | None  # as sampled, if by the agents' own tokenizers
    reward: NotRequired[float]


class Pair(TypedDict):
    prompts: list[str]
    winner: Response
    loser: Response
    reference: NotRequired[list[float]]  # each agent's margin under its reference


def chosen_meetings(
    first: np.ndarray, second: np.ndarray, cfg: PairSettings, rng: np.random.Generator
) -> np.ndarray:
    """Which to keep of the meetings with these rewards [meeting]. `second` is the comparator's."""
    untied = rng.permutation(np.flatnonzero(first != second))
    gap = np.abs(first - second)[untied]
    keys: dict[str, Any] = {"reward_gap": [-gap], "comparator_reward": [-gap, -second[untied]]}
    if cfg.pair_selection in keys:
        untied = untied[np.lexsort(keys[cfg.pair_selection])]
    return untied if cfg.pair_selection == "all" else untied[: cfg.pairs]


def ranked(prompts: Sequence[str], one: Response, other: Response) -> Pair:
    loser, winner = sorted((one, other), key=lambda response: response["reward"])
    return {"prompts": list(prompts), "winner": winner, "loser": loser}


def read_pairs(path: str, agents: int) -> list[Pair]:
    """Rows of `prompts`, `chosen` and `rejected`, each a list with a text for every agent."""

    def texts(row: Row, name: str) -> list[str]:
        found = row.nested(name, list)
        whole = len(found) == agents and all(isinstance(text, str) for text in found)
        row.require(whole, f"{name} must hold a text for each of the {agents} agents")
        return found

    pairs: list[Pair] = []
    for row in read_rows(path):
        prompts, chosen, rejected = (texts(row, x) for x in ("prompts", "chosen", "rejected"))
        row.require(all(prompts), "a prompt is empty")
        row.require(chosen != rejected, "chosen and rejected are the same")
        winner, loser = (Response(texts=own, tokens=None) for own in (chosen, rejected))
        pairs.append({"prompts": prompts, "winner": winner, "loser": loser})
    return pairs


def kept_rounds(rounds: list[list[Pair]], cfg: OnlinePairSettings) -> list[list[Pair]]:
    return rounds[-{"current": 1, "nearest_k": cfg.replay_rounds}.get(cfg.replay, 0) :]


def replayed(
    rounds: list[list[Pair]], cfg: OnlinePairSettings, rng: np.random.Generator
) -> list[Pair]:
    """As many pairs as the newest round has: a round is drawn for each, and then a pair of it."""
    if not rounds[-1]:
        return []
    decay = cfg.replay_decay if cfg.replay == "lambda_decay" else 1.0
    weights = decay ** np.arange(len(rounds))[::-1] * [bool(pairs) for pairs in rounds]
    counts = rng.multinomial(len(rounds[-1]), weights / weights.sum())
    return [
        pairs[index]
        for pairs, count in zip(rounds, counts, strict=True)
        for index in np.resize(rng.permutation(len(pairs)), count)  # repeats only when it must
    ]
