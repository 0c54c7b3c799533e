"""SMAX is the same game as JaxMARL's: step by step, at reset and over whole episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxmarl.environments.smax import HeuristicEnemySMAX, smax_env
from numpy.testing import assert_allclose, assert_array_equal

from jmarl.envs.smax import MAPS, Smax
from jmarl.envs.smax.combat import TICK, TICKS_PER_STEP
from jmarl.envs.smax.state import EAST, FIRST_ATTACK, MAP_SIZE, STOP, Battle
from jmarl.envs.smax.units import NUM_KINDS, UNIT_TYPES

SHARED_OPTIONS = (
    "see_enemy_actions",
    "walls_cause_death",
    "attack_mode",
    "enemy_shoots",
    "won_battle_bonus",
)
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]])


def kinds_of(scenario):
    names = scenario.allies + scenario.enemies
    return [0 if scenario.random_types else list(UNIT_TYPES).index(name) for name in names]


def peer_of(env):
    scenario = smax_env.Scenario(
        jnp.array(kinds_of(env.scenario), jnp.uint8),
        env.num_allies,
        env.num_enemies,
        env.scenario.random_positions,
        env.scenario.random_types,
    )
    options = {name: getattr(env, name) for name in SHARED_OPTIONS}
    return HeuristicEnemySMAX(scenario=scenario, max_steps=env.spec.max_steps - 1, **options)


def by_agent(peer, values):
    return jnp.stack([values[agent] for agent in peer.agents], axis=1)


def peer_legal(peer, states):
    return by_agent(peer, jax.vmap(peer.get_avail_actions)(states)) > 0


def peer_step(peer, keys, states, actions):
    return jax.vmap(peer.step_env)(keys, states, dict(zip(peer.agents, actions.T, strict=True)))


def as_battle(env, states):
    """A batch of JaxMARL's states in our form."""
    world, memory = states.state, states.enemy_policy_state
    position = world.unit_positions.T
    move = (world.prev_movement_actions[..., None, :] - MOVES) ** 2
    action = jnp.where(
        world.prev_attack_actions > 0, world.prev_attack_actions, move.sum(-1).argmin(-1)
    )
    # JaxMARL sets the destination during the first step.
    opposite = MAP_SIZE - position[:, env.num_allies :]
    return Battle(
        position=position,
        health=world.unit_health.T,
        cooldown=world.unit_weapon_cooldowns.T,
        action=action.T,
        destination=jnp.where(world.step == 0, opposite, memory.default_target.T),
        steps=world.step,
        kind=world.unit_types.T.astype(jnp.int32) if env.scenario.random_types else None,
    )


def peer_draws(env, key):
    """JaxMARL's draws from `key`: [enemy] to follow and to attack, [tick, unit] to reload."""
    uniform = jax.vmap(jax.random.uniform)
    key, enemy_key = jax.random.split(key)
    enemy_keys = jax.vmap(jax.random.split)(jax.random.split(enemy_key, env.num_enemies))

    def tick(key, _):
        key, tick_key = jax.random.split(key)
        return key, uniform(jax.random.split(tick_key, env.num_units))

    _, reload = jax.lax.scan(tick, key, length=TICKS_PER_STEP)
    return 1 - uniform(enemy_keys[:, 0]), 1 - uniform(enemy_keys[:, 1]), reload


def charge(legal):
    """Shoot the first enemy in reach, or else walk east."""
    attacks = legal[..., FIRST_ATTACK:]
    walk = jnp.where(legal[..., EAST], EAST, STOP)
    return jnp.where(attacks.any(-1), FIRST_ATTACK + attacks.argmax(-1), walk)


def mixed_actions(key, legal):
    """Most teams charge; others act at random, legally or not, or run into one of the walls."""
    env = jnp.arange(len(legal))[:, None]
    any_action = jax.random.randint(key, legal.shape[:2], 0, legal.shape[2])
    legal_action = jax.random.categorical(key, jnp.where(legal, 0, -jnp.inf))
    styles = [any_action, legal_action, env // 8 % 4]
    return jnp.select([env % 8 == i for i in range(3)], styles, charge(legal))


def compare_steps(env, num_envs=128, num_steps=45):
    """Replay each step of JaxMARL's battles, with its draws. Returns how often each event arose."""
    peer, enemies = peer_of(env), slice(env.num_allies, None)

    @jax.jit
    def step(key, states):
        action_key, key = jax.random.split(key)
        keys = jax.random.split(key, num_envs)
        actions = mixed_actions(action_key, peer_legal(peer, states))
        obs, after, rewards, dones, _ = peer_step(peer, keys, states, actions)
        seen = (
            by_agent(peer, obs),
            peer_legal(peer, after),
            ~by_agent(peer, dones),
            obs["world_state"],
        )
        draws = jax.vmap(lambda key: peer_draws(env, key), out_axes=-1)(keys)
        battles = as_battle(env, states), as_battle(env, after)
        return after, battles, actions, draws, seen, by_agent(peer, rewards), dones["__all__"]

    play, observe = jax.jit(env.play), jax.jit(env.observe_batch)
    _, states = jax.jit(jax.vmap(peer.reset))(jax.random.split(jax.random.key(0), num_envs))
    events = dict.fromkeys(["win", "loss", "draw", "timeout", "wall", "kept_target"], 0)
    playing = np.ones(num_envs, bool)
    for key in jax.random.split(jax.random.key(1), num_steps):
        states, *results = step(key, jax.device_get(states))  # weak types would compile twice
        (before, after), actions, (follow, attack, reload), seen, reward, done = jax.device_get(
            results
        )
        for ours, theirs in zip(observe(after), seen, strict=True):
            assert_allclose(np.float32(ours), theirs, atol=1e-6)

        enemy_draw = np.where(after.action[enemies] >= FIRST_ATTACK, attack, follow)
        # JaxMARL draws a reload time in every tick. A trial step shows the tick of each shot.
        early, late = (
            play(before, actions, enemy_draw, np.full_like(reload[0], u))[0].cooldown
            for u in (0, 1)
        )
        shortest = env._units(before.kind).reload - TICK
        shot_tick = np.rint((early - shortest) / TICK).astype(int) + TICKS_PER_STEP - 1
        shot_tick = np.where(early != late, shot_tick, 0)
        reload_draw = np.take_along_axis(reload, shot_tick[None], axis=0)[0]
        ours, outcome = jax.device_get(play(before, actions, enemy_draw, reload_draw))

        acting = before.health > 0
        assert_array_equal(ours.action[acting], after.action[acting])
        assert_array_equal(ours.health, after.health)
        assert_array_equal(ours.steps, after.steps)
        assert_allclose(ours.position, after.position, atol=2e-3)
        assert_allclose(ours.cooldown, after.cooldown, atol=1e-5)
        assert_allclose(ours.destination, after.destination, atol=1e-5)
        if env.enemy_shoots:
            memory = np.asarray(states.enemy_policy_state.last_attacked_enemy).T
            our_memory = np.maximum(ours.action[enemies] - FIRST_ATTACK, -1)
            assert_array_equal(our_memory[acting[enemies]], memory[acting[enemies]])

        alive = after.health > 0
        allies_left, enemies_left = alive[: env.num_allies].any(0), alive[enemies].any(0)
        assert_allclose(outcome.reward, reward, atol=1e-6)
        assert_array_equal(outcome.terminated | outcome.truncated, done)
        assert_array_equal(outcome.truncated, done & allies_left & enemies_left)
        assert_array_equal(outcome.won, allies_left & ~enemies_left)

        happened = {
            "win": outcome.won,
            "loss": ~allies_left & enemies_left,
            "draw": ~allies_left & ~enemies_left,
            "timeout": outcome.truncated,
            "wall": acting & np.isin(after.position, (0, MAP_SIZE)).any(0),
            "kept_target": ((after.action == before.action) & (after.action > STOP))[enemies],
        }
        for name, where in happened.items():
            events[name] += (where & playing).sum()
        playing &= ~done
    return events


STEP_CASES = [
    ("3m", {"max_steps": 16}, "win loss draw timeout wall kept_target"),
    ("smacv2_5_units", {"attack_mode": "random", "won_battle_bonus": 0.25}, "win loss wall"),
    (
        "2s3z",
        {"num_enemies": 3, "see_enemy_actions": False, "walls_cause_death": False},
        "win wall kept_target",
    ),
    ("3s_vs_5z", {"enemy_shoots": False, "max_steps": 40}, "timeout wall"),
]


@pytest.mark.parametrize(
    ("name", "options", "expected"), STEP_CASES, ids=[c[0] for c in STEP_CASES]
)
@pytest.mark.slow(every=2)
def test_every_step_matches(name, options, expected):
    events = compare_steps(Smax(name, **options))
    assert all(events[event] > 0 for event in expected.split()), events


def test_maps_and_defaults_match():
    assert set(MAPS) == set(smax_env.MAP_NAME_TO_SCENARIO)
    for name, theirs in smax_env.MAP_NAME_TO_SCENARIO.items():
        ours = MAPS[name]
        assert kinds_of(ours) == theirs.unit_types.tolist()
        assert (len(ours.allies), len(ours.enemies)) == (theirs.num_allies, theirs.num_enemies)
        assert ours.random_positions == theirs.smacv2_position_generation
        assert ours.random_types == theirs.smacv2_unit_type_generation
    env, peer = Smax("3m"), HeuristicEnemySMAX()
    assert env.spec.max_steps == peer.max_steps + 1
    assert all(getattr(env, name) == getattr(peer, name) for name in SHARED_OPTIONS)


def largest_cdf_gap(a, b):
    """The Kolmogorov-Smirnov statistic of two samples."""
    points = np.concatenate([a, b])
    cdf_a, cdf_b = (np.searchsorted(np.sort(s), points, side="right") / len(s) for s in (a, b))
    return np.abs(cdf_a - cdf_b).max()


def compare_resets(env, num_envs=8192):
    """Each coordinate, each distance between two units, and which units share a type."""
    keys = jax.random.split(jax.random.key(2), num_envs)
    peer = peer_of(env)
    theirs = jax.jit(lambda keys: as_battle(env, jax.vmap(peer.reset)(keys)[1]))(keys)
    ours = jax.jit(env.initial_batch, static_argnums=1)(keys[0], num_envs)

    def statistics(battle):
        battle = jax.device_get(battle)
        first, second = np.triu_indices(env.num_units, 1)
        yield from battle.position.reshape(-1, num_envs)
        yield from np.hypot(*(battle.position[:, first] - battle.position[:, second]))
        yield from (
            (battle.destination + battle.position[:, env.num_allies :])
            .reshape(-1, num_envs)
            .round(3)
        )
        yield from [*battle.health, *battle.cooldown, *battle.action, battle.steps]
        if battle.kind is not None:
            yield from battle.kind
            yield from (battle.kind[first] - battle.kind[second]) % NUM_KINDS

    # Samples of one distribution exceed this once in a million comparisons.
    limit = np.sqrt(np.log(2e6) / num_envs)
    for a, b in zip(statistics(ours), statistics(theirs), strict=True):
        assert largest_cdf_gap(a, b) < limit


@pytest.mark.parametrize(
    ("name", "options"),
    [("2s3z", {}), ("smacv2_5_units", {"num_allies": 4}), ("smacv2_5_units", {"num_enemies": 3})],
)
def test_resets_match_in_distribution(name, options):
    compare_resets(Smax(name, **options))


def compare_episodes(env, num_envs=2048):
    """Whole episodes of `charge`, each side with its own draws. Returns both sets of means."""
    peer = peer_of(env)

    def our_step(key, states):
        states, outcome = env.advance_batch(key, states, charge(env.observe_batch(states).legal))
        return states, outcome.reward[:, 0], outcome.won, outcome.terminated | outcome.truncated

    def their_step(key, states):
        keys, actions = jax.random.split(key, num_envs), charge(peer_legal(peer, states))
        _, states, rewards, dones, _ = peer_step(peer, keys, states, actions)
        allies, enemies = jnp.split(states.state.unit_alive, [env.num_allies], axis=1)
        return states, rewards["ally_0"], allies.any(1) & ~enemies.any(1), dones["__all__"]

    def totals(step, states):
        """[return, win, length] of each first episode."""
        step, playing, total = jax.jit(step), np.ones(num_envs, bool), np.zeros((3, num_envs))
        for key in jax.random.split(jax.random.key(3), env.spec.max_steps):
            states, reward, won, done = step(key, jax.device_get(states))
            total += playing * np.array([reward, won, playing])
            playing &= ~np.asarray(done)
            if not playing.any():
                return total
        raise AssertionError("An episode outlasted max_steps.")

    keys = jax.random.split(jax.random.key(4), num_envs)
    ours = totals(our_step, jax.jit(env.initial_batch, static_argnums=1)(keys[0], num_envs))
    theirs = totals(their_step, jax.jit(jax.vmap(peer.reset))(keys)[1])
    error = np.sqrt((ours.var(1) + theirs.var(1)) / num_envs)
    assert (np.abs(ours.mean(1) - theirs.mean(1)) <= 4 * error).all(), (
        ours.mean(1),
        theirs.mean(1),
    )
    return ours.mean(1), theirs.mean(1)


def test_scripted_policy_scores_the_same():
    (_, win_rate, _), _ = compare_episodes(Smax("3m"))
    assert 0.05 < win_rate < 0.95
