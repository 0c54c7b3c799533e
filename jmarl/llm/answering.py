"""From prompts to completions, in batches of a few compiled shapes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmarl.llm.models.sampler import generate
from jmarl.llm.models.tokenizer import Tokens
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample, bucket
from jmarl.llm.placement import COMPILER_OPTIONS
from jmarl.settings.language import LanguageSettings
from jmarl.updates.tokens import Sampling

Answers = list[list[Sample]]  # [prompt][sample]
MOST_IN_ROW = 8  # completions; each attends over the slots of all
PROMPT_TOKENS = 256  # longer prompts make smaller batches
SHORTEST_BUCKET = 16

_generate = jax.jit(generate, static_argnums=0, compiler_options=COMPILER_OPTIONS)
_side_by_side = jax.jit(lambda adapters: jax.tree.map(lambda *x: jnp.hstack(x), *adapters))


def sampling_of(cfg: LanguageSettings) -> Sampling:
    return Sampling(cfg.temperature, None if cfg.top_p == 1 else cfg.top_p, cfg.top_k)


def answer(
    networks: Sequence[Network],
    prompts: Sequence[Sequence[str]],
    count: int = 1,
    rng: np.random.Generator | None = None,
    max_new_tokens: int | None = None,
) -> list[Answers]:
    """`count` completions of each network's prompts. Without `rng`, the likeliest tokens.

    Noise is drawn for each completion beforehand, so batches and devices do not change it.
    """
    cfg = networks[0].cfg
    limit, sampling = (
        max_new_tokens or cfg.max_new_tokens,
        sampling_of(cfg) if rng else Sampling(0.0),
    )
    tokens = [net.prompts(own, limit) for net, own in zip(networks, prompts, strict=True)]
    shape = len(networks), len(prompts[0]), count, limit, 2
    noise = rng.random(shape, np.float32) if rng else np.broadcast_to(np.float32(0), shape)
    sharing: dict[Any, list[int]] = {}
    for index, network in enumerate(networks):
        sharing.setdefault((network.base, network.role.owns), []).append(index)

    def run(members: list[int]) -> dict[int, Answers]:
        own = [networks[i] for i in members], [tokens[i] for i in members], noise[members]
        return dict(zip(members, _answer_together(*own, sampling), strict=True))

    groups = list(sharing.values())
    found = on_own_devices(run, groups, [networks[members[0]] for members in groups])
    return [each[index] for index in range(len(networks)) for each in found if index in each]


def on_own_devices[T](
    work: Callable[[Any], T], arguments: Sequence[Any], networks: Sequence[Network]
) -> list[T]:
    """`work` on each argument: all at once if no two of their `networks` share a device."""
    numbers = [number for network in networks for number in network.placement.numbers]
    if len(networks) == 1 or len(set(numbers)) < len(numbers):
        return [work(argument) for argument in arguments]
    with ThreadPoolExecutor(len(networks)) as pool:
        return list(pool.map(work, arguments))


def _answer_together(
    networks: list[Network], prompts: list[list[Tokens]], noise: np.ndarray, sampling: Sampling
) -> list[Answers]:
    """For networks that differ only in their adapters."""
    first, (_, _, count, limit, _) = networks[0], noise.shape
    variables = {name: value for name, value in first.variables.items() if name != "value"}
    if "lora" in variables and len(networks) > 1:
        variables["lora"] = _side_by_side([network.variables["lora"] for network in networks])
    group = -(-count // -(-count // MOST_IN_ROW))
    lengths = np.max([[len(prompt) for prompt in own] for own in prompts], 0)
    rows = [(i, at) for i in np.argsort(-lengths, stable=True) for at in range(0, count, group)]
    most = first.cfg.batch_limit // len(networks)
    stops = np.array(first.tokenizer.stops, np.int32)

    answers: list[Answers] = [[[] for _ in own] for own in prompts]
    for batch, width in batches(rows, lengths, most, group):
        shape = len(networks), bucket(len(batch))
        ids, mask = np.zeros((*shape, width), np.int32), np.zeros((*shape, width), bool)
        uniform = np.zeros((*shape, group, bucket(limit), 2), np.float32)
        limits = np.zeros((*shape, group), np.int32)
        for row, (index, at) in enumerate(batch):
            own = noise[:, index, at : at + group]
            uniform[:, row, : own.shape[1], :limit], limits[:, row, : own.shape[1]] = own, limit
            for net, prompt in enumerate(each[index] for each in prompts):
                ids[net, row, -len(prompt) :], mask[net, row, -len(prompt) :] = prompt, True
        flat = (x.reshape(-1, *x.shape[2:]) for x in (ids, mask, uniform, limits))
        done = jax.device_get(_generate(first.model.module, variables, *flat, stops, sampling))
        tokens, log_prob, length = (x.reshape(*shape, *x.shape[1:]) for x in done)
        for net, row, sample in zip(*limits.nonzero(), strict=True):
            index, kept = batch[row][0], (net, row, sample, slice(length[net, row, sample]))
            completion = tuple(tokens[kept].tolist())
            text = first.tokenizer.decode(completion)
            answers[net][index].append(
                Sample(prompts[net][index], completion, text, log_prob[kept])
            )
    return answers


def batches(
    rows: list[Any], lengths: Any, most: int, group: int
) -> Iterator[tuple[list[Any], int]]:
    """The rows, longest prompt first, in batches of up to `most` completions, and their widths."""
    start = 0
    while start < len(rows):
        width = bucket(max(int(lengths[rows[start][0]]), SHORTEST_BUCKET))
        size = max(1, min(most // group, most * PROMPT_TOKENS // width))
        size = 1 << (size.bit_length() - 1)  # a whole bucket
        yield rows[start : start + size], width
        start += size
