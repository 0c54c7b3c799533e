"""Steps per second of the native environments beside JaxMARL's and Jumanji's.

    python benchmarks/envs.py [--only lbf rware ...]

Both sides play random actions, drawn before the scan, reset by themselves, and write every
observation, mask and reward to memory. Foraging and the warehouse need `pip install jumanji`.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from measure import print_header, print_row

from jmarl.envs import Env, make_env
from jmarl.updates.choices import best_legal

SMAX, JUMANJI = "HeuristicEnemySMAX", "jumanji"
CASES: list[tuple[str, dict[str, Any], str, dict[str, Any], int]] = [
    ("mpe/spread", {}, "MPE_simple_spread_v3", {}, 1024),
    ("mpe/spread", {}, "MPE_simple_spread_v3", {}, 16),
    (
        "mpe/spread",
        {"num_agents": 10},
        "MPE_simple_spread_v3",
        {"num_agents": 10, "num_landmarks": 10},
        1024,
    ),
    ("mpe/reference", {}, "MPE_simple_reference_v3", {}, 1024),
    ("mpe/speaker_listener", {}, "MPE_simple_speaker_listener_v4", {}, 1024),
    ("mpe/tag", {}, "MPE_simple_tag_v3", {}, 1024),
    ("smax/2s3z", {}, SMAX, {"map_name": "2s3z"}, 128),
    ("smax/27m_vs_30m", {}, SMAX, {"map_name": "27m_vs_30m"}, 32),
    ("smax/smacv2_10_units", {}, SMAX, {"map_name": "smacv2_10_units"}, 64),
    ("overcooked/cramped_room", {}, "overcooked", {"layout": "cramped_room"}, 64),
    ("overcooked/counter_circuit", {}, "overcooked", {"layout": "counter_circuit"}, 64),
    ("overcooked/cramped_room", {"compact": True}, "overcooked", {"layout": "cramped_room"}, 64),
    *((name, {}, JUMANJI, {}, 128) for name in ("lbf/8x8-2p-2f-coop", "lbf/15x15-4p-5f")),
    *((name, {}, JUMANJI, {}, 128) for name in ("rware/tiny-2ag", "rware/small-4ag")),
]
STEPS = 25
Play = Callable[[Array, Array], Any]  # key, action noise [time, env, agent, ...] -> trajectory


def native_play(env: Env, envs: int) -> Play:
    def play(key: Array, noise: Array) -> Any:
        def step(states: Any, drawn: Any) -> Any:
            key, noise, spare = drawn
            seen = env.observe_batch(states)
            states, outcome = env.advance_batch(key, states, _action(noise, seen.legal))
            if spare is not None:
                states = env.select_batch(outcome.terminated | outcome.truncated, spare, states)
            return states, (seen, outcome.reward)

        keys, reset_keys = jax.random.split(key, (2, STEPS))
        # As in training, episodes of a fixed length reset between scans.
        reset = jax.vmap(lambda key: env.initial_batch(key, envs))
        spare = None if env.spec.fixed_length else reset(reset_keys)
        return jax.lax.scan(step, env.initial_batch(key, envs), (keys, noise, spare))

    return play


def jaxmarl_play(env: Any, envs: int, masked: bool) -> Play:
    def one_step(key: Array, state: Any, noise: Array) -> Any:
        legal = env.get_avail_actions(state) if masked else dict.fromkeys(env.agents)
        actions = {agent: _action(noise[i], legal[agent]) for i, agent in enumerate(env.agents)}
        obs, state, reward, _, _ = env.step(key, state, actions)
        return state, (obs, legal, reward)

    def play(key: Array, noise: Array) -> Any:
        _, states = jax.vmap(env.reset)(jax.random.split(key, envs))
        drawn = jax.random.split(key, (STEPS, envs)), noise
        return jax.lax.scan(lambda s, d: jax.vmap(one_step)(d[0], s, d[1]), states, drawn)

    return play


def jumanji_play(name: str, envs: int) -> Play:
    """Its nearest task to jmarl's `name`. Its rules differ a little, and it also gives masks."""
    from jumanji.environments import LevelBasedForaging, RobotWarehouse
    from jumanji.environments.routing.lbf.generator import RandomGenerator as Field
    from jumanji.environments.routing.robot_warehouse.generator import RandomGenerator as Floor
    from jumanji.wrappers import AutoResetWrapper

    own: Any = make_env(name)
    peer: Any
    if name.startswith("lbf/"):
        sizes = {"num_agents": own.players, "num_food": own.foods, "force_coop": own.coop}
        peer = LevelBasedForaging(Field(grid_size=own.side, fov=own.sight, **sizes), time_limit=50)
    else:
        blocks = {
            "shelf_rows": own.rows // 9,
            "shelf_columns": own.columns // 3,
            "column_height": 8,
        }
        sizes = {"num_agents": own.robots, "sensor_range": 1, "request_queue_size": own.requests}
        peer = RobotWarehouse(Floor(**blocks, **sizes))
    env = AutoResetWrapper(peer)

    def step(states: Any, actions: Array) -> Any:
        states, found = jax.vmap(env.step)(states, actions)
        return states, (found.observation, found.reward)

    def play(key: Array, noise: Array) -> Any:
        keys = jax.random.key_data(jax.random.split(key, envs))
        return jax.lax.scan(step, jax.vmap(env.reset)(keys)[0], noise)

    return play


def _action(noise: Array, legal: Any) -> Array:
    """Integer noise is the action already; scores choose among the legal ones."""
    return noise if noise.dtype == jnp.int32 else best_legal(noise, legal)


def steps_per_second(play: Play, noise: Array) -> float:
    run, key = jax.jit(play), jax.random.key(0)
    times: list[float] = []
    jax.block_until_ready(run(key, noise))
    while sum(times) < 1 or len(times) < 3:
        began = time.perf_counter()
        jax.block_until_ready(run(key, noise))
        times.append(time.perf_counter() - began)
    return noise.shape[0] * noise.shape[1] / sorted(times)[len(times) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of names")
    only = tuple(parser.parse_args().only)
    print_header("Environment", "Environments", "jmarl steps/s", "Peer's steps/s", "Ratio")
    for name, options, peer_name, peer_options, envs in CASES:
        if not name.startswith(only):
            continue
        env = make_env(name, **options)
        space: Any = env.spec.actions
        shape, key, masked = (
            (STEPS, envs, env.spec.num_agents),
            jax.random.key(1),
            peer_name == SMAX,
        )
        if masked:
            noise = jax.random.uniform(key, (*shape, space.width))
        else:
            noise = jax.random.randint(key, shape, 0, jnp.array(space.sizes))
        own = steps_per_second(native_play(env, envs), noise)
        if peer_name == JUMANJI:
            other = steps_per_second(jumanji_play(name, envs), noise)
        else:
            peer: Any = make_env(f"jaxmarl/{peer_name}", **peer_options)
            other = steps_per_second(jaxmarl_play(peer.inner, envs, masked), noise)
        label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
        print_row([label, envs, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.1f}"])


if __name__ == "__main__":
    main()
