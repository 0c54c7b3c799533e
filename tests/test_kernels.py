"""Every form of a kernel against plain arithmetic."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jmarl.kernels import products
from jmarl.kernels.backend import tracing_for
from jmarl.kernels.products import matmul
from jmarl.kernels.scans import linear_recurrence, packed_scan, unrolled_scan
from jmarl.settings import NetworkSettings
from jmarl.settings.language import LanguageSettings


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("steps", "reverse"), [(1, False), (2, True), (8, False), (13, True)])
def test_linear_recurrence_and_both_of_its_derivatives(steps, reverse, platform):
    decay, drive, tangent = np.float32(np.random.default_rng(steps).normal(size=(3, steps, 4)))

    def plain(decay, drive):
        return jax.lax.scan(
            lambda h, x: (x[0] * h + x[1],) * 2, jnp.zeros(4), (decay, drive), reverse=reverse
        )[1]

    def derivatives(f):
        return jax.jvp(f, (decay, drive), (tangent, -tangent)), jax.vjp(f, decay, drive)[1](tangent)

    with tracing_for(platform):
        found = jax.jit(lambda: derivatives(partial(linear_recurrence, reverse=reverse)))()
    jax.tree.map(partial(assert_allclose, atol=1e-4, rtol=1e-5), found, derivatives(plain))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [1, 5, 32, 37])  # one stretch, several, and a remainder
def test_an_unrolled_scan_is_a_scan(steps, reverse):
    xs = np.random.default_rng(steps).integers(9, size=(2, 3, steps, 4))  # [input, seed, time, 4]

    def step(total, x):
        total = (3 * total + x[0]) % 101
        return total, {"sum": total + x[1], "none": None}

    def over_seeds(scan):
        return jax.jit(jax.vmap(lambda *x: scan(step, x[0][0], x, reverse=reverse)))(*xs)

    with tracing_for("gpu"):
        jax.tree.map(assert_array_equal, over_seeds(unrolled_scan), over_seeds(jax.lax.scan))


def test_a_packed_scan_keeps_every_bit():
    xs = {
        "float": np.float32([[np.nan, -0.0], [1e-3, np.inf], [1, 2]]),
        "int": np.int32([2**31 - 1, -(2**31), 2**24 + 1]),
        "bool": np.array([[[True]], [[False]], [[True]]]),
        "others": (np.uint16([1, 2, 3]), np.zeros((3, 0), np.float32), None),
    }
    with tracing_for("gpu"):
        count, found = packed_scan(lambda n, x: (n + 1, x), 0, xs)
    assert count == 3
    for got, expected in zip(jax.tree.leaves(found), jax.tree.leaves(xs), strict=True):
        assert got.shape == expected.shape and np.asarray(got).tobytes() == expected.tobytes()


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize(("precision", "bits"), [("float32", 23), ("tf32", 10), ("bfloat16", 7)])
def test_a_precision_keeps_exactly_its_bits_of_inputs_and_of_cotangents(precision, bits, platform):
    x = np.float32([[1 + 2.0**-n] for n in range(1, 24) if n != bits + 1])
    expected = np.where(x - 1 >= 2.0**-bits, x, 1)
    with tracing_for(platform):
        y, back = jax.vjp(lambda x: matmul(x, np.ones((1, 1), np.float32), precision), x)
        assert_array_equal(y, expected)
        assert_array_equal(back(x)[0], expected)


@pytest.mark.parametrize(("precision", "asked"), [("float32", "HIGHEST"), ("tf32", "HIGH")])
def test_a_gpu_is_told_the_precision(precision, asked):
    with tracing_for("gpu"):
        traced = jax.jit(partial(matmul, precision=precision)).trace(*np.ones((2, 3, 3), "f"))
    assert f"precision = [{asked}, {asked}]" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(("rows", "outputs"), [(1536, 5), (1536, 32), (1031, 32)])  # 1031 is prime
def test_tall_products_have_the_plain_derivatives(rows, outputs):
    random = np.random.default_rng(0)
    x, kernel, grad = (
        np.float32(random.normal(size=s)) for s in ((rows, 20), (20, outputs), (rows, outputs))
    )
    own = partial(matmul, precision="float32")
    d_x, d_kernel = jax.jit(lambda: jax.vjp(own, x, kernel)[1](grad))()
    assert_allclose(d_x, grad @ kernel.T, atol=1e-4)
    assert_allclose(d_kernel, x.T @ grad, atol=1e-3)
    assert_allclose(jax.jvp(own, (x, kernel), (x, kernel))[1], 2 * x @ kernel, atol=1e-4)


@pytest.mark.parametrize(
    ("platform", "hardware", "networks", "language"),
    [
        ("cpu", "avx2", "float32", "float32"),
        ("cpu", "avx512_bf16", "float32", "bfloat16"),
        ("gpu", "7.5", "float32", "float32"),
        ("gpu", "9.0", "tf32", "bfloat16"),
        ("gpu", "12.0", "tf32", "bfloat16"),
        ("tpu", "", "bfloat16", "bfloat16"),
    ],
)
def test_defaults_round_only_where_the_hardware_gains(
    platform, hardware, networks, language, monkeypatch
):
    device = type("Device", (), {"compute_capability": hardware})
    monkeypatch.setattr(products, "cpu_features", lambda: {hardware})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    with tracing_for(platform):
        assert NetworkSettings().chosen_precision == networks
        assert LanguageSettings().chosen_precision == language
