"""One update on pairs, for networks whose margins meet in one loss."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmarl.llm.answering import on_own_devices
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample
from jmarl.llm.step import Step
from jmarl.updates.text import Loss
from jmarl.updates.tokens import Sampling


class Contrast(NamedTuple):
    """How one network reads the pairs. A sample that is in several pairs is read once."""

    network: Network
    samples: list[Sample]
    sides: np.ndarray  # [pair, winner or loser]: indices of samples

    @classmethod
    def of(cls, network: Network, alternating: Sequence[Sample]) -> "Contrast":
        numbers: dict[Sample, int] = {}
        sides = [numbers.setdefault(sample, len(numbers)) for sample in alternating]
        return cls(network, list(numbers), np.reshape(sides, (-1, 2)))


def margins(contrasts: Sequence[Contrast], score: Loss) -> np.ndarray:
    """[pair, network]: the winner's `score` less the loser's."""

    def own(contrast: Contrast) -> np.ndarray:
        return contrast.network.scores(contrast.samples, score)[contrast.sides] @ [1, -1]

    return np.stack(on_own_devices(own, contrasts, [each.network for each in contrasts]), -1)


def descend(
    step: Step, contrasts: Sequence[Contrast], score: Loss, loss_and_slope: Callable[[Any], Any]
) -> float:
    """Update every network, and return the loss. All margins are taken before any update.

    By the chain rule, each network then needs only its own scores, weighted by the loss's slope.
    """
    loss, slopes = map(np.asarray, loss_and_slope(margins(contrasts, score)))

    def update(index: int) -> None:
        network, samples, sides = contrasts[index]
        weight = np.bincount(sides.ravel(), np.outer(slopes[:, index], [1, -1]).ravel())
        network.update(step, samples, score, Sampling(), weight)

    on_own_devices(update, range(len(contrasts)), [each.network for each in contrasts])
    return float(loss)
