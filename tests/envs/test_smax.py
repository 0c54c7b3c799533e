"""SMAX on its own: options, episode ends, random draws and drawing."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from jmarl.envs.conformance import check_env
from jmarl.envs.noise import uniform
from jmarl.envs.registry import make_env
from jmarl.envs.smax import Smax
from jmarl.envs.smax.state import FIRST_ATTACK, STOP
from jmarl.errors import UsageError

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("2s3z", {}),
        ("smacv2_5_units", {"num_allies": 4, "num_enemies": 2, "walls_cause_death": False}),
        ("3m", {"allies": ["marauder"], "enemies": ["zergling"]}),
    ],
)
def test_conformance(name, options):
    check_env(make_env(f"smax/{name}", **options))


def test_resizing_repeats_the_roster():
    scenario = Smax("2s3z", num_allies=6, num_enemies=3).scenario
    assert scenario.allies == ("stalker", "stalker", "zealot", "zealot", "zealot", "stalker")
    assert scenario.enemies == ("stalker", "stalker", "zealot")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("3m", {"attack_mode": "closet"}, "Did you mean 'closest'"),
        ("3m", {"max_steps": 0}, "max_steps must be positive"),
        ("3m", {"won_battle_bonus": float("nan")}, "finite"),
        ("3m", {"enemy_shoots": "no"}, "true or false"),
        ("3m", {"num_enemies": 0}, "num_enemies must be positive"),
        ("3m", {"allies": ["marine"], "num_allies": 2}, "not both"),
        ("3m", {"allies": "marine"}, "list of unit types"),
        ("3m", {"enemies": []}, "list of unit types"),
        ("3m", {"enemies": ["zelot"]}, "Did you mean 'zealot'"),
        ("smacv2_5_units", {"allies": ["marine"]}, "or neither"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_env(f"smax/{name}", **options)


def test_unknown_map_is_refused():
    with pytest.raises(UsageError, match="Did you mean '2s3z'"):
        Smax("2s3")


def duel(env, ally_health, enemy_health):
    """Two marines within reach of each other."""
    return jax.jit(env.initial)(KEY)._replace(
        position=jnp.array([[14.0, 17.0], [16.0, 16.0]]),
        health=jnp.array([ally_health, enemy_health], jnp.float32),
    )


def test_the_last_step_is_truncated_only_if_both_sides_survive():
    env = Smax("3m", num_allies=1, num_enemies=1, max_steps=1, won_battle_bonus=2.0)
    advance = jax.jit(env.advance)
    for healths, bonus, flags in [
        ((45, 45), 0, (False, True, False)),
        ((45, 9), 2, (True, False, True)),
        ((9, 45), 0, (True, False, False)),
        ((9, 9), 0, (True, False, False)),
    ]:
        _, outcome = advance(KEY, duel(env, *healths), jnp.array([FIRST_ATTACK]))
        assert (outcome.terminated, outcome.truncated, outcome.won) == flags
        assert outcome.reward[0] == pytest.approx(9 / 45 + bonus)


def test_state_scale_brings_features_near_one():
    env = Smax("smacv2_5_units")
    state = jax.jit(lambda key: env.observe_batch(env.initial_batch(key, 256)).state)(KEY)
    largest = np.abs(state / np.array(env.spec.state_scale)).max(0)
    assert 0.5 < largest[largest > 0].min() <= largest.max() < 1.2


def test_seeds_under_vmap_play_as_they_do_alone():
    env = Smax("smacv2_5_units")

    def run(key):
        states, _ = env.advance_batch(key, env.initial_batch(key, 3), jnp.full((3, 5), STOP))
        return env.observe_batch(states)

    keys = jax.random.split(KEY, 2)
    for together, alone in zip(jax.jit(jax.vmap(run))(keys), jax.jit(run)(keys[1]), strict=True):
        np.testing.assert_allclose(np.float32(together[1]), alone, atol=1e-4)


def test_draws_are_uniform_and_independent_even_for_consecutive_keys():
    keys = jax.vmap(jax.random.key)(jnp.arange(512))
    draws = np.asarray(jax.vmap(lambda key: uniform(key, (512,)))(keys))
    assert draws.min() >= 0 and draws.max() < 1
    for first, second in [(draws[::2], draws[1::2]), (draws[:, ::2], draws[:, 1::2])]:
        counts, _, _ = np.histogram2d(first.ravel(), second.ravel(), bins=16, range=[(0, 1)] * 2)
        chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
        assert abs(chi_square - 255) < 4 * np.sqrt(2 * 255)


def test_drawing_shows_living_units_and_their_shots():
    env = Smax("3m", num_allies=1, num_enemies=1)
    for enemy_health, units, shots in [(45, 2, 1), (0, 1, 0)]:
        state = duel(env, 45, enemy_health)._replace(action=jnp.array([FIRST_ATTACK, STOP]))
        axes = Figure().subplots()
        env.draw(axes, jax.device_get(state))
        assert (len(axes.patches), len(axes.lines)) == (units, shots)


def test_construction_needs_no_device_and_no_optional_library():
    program = (
        "import sys, jax; jax.config.update('jax_platforms', 'absent');"
        "from jmarl.envs.smax import MAPS, Smax; [Smax(name) for name in MAPS];"
        "assert not {'jaxmarl', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
