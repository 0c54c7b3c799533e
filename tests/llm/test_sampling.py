"""The sampler, the token distribution, and reading packed samples back."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from llm_support import game_job, logits_of, team_of, tiny

from jmarl.llm import answering
from jmarl.llm.models.sampler import generate
from jmarl.llm.packing import Sample, bucket, pack
from jmarl.updates import text, tokens
from jmarl.updates.tokens import Sampling, draw_tokens, shaped_logits, token_log_probs

run = jax.jit(generate, static_argnums=(0, 8))


@pytest.fixture(scope="module")
def sampled():
    """Two prompts of 20 and 13 tokens, with three completions each."""
    module, variables, stored = tiny("qwen3")
    mask = np.arange(20) >= np.array([[0], [7]])
    noise, limit = np.random.default_rng(0).random((2, 3, 10, 2)), np.array([[10, 10, 4], [10] * 3])
    rest = noise, limit, np.arange(0, 48, 8), Sampling(1.5, 0.95, 30)
    done = jax.device_get(run(module, variables, stored["tokens"], mask, *rest, True))
    return module, variables, stored["tokens"], mask, rest, done


def assert_same(found, expected):
    np.testing.assert_array_equal(found.length, expected.length)
    live = np.arange(10) < expected.length[..., None]
    np.testing.assert_array_equal(found.tokens[live], expected.tokens[live])
    np.testing.assert_allclose(found.log_prob[live], expected.log_prob[live], atol=1e-4)


def test_cached_and_uncached_decoding_agree(sampled):
    module, variables, prompts, mask, rest, done = sampled
    assert_same(run(module, variables, prompts, mask, *rest, False), done)


def test_padding_and_neighbours_change_nothing(sampled):
    module, variables, prompts, mask, (noise, limit, *rest), done = sampled
    alone = prompts[1:, 7:], mask[1:, 7:], noise[1:, 2:], limit[1:, 2:]
    assert_same(
        run(module, variables, *alone, *rest, True), jax.tree.map(lambda x: x[1:, 2:], done)
    )


def test_a_completion_ends_with_its_first_stop_token_or_at_its_limit(sampled):
    (_, limit, stops, _), done = sampled[-2:]
    ends = np.isin(done.tokens, stops) | (np.arange(1, 11) >= limit[..., None])
    np.testing.assert_array_equal(done.length, ends.argmax(-1) + 1)
    assert (done.length < limit).any() and (done.length > 2).any()


def test_training_reads_the_log_probabilities_that_were_sampled(sampled):
    module, variables, prompts, mask, rest, done = sampled
    lengths, pairs = done.length, list(np.ndindex(2, 3))
    samples = [
        Sample(tuple(prompts[p][mask[p]]), tuple(done.tokens[p, g, : lengths[p, g]]))
        for p, g in pairs
    ]
    ((rows, members),) = pack(samples, 128)
    assert (rows.segment >= 0).sum() == mask.sum() + lengths.sum()  # each prompt stands once
    reading = jax.jit(partial(text.read, module))(variables, rows, rest[-1])
    expected = [done.log_prob[pairs[i]][: lengths[pairs[i]]].sum() for i in members]
    np.testing.assert_allclose(reading.log_prob[:6], expected, atol=1e-3)


@pytest.mark.parametrize("remat", ["cheap", "all", "nothing"])
@pytest.mark.slow(every=3)
def test_accumulated_gradients_are_those_of_plain_sequences(remat):
    module, variables, stored = tiny("llama3", remat=remat)
    sequences = np.concatenate(
        [np.tile(stored["tokens"][0, :5], (4, 1)), stored["greedy"].reshape(4, 6)], 1
    )
    weight, samples = (
        np.array([1.0, -2, 0.5, 3]),
        [Sample(tuple(x[:5]), tuple(x[5:])) for x in sequences],
    )

    def plain(variables):
        log_prob = jax.nn.log_softmax(logits_of(module, variables, sequences)[:, 4:-1] / 0.7)
        return -weight @ jnp.take_along_axis(log_prob, sequences[:, 5:, None], -1).sum((1, 2))

    add = jax.jit(partial(text.add_gradient, module, text.negative_log_likelihood))
    total, batches = (
        (np.float32(0), jax.tree.map(np.zeros_like, variables)),
        list(pack(samples, 20)),
    )
    for rows, members in batches:
        own = np.pad(weight[members], (0, 20 - len(members)))
        total, _ = add(total, variables, {}, rows, Sampling(0.7), own, {})
    assert len(batches) == 2
    expected = jax.jit(jax.value_and_grad(plain))(variables)
    jax.tree.map(partial(np.testing.assert_allclose, atol=2e-3, rtol=1e-3), total, expected)


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_every_sample_whole_and_apart(seed):
    rng = np.random.default_rng(seed)
    prompts = [tuple(rng.integers(99, size=rng.integers(1, 400))) for _ in range(6)]
    samples = [
        Sample(
            prompts[rng.integers(6)],
            tuple(rng.integers(99, size=rng.integers(0, 200) // (seed + 1))),
        )
        for _ in range(50)
    ]
    batches = list(pack(samples, int(rng.choice([16, 512, 4096]))))
    assert sorted(i for batch in batches for i in batch.members) == list(range(50))
    assert len({batch.rows.tokens.shape for batch in batches}) == 1
    for rows, members in batches:
        ids, positions, segment, parent = (x.ravel() for x in rows[:4])
        for slot, index in enumerate(members):
            prompt, completion, *_ = samples[index]
            end = rows.ends[slot, 1]
            (seen,) = np.nonzero((segment == segment[end]) | (segment == parent[end]))
            assert tuple(ids[seen]) == prompt + completion
            assert positions[seen].tolist() == list(range(len(seen)))
            assert tuple(rows.target[rows.owner == slot]) == completion
            assert rows.source[rows.owner == slot].tolist() == seen[len(prompt) - 1 : -1].tolist()


def test_buckets_waste_at_most_a_third():
    assert [bucket(n) for n in (1, 2, 3, 5, 7, 9, 13, 513)] == [1, 2, 3, 6, 8, 12, 16, 768]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (Sampling(top_k=2), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(top_p=0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(top_p=0.75, top_k=3), [0, 4 / 7, 0, 3 / 7]),  # 7/9 of the top three
        (Sampling(top_p=0.01), [0, 1, 0, 0]),
        (Sampling(0.0), [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_shaped_distribution(sampling, expected):
    places, logits = np.array([3, 255, 256, 599]), np.full(600, -np.inf, np.float32)
    logits[places] = np.log([0.1, 0.4, 0.2, 0.3])
    noise = np.random.default_rng(0).random((4000, 2), np.float32)
    noise[:2] = [[0, 0], [1 - 2**-24] * 2]
    token, log_prob = jax.jit(draw_tokens)(np.tile(logits, (4000, 1)), noise, sampling)
    chosen = np.asarray(token)[:, None] == places
    np.testing.assert_allclose(chosen.mean(0), expected, atol=0.025)
    np.testing.assert_allclose(np.exp(log_prob), chosen @ expected, rtol=1e-5)


def test_top_p_keeps_what_a_sort_would():
    logits = np.random.default_rng(0).normal(0, 3, (20, 1000)).astype(np.float32)
    probability = np.asarray(jax.nn.softmax(logits), float)
    likelier = (probability[:, None] * (probability[:, None] > probability[..., None])).sum(-1)
    np.testing.assert_array_equal(
        shaped_logits(logits, Sampling(top_p=0.9)) > -np.inf, likelier < 0.9
    )


def test_log_probabilities_never_hold_every_token_s_logits():
    count, vocabulary = 32 * tokens.CHUNK, 4096

    def total(features, table):
        ids = jnp.zeros(count, int)
        return token_log_probs(features, table, ids, ids == 0, Sampling()).sum()

    shapes = (jax.ShapeDtypeStruct((n, 8), np.float32) for n in (count, vocabulary))
    memory = jax.jit(jax.grad(total, (0, 1))).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * count * vocabulary / 4


def test_agents_on_one_base_share_a_batch_and_new_lengths_reuse_it(monkeypatch):
    agents, calls = team_of(game_job("magrpo", lora_rank=2, max_new_tokens=3)).agents, []
    agents[1].hold(jax.tree.map(lambda x: x + 0.5, agents[1].learner))
    compiled = answering._generate
    monkeypatch.setattr(answering, "_generate", lambda *x: calls.append(x[4].shape) or compiled(*x))
    prompts = [["red", "blue box door", "red red"], ["gate"] * 3]
    together = answering.answer(agents, prompts, 11, np.random.default_rng(0))
    answering.answer(agents, [["red " * 9] * 3] * 2, 12, np.random.default_rng(0))
    assert calls == [(8, 6, 3, 2), (4, 6, 3, 2)] * 2
    for agent, answers in zip(agents, together, strict=True):
        samples = [sample for own in answers for sample in own]
        assert len(samples) == 33 and len({sample.completion for sample in samples}) > 20
        again = np.concatenate(agent.token_log_probs(samples, Sampling()))
        np.testing.assert_allclose(again, np.concatenate([x.log_prob for x in samples]), atol=1e-4)
