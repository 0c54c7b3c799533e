"""The native particle tasks, against JaxMARL and against hand arithmetic."""

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.environments.mpe.simple import State as PeerState
from matplotlib.figure import Figure

from jmarl.envs import Continuous, check_env, make_env
from jmarl.envs.conformance import random_actions
from jmarl.envs.mpe import World

KEY = jax.random.key(0)
NUM_ENVS = 24
PEERS = {
    "spread": "MPE_simple_spread_v3",
    "reference": "MPE_simple_reference_v3",
    "speaker_listener": "MPE_simple_speaker_listener_v4",
    "tag": "MPE_simple_tag_v3",
}


def at_rest(env, pos):
    return World(np.float32(pos), np.zeros((env.spec.num_agents, 2), np.float32), np.int32(0))


def peer_step(env, peer, world, action):
    """JaxMARL's padded observations and rewards, one step on from an unbatched native state."""
    state = PeerState(
        p_pos=world.pos,
        p_vel=jnp.pad(world.vel, [(0, peer.num_landmarks), (0, 0)]),
        c=jnp.zeros((peer.num_agents, peer.dim_c)),
        goal=None if world.goal is None else world.goal.argmax(1).squeeze(),
        done=False,
        step=world.step,
    )
    space = env.spec.actions
    if isinstance(space, Continuous):
        action = [row[:size] for row, size in zip(action, space.sizes, strict=True)]
    obs, _, reward, _, _ = peer.step_env(KEY, state, dict(zip(peer.agents, action, strict=True)))
    padded = [jnp.pad(obs[a], (0, env.spec.obs_size - len(obs[a]))) for a in peer.agents]
    return jnp.stack(padded), jnp.stack([reward[a] for a in peer.agents])


@pytest.mark.parametrize(
    ("task", "actions", "options"),
    [
        *[(task, actions, {}) for task in PEERS for actions in ("discrete", "continuous")],
        ("spread", "discrete", {"num_agents": 10, "num_landmarks": 14, "local_ratio": 0.2}),
        ("reference", "discrete", {"local_ratio": 0.9}),
        ("tag", "discrete", {"num_adversaries": 2, "num_obstacles": 0}),
    ],
)
@pytest.mark.slow(every=2)
def test_matches_jaxmarl_step_for_step(task, actions, options):
    env = make_env(f"mpe/{task}", actions=actions, **options)
    renamed = {name.replace("obstacles", "obs"): value for name, value in options.items()}
    peer = jaxmarl.make(PEERS[task], action_type=actions.capitalize(), **renamed)
    assert env.spec.agents == tuple(peer.agents)

    @jax.jit
    def both(worlds, action):
        expected = jax.vmap(lambda w, a: peer_step(env, peer, w, a), (-1, 0))(worlds, action)
        worlds, outcome = env.advance_batch(KEY, worlds, action)
        return worlds, (env.observe_batch(worlds).obs, outcome.reward), expected

    worlds = env.initial_batch(KEY, NUM_ENVS)
    legal = jax.jit(env.observe_batch)(worlds).legal
    # From heaps of overlapping bodies to bodies far outside the arena.
    worlds = worlds._replace(pos=worlds.pos * np.geomspace(0.05, 3, NUM_ENVS, dtype=np.float32))
    rng = np.random.default_rng(0)
    for _ in range(25):
        worlds, actual, expected = both(worlds, random_actions(env.spec.actions, legal, rng))
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
        np.testing.assert_allclose(actual[1], expected[1], atol=1e-4)


@pytest.mark.parametrize(
    ("task", "actions"),
    [
        ("spread", "discrete"),
        ("reference", "multi_discrete"),
        ("speaker_listener", "discrete"),
        ("tag", "continuous"),
    ],
)
def test_conforms(task, actions):
    check_env(make_env(f"mpe/{task}", actions=actions))


def test_an_episode_is_truncated_after_exactly_max_steps():
    env = make_env("mpe/spread", num_agents=1, max_steps=3)
    world, advance = at_rest(env, [[0, 0], [1, 1]]), jax.jit(env.advance)
    for last in (False, False, True):
        world, outcome = advance(KEY, world, np.int32([0]))
        assert (outcome.terminated, outcome.truncated) == (False, last)


def test_positions_and_goals_start_uniform():
    worlds = jax.jit(make_env("mpe/reference").initial_batch, static_argnums=1)(KEY, 4096)
    quartiles = np.quantile(worlds.pos, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.02)
    first, second = np.argmax(worlds.goal, axis=1)
    np.testing.assert_allclose(np.bincount(3 * first + second) / 4096, 1 / 9, atol=0.02)


def test_coincident_agents_collide_without_nan():
    env = make_env("mpe/spread", num_agents=2, num_landmarks=1)
    world = at_rest(env, [[0, 0], [0, 0], [3, 4]])
    world, outcome = jax.jit(env.advance)(KEY, world, np.int32([0, 0]))
    np.testing.assert_array_equal(world.vel, 0)
    np.testing.assert_allclose(outcome.reward, -0.5 * 1 - 0.5 * 5)


def test_each_prey_pays_for_its_own_tags():
    env = make_env("mpe/tag", num_adversaries=2, num_good_agents=2, num_obstacles=0)
    world = at_rest(env, [[0.1, 0], [-0.1, 0], [0, 0], [0.95, 0]])
    _, outcome = jax.jit(env.advance)(KEY, world, np.zeros(4, np.int32))
    np.testing.assert_allclose(outcome.reward, [20, 20, -20, -0.5], atol=1e-5)


def test_continuous_actions_are_clipped():
    env = make_env("mpe/spread", num_agents=1, actions="continuous")
    action = np.float32([[0, -3, 9, 0.5, 0]])
    world, _ = jax.jit(env.advance)(KEY, at_rest(env, [[0, 0], [1, 1]]), action)
    np.testing.assert_allclose(world.vel, [[0.5, -0.25]])


def test_multi_discrete_reference_is_the_discrete_one_factored():
    flat, factored = (make_env("mpe/reference", actions=a) for a in ("discrete", "multi_discrete"))
    world = jax.jit(flat.initial)(KEY)
    expected = jax.jit(flat.advance)(KEY, world, np.int32([5 * 7 + 2, 5 * 1 + 4]))
    actual = jax.jit(factored.advance)(KEY, world, np.int32([[2, 7], [4, 1]]))
    jax.tree.map(np.testing.assert_allclose, actual, expected)


@pytest.mark.parametrize("task", PEERS)
def test_draw_shows_every_body(task):
    env = make_env(f"mpe/{task}")
    world = jax.device_get(env.initial_batch(KEY, NUM_ENVS))
    world = jax.tree.map(lambda x: 3 * x[..., 0], world)
    axes = Figure().subplots()
    env.draw(axes, world)
    assert {tuple(disc.center) for disc in axes.patches} == set(map(tuple, world.pos))
    assert axes.get_xlim()[1] > np.abs(world.pos).max()
