"""Reference: each agent knows only the other's goal, and must tell it."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jmarl.envs.mpe.readout import Signal
from jmarl.envs.mpe.world import (
    GOAL_COLOURS,
    NUM_MOVES,
    Body,
    ParticleEnv,
    World,
    direction,
    one_hot,
    squared_goal_distance,
)
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, MultiDiscrete
from jmarl.errors import require
from jmarl.kernels.reductions import total


class Reference(ParticleEnv):
    """An agent pays `local_ratio` of its partner's distance to goal, and the rest of the mean."""

    family = "mpe/reference"
    num_speakers = 2
    num_words = 10
    goal_shades = (0.25, 0.75)

    def __init__(
        self,
        local_ratio: float = 0.5,
        max_steps: int = 25,
        actions: Literal["discrete", "multi_discrete", "continuous"] = "discrete",
    ) -> None:
        require(0 <= local_ratio <= 1, f"local_ratio must be between 0 and 1, not {local_ratio}.")
        self.local_ratio = local_ratio
        spaces: dict[str, ActionSpace] = {
            "discrete": Discrete((NUM_MOVES * self.num_words,) * 2),
            "multi_discrete": MultiDiscrete((NUM_MOVES, self.num_words)),
            "continuous": Continuous((NUM_MOVES + self.num_words,) * 2, low=0.0, high=1.0),
        }
        super().__init__(
            {f"agent_{i}": Body(0.15, "black", acceleration=5.0) for i in range(2)},
            [Body(0.2, colour) for colour in GOAL_COLOURS],
            spaces[actions],
            max_steps,
        )

    def decode(self, action: Array) -> tuple[Array, Array]:
        if isinstance(self.spec.actions, Continuous):
            return direction(action), action[:, NUM_MOVES:]
        if isinstance(self.spec.actions, MultiDiscrete):
            move, word = action[:, 0], action[:, 1]
        else:
            word = action // NUM_MOVES
            move = action - word * NUM_MOVES
        return direction(move), one_hot(word, self.num_words)

    def features(self, agent: int, fields: dict[str, Signal]) -> list[Signal]:
        pos, partner = fields["pos"], 1 - agent
        return [
            fields["vel"][agent],
            pos[2:].relative_to(pos[agent]),
            fields["goal"][partner],
            fields["message"][partner],
        ]

    def reward(self, world: World) -> Array:
        distance = jnp.sqrt(squared_goal_distance(world, world.pos[:2]))
        return -self.local_ratio * distance[::-1] - (1 - self.local_ratio) * total(distance) / 2
