"""Cooperative navigation: cover every landmark without colliding."""

from dataclasses import dataclass, replace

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
from jmarl.kernels.reductions import least, total

AGENT = Body(radius=0.15, colour="tab:blue", acceleration=5.0)
LANDMARK = Body(radius=0.05, colour="black")


@dataclass(frozen=True)
class SpreadEntities:
    """An entity is its offset or position, then its length and a 1, so that it is never absent."""

    agents: int
    landmarks: int
    targets: int = 0

    def observed(self, obs: Array) -> tuple[Array, Array, Array]:
        pairs = obs.reshape(*obs.shape[:-1], -1, 2)[..., 2 : 1 + self.landmarks + self.agents, :]
        landmarks, allies = jnp.split(_present(pairs), [self.landmarks], -2)
        return obs[..., :4], allies, landmarks

    def in_state(self, state: Array) -> tuple[Array, Array]:
        own, _, landmarks = self.observed(state.reshape(*state.shape[:-1], self.agents, -1))
        return _present(own), _present(landmarks[..., 0, :, :2] + own[..., :1, 2:])


def _present(x: Array) -> Array:
    length = jnp.linalg.norm(x[..., -2:], axis=-1, keepdims=True)
    return jnp.concatenate([x, length, jnp.ones_like(length)], -1)


class Spread(ParticleEnv):
    """An agent pays `local_ratio` per collision, and the rest per distance left uncovered."""

    family = "mpe/spread"

    def __init__(
        self,
        num_agents: int = 3,
        num_landmarks: int | None = None,
        local_ratio: float = 0.5,
        max_steps: int = 25,
        actions: ActionKind = "discrete",
    ) -> None:
        num_landmarks = num_agents if num_landmarks is None else num_landmarks
        require(num_agents >= 1, f"num_agents must be at least 1, not {num_agents}.")
        require(num_landmarks >= 1, f"num_landmarks must be at least 1, not {num_landmarks}.")
        require(0 <= local_ratio <= 1, f"local_ratio must be between 0 and 1, not {local_ratio}.")
        self.local_ratio = local_ratio
        super().__init__(
            {f"agent_{i}": AGENT for i in range(num_agents)},
            [LANDMARK] * num_landmarks,
            action_space(actions, (NUM_MOVES,) * num_agents),
            max_steps,
            num_solid=num_agents,
        )
        self.spec = replace(self.spec, entities=SpreadEntities(num_agents, num_landmarks))

    def features(self, agent: int, fields: dict[str, Signal]) -> list[Signal]:
        pos = fields["pos"]
        offsets = pos.relative_to(pos[agent])
        return [
            fields["vel"][agent],
            pos[agent],
            offsets[self.num_agents :],
            offsets[: self.num_agents].without(agent),
            Signal.zeros(2 * (self.num_agents - 1)),  # the others' messages, in a silent task
        ]

    def reward(self, world: World) -> Array:
        agents, landmarks = world.pos[: self.num_agents], world.pos[self.num_agents :]
        uncovered = total(jnp.sqrt(least(squared_distances(agents, landmarks))))
        touching = squared_distances(agents, agents) < (2 * AGENT.radius) ** 2
        collisions = total(touching.astype(jnp.float32)) - 1  # each agent touches itself
        return -self.local_ratio * collisions - (1 - self.local_ratio) * uncovered
