"""The native particle tasks, against JaxMARL and against hand arithmetic."""

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.environments.mpe.simple import State as PeerState

from jmarl.envs import Continuous, make_env

KEY = jax.random.key(0)
NUM_ENVS = 24
PEERS = {
    "spread": "MPE_simple_spread_v3",
    "reference": "MPE_simple_reference_v3",
    "speaker_listener": "MPE_simple_speaker_listener_v4",
    "tag": "MPE_simple_tag_v3",
}


def random_actions(space, rng):
    shape = (NUM_ENVS, len(space.sizes))
    if isinstance(space, Continuous):
        return rng.random((*shape, space.width), np.float32)
    return rng.integers(space.sizes, size=shape, dtype=np.int32)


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
        ("spread", "discrete", {"num_agents": 10, "num_landmarks": 12, "local_ratio": 0.2}),
        ("reference", "discrete", {"local_ratio": 0.9}),
        ("tag", "discrete", {"num_adversaries": 2, "num_obstacles": 0}),
    ],
)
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

    worlds = jax.jit(env.initial_batch, static_argnums=1)(KEY, NUM_ENVS)
    # From heaps of overlapping bodies to bodies far outside the arena.
    worlds = worlds._replace(pos=worlds.pos * np.geomspace(0.05, 3, NUM_ENVS, dtype=np.float32))
    rng = np.random.default_rng(0)
    for _ in range(25):
        worlds, actual, expected = both(worlds, random_actions(env.spec.actions, rng))
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
        np.testing.assert_allclose(actual[1], expected[1], atol=1e-4)
