"""StARformer: what an output may depend on, what the agents are shown, and that it learns."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmarl
from jmarl.envs import Continuous, Discrete, Env, EnvSpec, MultiDiscrete, check_env, make_env
from jmarl.envs.base import Observation, Outcome
from jmarl.envs.history import History, with_history
from jmarl.errors import UsageError
from jmarl.loops.actors import policy_for, stochastic_actor
from jmarl.loops.rollout import Rollout
from jmarl.loops.trainer import Clock
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.starformer import groups, patches
from jmarl.replay.windows import WindowRing
from jmarl.runs.resolve import make_job
from jmarl.settings import OnlineSettings
from jmarl.updates.batch import split_sequences
from jmarl.updates.policies import Gaussian

WINDOW, STEPS, KEY = 4, 12, jax.random.key(0)
SMALL = {"torso": "starformer", "window": WINDOW, "sequence_width": 8, "step_width": 4}
CHOICES = Discrete((3, 3))


class Noise(Env):
    """Random observations and rewards, in episodes that end at random or run out of time."""

    def __init__(self, actions=CHOICES, **spec):
        self.spec = EnvSpec(("a", "b"), 30, actions, max_steps=6, **spec)

    def initial(self, key):
        return jnp.int32(0), jax.random.normal(key, (2, 30))

    def advance(self, key, state, action):
        time, obs = state[0] + 1, self.initial(key)[1]
        over = obs[0, 1] > 1
        return (time, obs), Outcome(obs[:, 0], over, ~over & (time >= 6), jnp.bool(False))

    def observe(self, state):
        return Observation(
            state[1], jnp.ones((2, self.spec.actions.width), bool), jnp.ones(2, bool)
        )


VARIANTS = {
    "shared": (Noise(), {}),
    "own grids": (Noise(grid_shape=(5, 3, 2)), {"share_parameters": False, "layers": 1}),
    "bfloat16": (Noise(Continuous((2, 2))), {"precision": "bfloat16", "layers": 1}),
}


@functools.cache
def built(variant):
    env, changes = VARIANTS[variant]
    s = OnlineSettings(**SMALL | changes, num_envs=5, rollout_steps=6)
    env = with_history(env, s)
    policy = policy_for(env.spec, Gaussian)
    network = AgentNetwork(s, env.spec, policy.outputs)
    # Random values rather than `init`, which is slow to compile and leaves the biases at zero.
    rng, shapes = np.random.default_rng(0), jax.eval_shape(network.init, KEY)
    params = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes)
    return Rollout(env, stochastic_actor(network, policy, True), s), policy, network, params


def sequence(network):
    """Observations [STEPS, 1, agent, feature] of episodes that start at 0, 2 and 3."""
    obs = np.random.default_rng(1).normal(size=(STEPS, 1, 2, network.torso.obs_size))
    return obs.astype(np.float32), np.isin(np.arange(STEPS), [0, 2, 3])[:, None]


def test_an_output_depends_on_exactly_the_last_steps_of_its_own_episode():
    *_, network, params = built("shared")
    obs, first = sequence(network)
    outputs = jax.jit(lambda obs: network.apply(params, network.initial_memory(1), obs, first)[1])
    episode, time, before = first.cumsum(), np.arange(STEPS), np.asarray(outputs(obs))
    for step in range(STEPS):
        altered = obs.copy()
        altered[step, :, 0] += 1
        changed = (np.asarray(outputs(altered)) != before).any(-1)[:, 0]
        reads = (step <= time) & (time < step + WINDOW) & (episode == episode[step])
        np.testing.assert_array_equal(changed[:, 0], reads)
        assert not changed[:, 1].any()  # the other agent


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow(every=3)
def test_learning_and_replay_reproduce_acting(variant):
    rollout, policy, network, params = built(variant)
    collect = jax.jit(lambda players, key: rollout.collect(params, players, key, 0.0, 3)[:2])
    ring, players, storage = WindowRing(2, 10, 5, 3, WINDOW), rollout.init(), None

    @jax.jit
    def replay(storage, batch, write):
        items = split_sequences(batch, 3)
        storage = ring.write(storage or ring.init(items), items, write)
        read = ring.read(storage, ring.start(write) + np.arange(10))
        return storage, items, read

    @jax.jit
    def ratio(items):
        items = items.without_last_row()
        log_prob = policy.log_prob(network.unroll(params, items), items.legal, items.action)
        return jnp.exp(log_prob - items.log_prob)

    for write, key in enumerate(jax.random.split(KEY, 5)):
        players, batch = collect(players, key)
        storage, items, read = replay(storage, batch, write)
        np.testing.assert_allclose(ratio(items), 1, atol=1e-4)
        np.testing.assert_array_equal(ratio(read), ratio(items))


@pytest.mark.parametrize("variant", ["shared", "own grids"])
def test_every_parameter_gets_a_gradient(variant):
    *_, network, params = built(variant)
    obs, first = sequence(network)

    def loss(params):
        return jnp.square(network.apply(params, network.initial_memory(1), obs, first)[1]).mean()

    gradients = jax.tree.leaves_with_path(jax.device_get(jax.jit(jax.grad(loss))(params)))
    # Above rounding noise, which is all that a bias on the keys would get.
    assert [path for path, x in gradients if not 1e-6 < np.abs(x).max() < np.inf] == []


def test_observations_are_cut_into_few_tokens():
    cut = groups(np.arange(1, 128), most=6)
    assert cut.shape == (6, 22)
    assert cut.ravel().tolist() == [*range(1, 128), *[0] * 5]
    cut = patches(np.arange(1, 13), (3, 4, 1), most=4)
    assert cut.tolist() == [[1, 2, 5, 6], [3, 4, 7, 8], [9, 10, 0, 0], [11, 12, 0, 0]]


@pytest.mark.parametrize(
    ("space", "action", "shown"),
    [
        (CHOICES, [2, 0], [[0, 0, 1], [1, 0, 0]]),
        (MultiDiscrete((2, 3)), [[1, 0], [0, 2]], [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]),
        (Continuous((2, 1), 0.0, 4.0), [[4.0, 1.0], [3.0, 0.0]], [[1, -0.5], [0.5, 0]]),
    ],
)
def test_agents_see_their_previous_action_and_the_teams_reward(space, action, shown):
    env = History(Noise(space))
    state, start = jax.jit(env.reset)(KEY)
    _, seen, outcome = jax.jit(env.step)(KEY, state, np.array(action))
    assert start.obs[:, 30:].tolist() == [[0] * space.width + [1, 0]] * 2
    expected = [[*own, 0, np.sum(outcome.reward)] for own in shown]
    np.testing.assert_allclose(seen.obs[:, 30:], expected, rtol=1e-6)
    np.testing.assert_array_equal(seen.state, np.ravel(seen.obs[:, :30]))


def test_return_to_go_is_the_target_minus_only_the_rewards_so_far():
    rollout, _, _, params = built("shared")
    s = dataclasses.replace(
        rollout.cfg, conditioning="return_to_go", target_return=7.0, rollout_steps=20
    )
    rollout = Rollout(with_history(Noise(teams=("red", "blue")), s), rollout.actor, s)
    batch = jax.device_get(jax.jit(lambda: rollout.collect(params, rollout.init(), KEY, 0.0)[1])())
    assert batch.terminated.any() and batch.truncated.any()
    left = np.zeros((5, 2))
    for time, reward in enumerate(batch.reward):
        left[batch.first[time]] = 7
        np.testing.assert_allclose(batch.obs[time, ..., -1], left, atol=1e-5)
        left -= reward


def test_history_keeps_a_dense_environments_layout_and_drawing():
    inner = make_env("mpe/speaker_listener", max_steps=3)
    env = History(inner, target_return=-5.0)
    check_env(env, num_envs=3)
    inner.draw = lambda axes, state: axes.append(state)
    state, drawn = jax.eval_shape(env.initial, KEY), []
    env.draw(drawn, state)
    assert drawn == [state.inner]
    assert not hasattr(History(Noise()), "draw")


def trainer(algo, env, **changes):
    config = {"algo": {"name": algo, **SMALL, "layers": 1, **changes}, "env": {"name": env}}
    return make_job(config).trainer


@pytest.mark.parametrize(
    ("algo", "env", "changes"),
    [
        ("iql", "mpe/tag", {"replay": "prioritised", "sequence_length": 1}),
        ("qmix", "smax/3m", {"precision": "bfloat16"}),
        ("pqn_vdn", "mpe/speaker_listener", {"share_parameters": False, "conditioning": "none"}),
        ("mappo", "mpe/tag", {"conditioning": "return_to_go", "target_return": 10}),
    ],
)
def test_an_iteration_keeps_the_states_types(algo, env, changes):
    built = trainer(algo, env, **changes)
    before = jax.eval_shape(built.init, KEY)
    after, _ = jax.eval_shape(built.iterate, before, Clock(KEY, jnp.int32(0), jnp.float32(0)))
    jax.tree.map(
        lambda a, b: np.testing.assert_equal((a.shape, a.dtype), (b.shape, b.dtype)), before, after
    )


@pytest.mark.parametrize(
    ("algo", "changes", "message"),
    [
        ("maddpg", {}, "Q-learners and PPO"),
        ("vdn", {"window": 1}, "algo.window"),
        ("vdn", {"layers": 0}, "algo.layers"),
        ("vdn", {"attention_heads": 8}, "must divide algo.step_width"),
        ("ippo", {"conditioning": "return_to_go"}, "algo.target_return"),
        ("ippo", {"target_return": 1}, "algo.target_return"),
    ],
)
def test_impossible_settings_are_refused(algo, changes, message):
    with pytest.raises(UsageError, match=message):
        trainer(algo, "toy/memory", **changes)


@pytest.mark.parametrize(
    ("algo", "changes"),
    [
        ("vdn", {"replay": "prioritised", "sequence_length": 1, "warmup_steps": 500}),
        ("ippo", {"lr": 1e-3}),  # at the default rate, one seed in eight settles before it learns
    ],
)
@pytest.mark.slow
def test_it_recalls_a_cue(algo, changes, tmp_path, optimised):
    settings = {"torso": "starformer", "window": 3, "layers": 1, **changes}
    run = {"steps": 8000, "evaluations": 0, "out": tmp_path / "run", "quiet": True}
    result = jmarl.train(algo, "toy/memory", settings=settings, env_options={"max_steps": 3}, **run)
    assert result.summary["eval"]["return"][0] > 0.95  # chance is 0.5
