"""Tag: slow adversaries chase faster agents around obstacles."""

import jax.numpy as jnp
from jax import Array

from jmarl.envs.mpe.readout import Signal
from jmarl.envs.mpe.world import (
    NUM_MOVES,
    ActionKind,
    Body,
    ParticleEnv,
    World,
    action_space,
    squared_distances,
)
from jmarl.errors import require
from jmarl.kernels.reductions import total

ADVERSARY = Body(radius=0.075, colour="tab:red", acceleration=3.0, max_speed=1.0)
PREY = Body(radius=0.05, colour="tab:green", acceleration=4.0, max_speed=1.3)
OBSTACLE = Body(radius=0.2, colour="black")
TAG_REWARD = 10.0


class Tag(ParticleEnv):
    """Every adversary earns each tag. A prey pays for its own tags, and for leaving the arena."""

    family = "mpe/tag"

    def __init__(
        self,
        num_adversaries: int = 3,
        num_good_agents: int = 1,
        num_obstacles: int = 2,
        max_steps: int = 25,
        actions: ActionKind = "discrete",
    ) -> None:
        require(num_adversaries >= 1, f"num_adversaries must be at least 1, not {num_adversaries}.")
        require(num_good_agents >= 1, f"num_good_agents must be at least 1, not {num_good_agents}.")
        require(num_obstacles >= 0, f"num_obstacles must be at least 0, not {num_obstacles}.")
        self.num_adversaries = num_adversaries
        agents = {f"adversary_{i}": ADVERSARY for i in range(num_adversaries)}
        agents |= {f"agent_{i}": PREY for i in range(num_good_agents)}
        super().__init__(
            agents,
            [OBSTACLE] * num_obstacles,
            action_space(actions, (NUM_MOVES,) * len(agents)),
            max_steps,
            num_solid=len(agents) + num_obstacles,
            teams=("adversaries",) * num_adversaries + ("agents",) * num_good_agents,
        )

    def features(self, agent: int, fields: dict[str, Signal]) -> list[Signal]:
        pos, vel = fields["pos"], fields["vel"]
        offsets = pos.relative_to(pos[agent])
        seen = [
            vel[agent],
            pos[agent],
            offsets[self.num_agents :],
            offsets[: self.num_agents].without(agent),
        ]
        return [*seen, vel[-1]] if agent < self.num_adversaries else seen

    def reward(self, world: World) -> Array:
        adversaries = world.pos[: self.num_adversaries]
        prey = world.pos[self.num_adversaries : self.num_agents]
        touching = squared_distances(adversaries, prey) < (ADVERSARY.radius + PREY.radius) ** 2
        tags = TAG_REWARD * total(touching.astype(jnp.float32))  # [prey, env]
        earned = jnp.broadcast_to(total(tags), adversaries[:, 0].shape)
        return jnp.concatenate([earned, -tags - total(_boundary_cost(jnp.abs(prey)), axis=1)])


def _boundary_cost(reach: Array) -> Array:
    """Nothing within 0.9 of the centre, rising linearly to 1 at the edge, then up to 10."""
    beyond = jnp.minimum(jnp.exp(2 * reach - 2), 10.0)
    return jnp.where(reach < 1.0, 10 * jnp.maximum(reach - 0.9, 0.0), beyond)
