"""The accelerator's forms: they lower for a GPU and a TPU, and compute what a CPU's do."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from llm_support import tiny
from numpy.testing import assert_allclose, assert_array_equal
from support import OFFLINE, ONLINE, TINY, Tagged, job_for, write_blank_data

from jmarl.kernels.backend import tracing_for
from jmarl.llm.models.lora import new_adapter
from jmarl.llm.models.sampler import generate
from jmarl.llm.packing import Sample, pack
from jmarl.loops import evaluation
from jmarl.loops.trainer import acting_params, repeat
from jmarl.runs.program import program_for
from jmarl.runs.resolve import make_job
from jmarl.updates import text
from jmarl.updates.tokens import Sampling

KEY = jax.random.key(0)
PLATFORMS = {"gpu": "cuda", "tpu": "tpu"}
REPLAY = TINY | {"warmup_steps": 40, "batch_size": 4, "replay_steps": 200, "updates": 4}


def steps_in(jaxpr, depth=0):
    """Every primitive, with the number of loops of unknown length around it."""
    for step in jaxpr.eqns:
        yield step, depth
        for inner in jaxprs_in_params(step.params):
            yield from steps_in(inner, depth + (step.primitive.name == "while"))


def faults(traced, platform):
    """What would stall an accelerator. The outermost loop may have an unknown length."""
    found = {
        "inner loop of unknown length"
        for step, depth in steps_in(traced.jaxpr.jaxpr)
        if depth and step.primitive.name == "while"
    }
    found |= {
        "host callback"
        for step, _ in steps_in(traced.jaxpr.jaxpr)
        if "callback" in step.primitive.name
    }
    if not found:
        assert "callback" not in traced.lower(lowering_platforms=(PLATFORMS[platform],)).as_text()
    return found


def chunk_of(config):
    program = program_for(make_job(config))
    return program.function("chunk").trace(*program.arguments("chunk"))


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("algo", "torso"),
    [
        *((algo, "gru" if algo in ("qmix", "mappo") else "mlp") for algo in ONLINE + OFFLINE),
        *(("vdn", "mingru"), ("vdn", "starformer")),
    ],
)
def test_every_algorithm_lowers_without_a_stall(algo, torso, platform, tmp_path):
    config = {"algo": {"name": algo, "torso": torso}, "seeds": 4}
    if algo in OFFLINE:
        config["dataset"] = str(tmp_path / "3m.h5")
        write_blank_data(config)
    else:
        config["env"] = {"name": "smax/3m" if algo == "qmix" else "mpe/spread"}
    with tracing_for(platform):
        traced = chunk_of(config)
        assert not faults(traced, platform)
    branches = [
        s for s, depth in steps_in(traced.jaxpr.jaxpr) if depth and s.primitive.name == "cond"
    ]
    assert len(branches) <= 1  # with the loop's own test, two waits of the host


def test_stalls_are_found():
    def nested(count):
        return repeat(lambda i, x: (repeat(lambda _, y: (y + 1, {}), x, 0, i)[0], {}), 0, 0, count)

    assert faults(jax.jit(nested).trace(3), "gpu") == {"inner loop of unknown length"}
    bridged = {"algo": {"name": "ippo"}, "env": {"name": "pettingzoo/mpe2.simple_spread_v4"}}
    with tracing_for("gpu"):
        assert faults(chunk_of(bridged), "gpu") == {"host callback"}


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("qmix", "smax/3m", REPLAY | {"torso": "gru", "rollout_steps": 18}),
        ("matd3", "mpe/spread", REPLAY | {"torso": "mingru", "critic_size": 8, "rollout_steps": 5}),
        ("mappo", "mpe/reference", TINY | {"torso": "gru", "critic_size": 8, "rollout_steps": 6}),
        ("vdn", "toy/memory", REPLAY | {"torso": "starformer", "window": 3, "warmup_steps": 0}),
    ],
)
@pytest.mark.slow(every=4)
def test_both_forms_train_alike(algo, env, settings):
    job = job_for(algo, env, settings | {"layers": 1, "precision": "float32", "lr": 1e-3})
    start, found = jax.jit(job.trainer.init)(KEY), []
    for platform in ("cpu", "gpu"):
        with tracing_for(platform):
            run = jax.jit(
                job.trainer_for(job.settings).run,
                compiler_options={"xla_backend_optimization_level": 0},
            )
            state, sums = run(start, KEY, 0, 3, 10)
        found.append((state.learner, sums))
    assert sums["updates"] > 0
    jax.tree.map(partial(assert_allclose, atol=2e-5, rtol=1e-3), *found)


@pytest.mark.parametrize("stretch", [3, 32])  # three does not divide the four steps of an episode
def test_both_forms_evaluate_alike(stretch, monkeypatch):
    monkeypatch.setattr(evaluation, "STRETCH", stretch)
    env = Tagged()
    trainer = make_job({"algo": {"name": "vdn", **TINY}, "env": {"name": "x"}}, env).trainer
    params, found = acting_params(jax.jit(trainer.init)(KEY).learner), []
    for platform in ("cpu", "gpu"):
        with tracing_for(platform):
            found.append(
                jax.jit(partial(evaluation.evaluate, env, trainer.actor))(params, KEY, 200)
            )
    jax.tree.map(assert_array_equal, *found)


def adapted(adapters, rank=4, **fields):
    """A tiny Qwen3 with adapters that all change it, and differently."""
    module, variables, stored = tiny("qwen3", **fields)
    random = np.random.default_rng(0)
    lora = jax.tree.map(
        lambda x: random.normal(0, 0.1, (len(x), adapters, *x.shape[2:])).astype(np.float32),
        new_adapter(module.config, rank, random),
    )
    return module, variables, {"lora": lora}, stored["tokens"]


def sampling_call(rank=4, **fields):
    module, variables, lora, prompts = adapted(2, rank, **fields)
    mask, noise = (
        np.arange(20) >= np.array([[0], [7]]),
        np.random.default_rng(1).random((2, 3, 12, 2)),
    )
    rest = prompts, mask, noise, np.full((2, 3), 11), np.arange(0, 48, 16), Sampling(1.5, 0.9)
    return jax.jit(partial(generate, module)), (variables | lora, *rest)


def gradient_call(**fields):
    module, variables, lora, tokens = adapted(1, **fields)
    ((rows, _),) = pack([Sample(tuple(x[:5]), tuple(x[5:])) for x in tokens], 256)
    total, weight = (np.float32(0), jax.tree.map(np.zeros_like, lora)), np.linspace(1, -9, 256)
    add = jax.jit(partial(text.add_gradient, module, text.negative_log_likelihood))
    return add, (total, lora, variables, rows, Sampling(0.7), weight, {})


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("call", [sampling_call, gradient_call])
def test_language_models_lower_without_a_stall(call, platform):
    function, arguments = call(precision="bfloat16")
    with tracing_for(platform):
        traced = function.trace(*arguments)
        assert not faults(traced, platform)
    assert "cond" not in {step.primitive.name for step, _ in steps_in(traced.jaxpr.jaxpr)}


@pytest.mark.parametrize("rank", [4, 20])  # either side of the fused form's limit
@pytest.mark.slow(every=2)
def test_both_forms_sample_alike(rank):
    function, arguments = sampling_call(rank)
    expected = function(*arguments)
    with tracing_for("gpu"):
        found = function(*arguments)
    assert_array_equal(found.length, expected.length)
    live = np.arange(12) < expected.length[..., None]
    assert live.sum() > 20
    assert_array_equal(found.tokens[live], expected.tokens[live])
    assert_allclose(found.log_prob[live], expected.log_prob[live], atol=1e-4)


def test_both_forms_give_one_gradient_on_any_device():
    function, arguments = gradient_call()
    expected = function(*arguments)
    with tracing_for("gpu"):
        found = gradient_call(device_bytes=1)[0](*arguments)
    jax.tree.map(partial(assert_allclose, atol=1e-3, rtol=1e-3), found, expected)


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("qmix", "mpe/spread", {"torso": "starformer", "dueling": True, "replay": "prioritised"}),
        ("masac", "mpe/tag", {"torso": "gru"}),
        ("qmix", "smax/3m", {"encoder": "entity", "torso": "mingru"}),
        ("ippo", "jaxmarl/overcooked", {}),
    ],
)
def test_no_product_is_left_to_the_backends_own_precision(algo, env, settings):
    with tracing_for("gpu"):
        trainer = job_for(algo, env, settings | {"precision": "float32"}).trainer
        jaxpr = jax.make_jaxpr(trainer.run)(jax.eval_shape(trainer.init, KEY), KEY, 0, 1, 1)
    found = {
        step.params["precision"]
        for step, _ in steps_in(jaxpr.jaxpr)
        if "precision" in step.params and step.outvars[0].aval.dtype == jnp.float32
    }
    assert found == {(jax.lax.Precision.HIGHEST,) * 2}
