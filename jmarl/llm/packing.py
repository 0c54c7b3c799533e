"""Samples of any lengths, as microbatches of one shape."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmarl.llm.models.tokenizer import Tokens
from jmarl.updates.text import Rows

ROW_TOKENS = 512  # attention costs the square of a row, so a larger microbatch gets more rows
OPEN_ROWS = 8  # searched for room


class Sample(NamedTuple):
    prompt: Tokens
    completion: Tokens
    text: str = ""  # of the completion
    log_prob: Any = None  # [token], when it was sampled


class Microbatch(NamedTuple):
    rows: Rows
    members: list[int]  # the indices of its samples


@dataclasses.dataclass
class _Row:
    used: int = 0
    groups: dict[Tokens, list[int]] = dataclasses.field(default_factory=dict)  # by prompt


def bucket(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, …, so that few shapes are ever compiled."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def by_prompt(samples: Sequence[Sample]) -> dict[Tokens, list[int]]:
    groups: dict[Tokens, list[int]] = {}
    for index, sample in enumerate(samples):
        groups.setdefault(sample.prompt, []).append(index)
    return groups


def pack(samples: Sequence[Sample], tokens: int) -> Iterator[Microbatch]:
    """Microbatches of about `tokens` tokens, or of more where a sample needs that."""
    groups, length = by_prompt(samples), min(tokens, ROW_TOKENS)
    # An empty completion counts too, so that a row never has more samples than tokens.
    sizes = [max(1, len(sample.completion)) for sample in samples]
    for prompt, members in groups.items():
        own = [sizes[index] for index in members]
        # With room for completions as long as itself, a prompt is never most of the work.
        needed = len(prompt) + min(sum(own), len(prompt) + max(own))
        length = length if needed <= length else bucket(needed)

    rows: list[_Row] = []
    for prompt, members in groups.items():
        for index in sorted(members, key=lambda index: -sizes[index]):
            rooms = sorted(rows[-OPEN_ROWS:], key=lambda row: prompt not in row.groups)
            for row in (*rooms, fresh := _Row()):
                used = row.used + sizes[index] + len(prompt) * (prompt not in row.groups)
                if used <= length:
                    row.used = used
                    row.groups.setdefault(prompt, []).append(index)
                    break
            rows += [fresh] * bool(fresh.used)
    if rows and length >= ROW_TOKENS:  # Shorter ones cost less than compiling another shape does.
        length = bucket(max(ROW_TOKENS // 2, *(row.used for row in rows)))
    count = max(1, min(tokens // length, bucket(len(rows))))
    for start in range(0, len(rows), count):
        yield _laid_out(samples, rows[start : start + count], (count, length))


def _laid_out(samples: Sequence[Sample], rows: list[_Row], shape: tuple[int, int]) -> Microbatch:
    places = shape[0] * shape[1]
    tokens, positions, target, source = np.zeros((4, places), np.int32)
    segment, parent, owner = np.full((3, places), -1, np.int32)
    ends, members, targets = np.zeros((places, 2), np.int32), list[int](), 0

    def write(start: int, ids: Tokens, position: int, prompt_start: int) -> int:
        span = slice(start, start + len(ids))
        tokens[span], positions[span] = ids, position + np.arange(len(ids))
        segment[span], parent[span] = start, prompt_start
        return span.stop

    for number, row in enumerate(rows):
        at = number * shape[1]
        for prompt, group in row.groups.items():
            first = at
            at = prompt_stop = write(at, prompt, 0, first)
            for index in group:
                completion, start = samples[index].completion, at
                at = write(at, completion, len(prompt), first)
                chain = [prompt_stop - 1, *range(start, at)]
                span = slice(targets, targets := targets + len(completion))
                target[span], source[span], owner[span] = completion, chain[:-1], len(members)
                ends[len(members)] = chain[0], chain[-1]
                members.append(index)
    arrays: Any = [x.reshape(shape) for x in (tokens, positions, segment, parent)]
    return Microbatch(Rows(*arrays, target, source, owner, ends), members)  # type: ignore[arg-type, call-arg]
