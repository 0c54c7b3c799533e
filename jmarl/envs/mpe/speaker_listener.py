"""Speaker and listener: one sees the goal but cannot move; the other moves but cannot see it."""

import jax.numpy as jnp
from jax import Array

from jmarl.envs.mpe.readout import Signal
from jmarl.envs.mpe.world import (
    GOAL_COLOURS,
    NUM_MOVES,
    ActionKind,
    Body,
    ParticleEnv,
    World,
    action_space,
    direction,
    one_hot,
    squared_goal_distance,
)
from jmarl.envs.spec import Continuous

SPEAKER, LISTENER = 0, 1


class SpeakerListener(ParticleEnv):
    """Both agents pay the listener's squared distance to the goal."""

    family = "mpe/speaker_listener"
    num_speakers = 1
    num_words = 3
    goal_shades = (0.15, 0.65)

    def __init__(self, max_steps: int = 25, actions: ActionKind = "discrete") -> None:
        super().__init__(
            {
                "speaker_0": Body(0.075, "black"),
                "listener_0": Body(0.075, "grey", acceleration=5.0),
            },
            [Body(0.04, colour) for colour in GOAL_COLOURS],
            action_space(actions, (self.num_words, NUM_MOVES)),
            max_steps,
        )

    def decode(self, action: Array) -> tuple[Array, Array]:
        if isinstance(self.spec.actions, Continuous):
            return direction(action), action[:LISTENER, : self.num_words]
        return direction(action), one_hot(action[:LISTENER], self.num_words)

    def features(self, agent: int, fields: dict[str, Signal]) -> list[Signal]:
        if agent == SPEAKER:
            return [fields["goal"]]
        pos = fields["pos"]
        return [fields["vel"][agent], pos[2:].relative_to(pos[agent]), fields["message"]]

    def reward(self, world: World) -> Array:
        cost = squared_goal_distance(world, world.pos[LISTENER, None])
        return jnp.broadcast_to(-cost, (2, len(world.step)))
