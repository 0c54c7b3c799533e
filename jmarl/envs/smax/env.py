"""The SMAX environment: its options, episodes and rewards."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import DenseEnv, Observation, Outcome
from jmarl.envs.noise import uniform
from jmarl.envs.smax import features, spawn
from jmarl.envs.smax.combat import fight, separate
from jmarl.envs.smax.enemy import enemy_actions
from jmarl.envs.smax.entities import SmaxEntities
from jmarl.envs.smax.maps import build_scenario
from jmarl.envs.smax.state import FIRST_ATTACK, MAP_SIZE, STOP, Battle
from jmarl.envs.smax.units import UNIT_TYPES, Units, Values, units_of
from jmarl.envs.spec import Discrete, EnvSpec
from jmarl.errors import require, unknown
from jmarl.kernels.reductions import total

ATTACK_MODES = ("closest", "random")


class Smax(DenseEnv):
    """A team of allies against the scripted enemy: the game of JaxMARL 0.2's HeuristicEnemySMAX."""

    def __init__(
        self,
        map_name: str,
        *,
        see_enemy_actions: bool = True,
        walls_cause_death: bool = True,
        attack_mode: str = "closest",
        enemy_shoots: bool = True,
        won_battle_bonus: float = 1.0,
        max_steps: int = 101,  # what JaxMARL's limit of 100 plays
        num_allies: int | None = None,
        num_enemies: int | None = None,
        allies: Sequence[str] | None = None,
        enemies: Sequence[str] | None = None,
    ) -> None:
        if attack_mode not in ATTACK_MODES:
            raise unknown("attack_mode", attack_mode, ATTACK_MODES)
        require(math.isfinite(won_battle_bonus), "won_battle_bonus must be finite.")
        require(max_steps > 0, f"max_steps must be positive, not {max_steps}.")
        self.scenario = build_scenario(map_name, allies, enemies, num_allies, num_enemies)
        self.see_enemy_actions = see_enemy_actions
        self.walls_cause_death = walls_cause_death
        self.attack_mode = attack_mode
        self.enemy_shoots = enemy_shoots
        self.won_battle_bonus = float(won_battle_bonus)
        self.num_allies = len(self.scenario.allies)
        self.num_enemies = len(self.scenario.enemies)
        self.num_units = self.num_allies + self.num_enemies
        state_scale = features.state_scale(self.num_units)
        self.spec = EnvSpec(
            agents=tuple(f"ally_{i}" for i in range(self.num_allies)),
            obs_size=features.obs_size(self.num_units),
            actions=Discrete((FIRST_ATTACK + self.num_enemies,) * self.num_allies),
            max_steps=max_steps,
            state_size=len(state_scale),
            state_scale=state_scale,
            shared_reward=True,
            has_wins=True,
            family="smax",
            entities=SmaxEntities(self.num_allies, self.num_enemies),
            obs_bounds=(-2.0, 2.0),  # beyond ±1 only for a unit that stands outside the map
        )

    def initial_batch(self, key: Array, num_envs: int) -> Battle:
        shape = (self.num_units, num_envs)
        draws = uniform(key, (4 * self.num_units + spawn.LAYOUT_DRAWS, num_envs))
        layout_draw = draws[4 * self.num_units :]
        unit_draws = draws[: 4 * self.num_units].reshape(4, *shape)
        place_draw, (group_draw, kind_draw) = unit_draws[:2], unit_draws[2:]
        if self.scenario.random_positions:
            position = spawn.smacv2_positions(place_draw, group_draw, layout_draw, self.num_allies)
        else:
            position = spawn.facing_clusters(place_draw, self.num_allies)
        kind = None
        if self.scenario.random_types:
            kind = spawn.smacv2_kinds(kind_draw, self.num_allies)
        units = self._units(kind)
        position = separate(position, jnp.ones(shape, bool), units.radius)
        return Battle(
            position=position,
            health=jnp.broadcast_to(units.max_health, shape),
            cooldown=jnp.zeros(shape, jnp.float32),
            action=jnp.full(shape, STOP, jnp.int32),
            destination=MAP_SIZE - position[:, units.enemies],
            steps=jnp.zeros(num_envs, jnp.int32),
            kind=kind,
        )

    def advance_batch(self, key: Array, states: Battle, actions: Array) -> tuple[Battle, Outcome]:
        draws = uniform(key, (self.num_enemies + self.num_units, len(actions)))
        return self.play(states, actions, draws[: self.num_enemies], draws[self.num_enemies :])

    def play(
        self, before: Battle, actions: Array, enemy_draw: Array, reload_draw: Array
    ) -> tuple[Battle, Outcome]:
        """`advance_batch` with its uniform draws given, [enemy, env] and [unit, env]."""
        units = self._units(before.kind)
        replies = enemy_actions(
            before, units, enemy_draw, self.enemy_shoots, self.attack_mode == "closest"
        )
        action = jnp.concatenate([actions.T, replies], dtype=jnp.int32)
        after = fight(before, units, action, reload_draw, self.walls_cause_death)

        allies_left = total(after.health[units.allies]) > 0
        enemies_left = total(after.health[units.enemies]) > 0
        won = allies_left & ~enemies_left
        terminated = ~(allies_left & enemies_left)
        truncated = ~terminated & (after.steps >= self.spec.max_steps)
        health_lost = (before.health - after.health) / units.max_health
        reward = total(health_lost[units.enemies]) / self.num_enemies + won * self.won_battle_bonus
        return after, Outcome(
            jnp.broadcast_to(reward[:, None], actions.shape), terminated, truncated, won
        )

    def observe_batch(self, states: Battle) -> Observation:
        units = self._units(states.kind)
        return Observation(
            obs=features.observations(states, units, self.see_enemy_actions),
            legal=features.legal_actions(states, units),
            alive=states.health[units.allies].T > 0,
            state=features.global_state(states, units),
        )

    def draw(self, axes: Any, state: Battle) -> None:
        """Draw one unbatched state on matplotlib axes."""
        from jmarl.envs.smax.drawing import draw_battle  # matplotlib is slow to import

        kind = None if state.kind is None else np.asarray(state.kind)[:, None]
        draw_battle(axes, state, self._units(kind))

    def _units(self, kind: Values | None) -> Units:
        if kind is None:
            names = self.scenario.allies + self.scenario.enemies
            kind = np.array([[list(UNIT_TYPES).index(name)] for name in names], np.int32)
        return units_of(kind, self.num_allies)
