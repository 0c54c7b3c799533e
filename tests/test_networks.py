"""Fast paths against plain ones, and what each network may depend on."""

import subprocess
import sys
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import batch_of

from jmarl.envs import Discrete, EnvSpec
from jmarl.kernels import reductions
from jmarl.kernels.backend import tracing_for
from jmarl.kernels.products import matmul
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.critics import CentralCritic
from jmarl.networks.layers import DuelingHead
from jmarl.networks.mixers import MonotonicMixer
from jmarl.networks.recurrent import GRULayer, MinGRULayer
from jmarl.settings import ActorCriticSettings, NetworkSettings
from jmarl.updates.policies import Categorical

KEY = jax.random.key(0)
SPEC = EnvSpec(("a", "b", "c"), obs_size=4, actions=Discrete((2, 2, 2)), max_steps=9)


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), float)


def assert_trees_close(a, b, **tolerance):
    jax.tree.map(lambda x, y: assert_allclose(x, y, **tolerance), a, b)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_gru_layer_and_its_gradient_match_flax(platform):
    hidden, x, first = normal(5, 6), normal(19, 5, 4, seed=1), normal(19, 5, seed=2) > 1
    params = GRULayer().init(KEY, hidden, x, first)["params"]
    params["input"]["bias"] = normal(18)

    def flax_layer(params, hidden, x):
        parts = {}
        for index, gate in enumerate("rzn"):
            of_gate = jax.tree.map(lambda p, i=index: jnp.split(p, 3, -1)[i], params)
            parts |= {f"i{gate}": of_gate["input"], f"h{gate}": of_gate["hidden"]}
        parts["hn"]["bias"] = jnp.zeros(6)

        def step(hidden, row):
            return nn.GRUCell(6).apply(
                {"params": parts}, jnp.where(row[1][:, None], 0, hidden), row[0]
            )

        return jnp.sin(jax.lax.scan(step, hidden, (x, first))[1]).mean(0).sum()

    def own_layer(params, hidden, x):
        return jnp.sin(GRULayer().apply({"params": params}, hidden, x, first)).mean(0).sum()

    with tracing_for(platform):
        got, expected = (
            jax.jit(jax.value_and_grad(layer, (0, 1, 2)))(params, hidden, x)
            for layer in (own_layer, flax_layer)
        )
    assert_trees_close(got, expected, atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_mingru_by_hand(platform):
    # The gate takes a quarter of the candidate, which is twice the input.
    params = {"input": {"kernel": jnp.array([[0.0, 2]]), "bias": jnp.array([-np.log(3), 0])}}
    x, first = jnp.array([2.0, 6, 8, 0]).reshape(4, 1, 1), jnp.arange(4)[:, None] == 2
    with tracing_for(platform):
        found = MinGRULayer().apply({"params": params}, jnp.array([[4.0]]), x, first)
    assert_allclose(found.ravel(), [3 + 1, 3 + 3, 0 + 4, 3 + 0], rtol=1e-5)


@pytest.mark.parametrize("rows", [30, 1000])  # either side of CHEAP_TRANSPOSE
def test_bfloat16_product_and_its_gradient_are_close_to_float32(rows):
    x, kernel, grad = normal(rows, 20), normal(20, 10, seed=1), normal(rows, 10, seed=2)
    (got, back), (expected, plain) = (
        jax.vjp(f, x, kernel) for f in (partial(matmul, precision="bfloat16"), jnp.matmul)
    )
    assert got.dtype == jnp.float32
    assert_trees_close((got, back(grad)), (expected, plain(grad)), atol=0.015 * rows**0.5)


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("torso", ["mlp", "gru", "mingru"])
def test_an_input_reaches_only_its_own_agent_environment_and_episode(torso, share):
    network = AgentNetwork(NetworkSettings(torso=torso, share_parameters=share), SPEC)
    params, memory, apply = network.init(KEY), network.initial_memory(5), jax.jit(network.apply)
    obs, first = normal(7, 5, 3, 4), jnp.zeros((7, 5), bool).at[4, 2].set(True)
    before = apply(params, memory, obs, first)[1]
    after = apply(params, memory, obs.at[1, 2, 1].add(1), first)[1]
    expected = np.zeros((7, 5, 3), bool)
    expected[1 : 2 if torso == "mlp" else 4, 2, 1] = True
    assert_array_equal((before != after).any(-1), expected)


@pytest.mark.parametrize(
    ("options", "alike"),
    [({}, False), ({"agent_id": False}, True), ({"share_parameters": False}, False)],
)
def test_agents_differ_by_id_or_by_parameters(options, alike):
    network = AgentNetwork(NetworkSettings(**options), SPEC)
    q = network.apply(network.init(KEY), None, jnp.ones((1, 1, 3, 4)), jnp.ones((1, 1), bool))[1]
    assert np.allclose(q[0, 0, 0], q[0, 0, 1]) == alike


@pytest.mark.parametrize(("name", "activation"), [("elu", nn.elu), ("tanh", jnp.tanh)])
def test_mixer_is_the_papers_formula_and_monotonic(name, activation):
    mixer = MonotonicMixer(4, 6, activation=name)
    utilities, state = normal(200, 3), normal(200, 5, seed=1)
    params = mixer.init(KEY, utilities, state)
    params = jax.tree.map(lambda x: x + 0.1 * normal(*x.shape), params)

    def dense(name, x):
        return x @ params["params"][name]["kernel"] + params["params"][name]["bias"]

    w1, w2, b2 = (dense(name, nn.relu(dense(f"{name}_in", state))) for name in ("w1", "w2", "b2"))
    hidden = jnp.einsum("ba,bae->be", utilities, abs(w1).reshape(200, 3, 4)) + dense("b1", state)
    expected = (activation(hidden) * abs(w2)).sum(-1, keepdims=True) + b2
    assert_allclose(mixer.apply(params, utilities, state), expected, atol=1e-4)
    assert (jax.grad(lambda u: mixer.apply(params, u, state).sum())(utilities) >= 0).all()


@pytest.mark.parametrize("teams", [None, ("x", "x", "y")])
def test_a_deviation_is_the_value_with_one_action_replaced(teams):
    spec = EnvSpec(SPEC.agents, 4, SPEC.actions, 9, teams=teams)
    encode = Categorical(2).encode
    critic = CentralCritic(ActorCriticSettings(critic_size=8), spec, encode, heads=2)
    params, action = critic.init(KEY), (normal(2, 5, 3) > 0).astype(int)
    batch = batch_of(action, np.zeros((2, 5, 1)), 2, obs=normal(3, 5, 3, 4))
    got = critic.deviations(params, batch, encode(1 - action))
    for agent in range(3):
        flipped = batch._replace(action=action.at[..., agent].set(1 - action[..., agent]))
        expected = critic.replayed(params, flipped)[:, :, agent if teams else 0]
        assert_allclose(got[:, :, agent], expected, atol=1e-5)


def test_recurrent_critic_advances_on_replayed_actions_only():
    encode = Categorical(2).encode
    critic = CentralCritic(ActorCriticSettings(torso="gru", critic_size=8), SPEC, encode)
    params, action = critic.init(KEY), jnp.zeros((4, 1, 3), int)
    batch = batch_of(action, np.zeros((4, 1, 1)), 2, obs=normal(5, 1, 3, 4))
    other = action.at[1].set(1)

    def changed(a, b):
        return (a != b).any((1, 2, 3)).tolist()

    replayed = critic.replayed(params, batch)
    assert changed(replayed, critic.replayed(params, batch._replace(action=other)))[2]
    branches = (critic.next(params, batch, encode(a)) for a in (action, other))
    assert changed(*branches) == [False, True, False, False]
    assert_allclose(critic.next(params, batch, encode(action))[:-1], replayed[1:], atol=1e-5)


@pytest.mark.parametrize("size", [1, 5, reductions.MAX_WRITTEN_OUT + 1])
def test_written_out_reductions_match_numpy_with_ties(size):
    x = jnp.round(normal(40, size)).at[0].set(-jnp.inf)
    assert_array_equal(reductions.argmax(x), np.argmax(x, -1))
    assert_array_equal(reductions.least(x, 1), np.min(x, 1))
    got, back = jax.vjp(lambda x: reductions.total(x, -1), x)
    assert_array_equal(got, np.sum(x, -1))
    assert_array_equal(back(jnp.arange(40.0))[0], np.arange(40)[:, None] * np.ones(size))


def test_bfloat16_gru_sequence_and_its_gradient_are_close_to_float32():
    obs, first = normal(9, 5, 3, 4), jnp.zeros((9, 5), bool).at[4].set(True)

    def value_and_grad(precision):
        network = AgentNetwork(
            NetworkSettings(torso="gru", activation="tanh", precision=precision), SPEC
        )
        memory = network.initial_memory(5)

        def loss(params):
            return jnp.square(network.apply(params, memory, obs, first)[1]).mean()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(network.init(KEY)))

    for got, expected in zip(*map(value_and_grad, ("bfloat16", "float32")), strict=True):
        assert 0 < np.linalg.norm(got - expected) < 0.03 * np.linalg.norm(expected)


def test_dueling_head_is_a_value_plus_centred_advantages():
    params = {"kernel": jnp.array([[10.0, 1, 3]]), "bias": jnp.array([1.0, 0, 2])}
    assert_allclose(DuelingHead(2).apply({"params": params}, jnp.array([2.0])), [21 - 3, 21 + 3])


def test_initialising_many_seeds_at_once_does_not_deadlock():
    script = """
import jax, jax.numpy as jnp
from jmarl.networks.layers import Stack
init = jax.jit(jax.vmap(lambda key: Stack(64, 8).init(key, jnp.zeros(64))))
for _ in range(50):
    jax.block_until_ready(init(jax.random.split(jax.random.key(0), 4)))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
