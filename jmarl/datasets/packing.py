"""Episodes packed into sequences of equal length, so that a batch holds almost no padding.

Each step lies in exactly one sequence, so sampling sequences uniformly weighs all steps alike.
"""

import bisect
from typing import NamedTuple

import numpy as np

from jmarl.datasets.episodes import Dataset, runs_of


class Sequences(NamedTuple):
    """Arrays are [sequence, row]. A piece of L steps takes L + 1 rows."""

    rows: np.ndarray  # indices into the dataset's rows; padding repeats row 0
    first: np.ndarray  # bool; the row starts a piece, or is padding
    valid: np.ndarray  # bool; a step leaves the row
    pieces: int


def pack(dataset: Dataset, episodes: np.ndarray, longest: int) -> Sequences:
    """Sequences of `longest` steps, in a fixed random order. Longer episodes are cut up."""
    finals = dataset.finals[episodes]
    # A truncated episode's last step is of use only if what followed it was recorded.
    blind = dataset.rows.truncated[finals - 1] & ~dataset.rows.known[finals]
    lengths = dataset.lengths[episodes] - blind
    counts = -(-lengths // longest)
    offsets = runs_of(np.zeros_like(counts), counts) * longest
    starts = np.repeat(dataset.starts[episodes], counts) + offsets
    sizes = np.minimum(np.repeat(lengths, counts) - offsets, longest) + 1

    random = np.random.default_rng(0)
    places, sequences = _best_fit(sizes, longest + 1, random)
    rows = np.zeros(sequences * (longest + 1), np.int64)
    first, valid, used = np.ones(len(rows), bool), np.zeros(len(rows), bool), runs_of(places, sizes)
    rows[used], first[used], valid[used] = runs_of(starts, sizes), False, True
    first[places], valid[places + sizes - 1] = True, False
    order = random.permutation(sequences)
    return Sequences._make(
        [*(x.reshape(sequences, longest + 1)[order] for x in (rows, first, valid)), len(sizes)]
    )


def _best_fit(sizes: np.ndarray, room: int, random: np.random.Generator) -> tuple[np.ndarray, int]:
    """Each piece's first row, counted through all sequences, and the number of sequences.

    A sequence takes the largest waiting piece that fits, again and again.
    """
    waiting: dict[int, list[int]] = {}
    order = random.permutation(len(sizes))
    for piece, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        waiting.setdefault(size, []).append(piece)
    choices, places, sequences = sorted(waiting), np.zeros(len(sizes), np.int64), 0
    while choices:
        used = 0
        while fitting := bisect.bisect_right(choices, room - used):
            size = choices[fitting - 1]
            places[waiting[size].pop()] = sequences * room + used
            used += size
            if not waiting[size]:
                del choices[fitting - 1]
        sequences += 1
    return places, sequences
