"""JaxMARL's environments through the adapter."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from jmarl.envs import Continuous, Discrete, check_env, make_env
from jmarl.envs.conformance import check_shapes
from jmarl.envs.jaxmarl_options import build
from jmarl.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:::jax", "ignore:::jaxmarl")

KEY = jax.random.key(0)
BRAX = ["ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3"]
NEED_EXTRAS = BRAX + [name for name in jaxmarl.registered_envs if "Robotarium" in name]
# One of each family really runs, kept short.
PLAYED = {
    "MPE_simple_speaker_listener_v4": {"max_steps": 4, "action_type": "Continuous"},
    "HeuristicEnemySMAX": {"num_allies": 3, "num_enemies": 2, "max_steps": 30},
    "hanabi": {},
    "overcooked": {"layout": "coord_ring", "max_steps": 5},
    "switch_riddle": {},
    "coin_game": {"num_inner_steps": 3, "num_outer_steps": 2},
    "storm": {"num_inner_steps": 4, "num_agents": 3},
    "jaxnav": {"max_steps": 5, "lidar_num_beams": 8},
}
TRACED = sorted({*jaxmarl.registered_envs} - {*NEED_EXTRAS, *PLAYED, "LearnedPolicyEnemySMAX"})


@functools.cache
def opened(name):
    return make_env(f"jaxmarl/{name}", **PLAYED.get(name, {}))


@functools.cache
def compiled(name):
    return jax.jit(opened(name).reset), jax.jit(opened(name).step)


@pytest.mark.parametrize("name", PLAYED)
@pytest.mark.slow(every=3)
def test_each_family_conforms(name):
    check_env(opened(name))


@pytest.mark.parametrize("name", TRACED)
def test_every_other_environment_has_the_declared_shapes(name):
    check_shapes(opened(name))


@pytest.mark.parametrize("name", [n for n in PLAYED if n.startswith(("MPE", "over", "coin"))])
def test_time_runs_out_exactly_when_jaxmarl_is_done(name):
    env, (reset, step) = opened(name), compiled(name)
    space = env.spec.actions
    action = np.zeros((2, space.width)) if isinstance(space, Continuous) else np.zeros(2, int)
    state, _ = reset(KEY)
    for count in range(1, env.spec.max_steps + 1):
        state, _, outcome = step(KEY, state, action)
        assert outcome.truncated == state.inner.done == (count == env.spec.max_steps)
        assert not outcome.terminated


def test_unequal_agents_are_padded_and_the_last_observation_is_the_true_one():
    name = "MPE_simple_speaker_listener_v4"
    env, (reset, step) = opened(name), compiled(name)
    assert env.spec.actions == Continuous((3, 5), 0.0, 1.0)
    state, _ = reset(KEY)
    for _ in range(5):
        state, seen, outcome = step(KEY, state, np.full((2, 5), 7.0))
    assert outcome.truncated
    expected = env.inner.get_obs(state.inner)
    np.testing.assert_allclose(seen.obs[0], np.pad(expected["speaker_0"], (0, 8)))
    np.testing.assert_allclose(seen.obs[1], expected["listener_0"], atol=1e-6)
    np.testing.assert_array_equal(seen.obs[1, -3:], 1.0)  # the message, clipped


@pytest.mark.parametrize(
    ("alive", "count", "terminated", "truncated", "won"),
    [
        ([1, 0, 1, 1, 1], 29, False, False, False),
        ([1, 0, 1, 1, 1], 30, False, True, False),
        ([1, 0, 1, 0, 0], 30, True, False, True),
        ([0, 0, 0, 1, 1], 0, True, False, False),
        ([0, 0, 0, 0, 0], 0, True, False, False),
    ],
)
def test_smax_endings_are_read_from_the_battle(alive, count, terminated, truncated, won):
    reset, step = compiled("HeuristicEnemySMAX")
    state, _ = reset(KEY)
    battle = state.inner.state
    battle = battle.replace(
        unit_alive=np.array(alive, bool),
        unit_health=battle.unit_health * np.array(alive),
        step=battle.step + count,
    )
    state = state._replace(inner=state.inner.replace(state=battle), step=state.step + count)
    state, seen, outcome = step(KEY, state, np.full(3, 4))
    assert outcome[1:4] == (terminated, truncated, won)
    assert state.inner.state.done == (terminated or truncated)
    assert seen.alive.tolist() == alive[:3]
    assert np.flatnonzero(seen.legal[1]).tolist() == [4]  # the dead can only stop


def test_smax_state_scale_brings_positions_below_one():
    _, seen = compiled("HeuristicEnemySMAX")[0](KEY)
    assert seen.state.max() > 16
    assert (seen.state / np.array(opened("HeuristicEnemySMAX").spec.state_scale)).max() <= 1


@pytest.mark.parametrize("map_name", MAP_NAME_TO_SCENARIO)
def test_smax_maps_open_by_name(map_name):
    scenario = MAP_NAME_TO_SCENARIO[map_name]
    inner = build("HeuristicEnemySMAX", {"map_name": map_name})
    assert (inner.num_allies, inner.num_enemies) == (scenario.num_allies, scenario.num_enemies)


def test_the_longest_hanabi_game_takes_max_steps_with_players_in_turn():
    env, (reset, step) = opened("hanabi"), compiled("hanabi")
    state, seen = reset(KEY)
    hints_then_discards = np.r_[np.ones(5), np.zeros(5), np.full(10, 2), 3]
    for count in range(1, env.spec.max_steps + 1):
        assert seen.alive.tolist() == [count % 2 == 1, count % 2 == 0]
        action = np.argmax(hints_then_discards * np.asarray(seen.legal), axis=1)
        state, seen, outcome = step(KEY, state, action)
        assert outcome.terminated == (count == 89)
    assert outcome.terminated and not outcome.truncated


def test_switch_riddle_terminates_only_when_the_agent_in_the_room_tells():
    reset, step = compiled("switch_riddle")
    state, seen = reset(KEY)
    assert step(KEY, state, jnp.where(seen.alive, 2, 0))[2].terminated
    assert not step(KEY, state, jnp.where(seen.alive, 0, 2))[2].terminated


def test_specs_state_teams_grids_and_real_lengths():
    tag = opened("MPE_simple_tag_v3").spec
    assert (tag.teams, tag.max_steps) == (("adversaries",) * 3 + ("agents",), 26)
    assert tag.version == f"jaxmarl-{jaxmarl.__version__}"
    assert opened("MPE_simple_world_comm_v3").spec.teams == ("adversaries",) * 4 + ("agents",) * 2
    assert opened("MPE_simple_spread_v3").spec.cooperative
    smax = opened("SMAX").spec
    assert (smax.cooperative, smax.shared_reward, smax.max_steps) == (False, False, 101)
    assert opened("HeuristicEnemySMAX").spec.actions == Discrete((7, 7, 7))
    assert opened("overcooked").spec.grid_shape == (5, 5, 26)
    assert opened("overcooked_v2").spec.grid_shape == (4, 5, 30)
    assert opened("storm_2p").spec.grid_shape is None  # it also sees an inventory
    assert not opened("coin_game").spec.cooperative
    assert make_env("jaxmarl/coin_game", shared_rewards=True).spec.shared_reward


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hanab", {}, "Did you mean 'jaxmarl/hanabi'"),
        *[(name, {}, "extra package") for name in NEED_EXTRAS],
        ("LearnedPolicyEnemySMAX", {}, "`policy` and `params`"),
        ("MPE_simple_spread_v3", {"max_step": 5}, "Did you mean 'max_steps'"),
        ("MPE_simple_spread_v3", {"max_steps": "long"}, "max_steps must be a whole number"),
        ("MPE_simple_spread_v3", {"max_steps": 0}, "max_steps must be at least 1"),
        ("MPE_simple_spread_v3", {"local_ratio": 2}, "local_ratio must be between"),
        ("MPE_simple_facmac_v1", {"score_function": "max"}, "Unknown score function"),
        ("HeuristicEnemySMAX", {"map_name": "2s3"}, "Did you mean '2s3z'"),
        ("HeuristicEnemySMAX", {"num_alies": 2}, "Did you mean 'num_allies'"),
        ("HeuristicEnemySMAX", {"attack_mode": "nearest"}, "'closest' or 'random'"),
        ("SMAX", {"map_name": "3m", "num_allies": 2}, "map_name sets num_allies"),
        ("overcooked", {"layout": "cramped"}, "Did you mean 'cramped_room'"),
        ("overcooked_v2", {"layout": "cramped"}, "Did you mean 'cramped_room'"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_env(f"jaxmarl/{name}", **options)


def test_options_hidden_in_kwargs_reach_jaxmarl():
    inner = build("MPE_simple_v3", {"damping": 0.5, "accel": [2.0]})
    assert (inner.damping, inner.accel.tolist()) == (0.5, [2.0])


def test_tracing_a_step_prints_nothing(capsys):
    check_shapes(make_env("jaxmarl/jaxnav", act_type="Discrete", lidar_num_beams=8), num_envs=2)
    assert "action" not in "".join(capsys.readouterr())


def test_importing_prints_nothing():
    script = "from jmarl.envs import make_env; make_env('jaxmarl/switch_riddle')"
    assert subprocess.check_output([sys.executable, "-c", script]) == b""
