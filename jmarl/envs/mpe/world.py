"""What the particle tasks share: discs that accelerate, collide and talk on a plane."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import DenseEnv, Observation, Outcome
from jmarl.envs.mpe.readout import Readout, Signal
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete, size_mask
from jmarl.errors import require
from jmarl.kernels.reductions import total

DT = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
NUM_MOVES = 5  # stay, left, right, down, up
GOAL_COLOURS = ("tab:red", "tab:green", "tab:blue")

ActionKind = Literal["discrete", "continuous"]


class World(NamedTuple):
    """The state. Entities are the agents, then the landmarks."""

    pos: Array  # [entity, 2, env]
    vel: Array  # [agent, 2, env]
    step: Array  # int32 [env]
    goal: Array | None = None  # [speaker, landmark, env]; a colour, bright in the goal's channel
    message: Array | None = None  # [speaker, word, env]


@dataclass(frozen=True)
class Body:
    """An agent, or a landmark if it keeps the default acceleration."""

    radius: float
    colour: str
    acceleration: float = 0.0
    max_speed: float = np.inf


class ParticleEnv(DenseEnv):
    """A task lists its bodies, and writes `features` and `reward`."""

    family = "mpe"
    num_speakers = 0  # the first agents, each with a goal and a voice
    num_words = 0
    goal_shades = (0.0, 1.0)  # the dim and the bright channels of a goal's colour

    def __init__(
        self,
        agents: dict[str, Body],
        landmarks: list[Body],
        actions: ActionSpace,
        max_steps: int,
        *,
        num_solid: int = 0,  # the first entities, which collide with each other
        teams: tuple[str, ...] | None = None,
    ) -> None:
        require(max_steps >= 1, f"max_steps must be at least 1, not {max_steps}.")
        self.bodies = [*agents.values(), *landmarks]
        self.num_agents, self.num_landmarks = len(agents), len(landmarks)
        self.num_solid = num_solid
        radius = np.array([body.radius for body in self.bodies], np.float32)
        self.contact_distance = (radius[: len(agents), None] + radius)[..., None]
        self.acceleration = np.array([body.acceleration for body in agents.values()], np.float32)
        self.max_speed = np.array([body.max_speed for body in agents.values()], np.float32)

        shapes = {"pos": (len(self.bodies), 2), "vel": (len(agents), 2)}
        if self.num_speakers:
            shapes["goal"] = (self.num_speakers, len(landmarks))
            shapes["message"] = (self.num_speakers, self.num_words)
        self.readout = Readout(shapes, len(agents), self.features)
        self.spec = EnvSpec(
            agents=tuple(agents),
            obs_size=self.readout.size,
            actions=actions,
            max_steps=max_steps,
            fixed_length=True,
            teams=teams,
            family=self.family,
        )

    @abstractmethod
    def features(self, agent: int, fields: dict[str, Signal]) -> list[Signal]:
        """One agent's observation, in pieces, from the fields of `World` less their last axis."""

    @abstractmethod
    def reward(self, world: World) -> Array:
        """[agent, env]."""

    def decode(self, action: Array) -> tuple[Array, Array | None]:
        """[agent, env] or [agent, width, env] -> direction [agent, 2, env], and the message."""
        return direction(action), None

    def initial_batch(self, key: Array, num_envs: int) -> World:
        num_coordinates = 2 * len(self.bodies)
        draws = jax.random.uniform(key, (num_coordinates + self.num_speakers, num_envs))
        world = World(
            pos=2 * draws[:num_coordinates].reshape(-1, 2, num_envs) - 1,
            vel=jnp.zeros((self.num_agents, 2, num_envs), jnp.float32),
            step=jnp.zeros(num_envs, jnp.int32),
        )
        if not self.num_speakers:
            return world
        goal = (draws[num_coordinates:] * self.num_landmarks).astype(jnp.int32)
        dim, bright = self.goal_shades
        return world._replace(
            goal=dim + (bright - dim) * one_hot(goal, self.num_landmarks),
            message=jnp.zeros((self.num_speakers, self.num_words, num_envs), jnp.float32),
        )

    def advance_batch(self, key: Array, states: World, actions: Array) -> tuple[World, Outcome]:
        if isinstance(self.spec.actions, Continuous):
            actions = jnp.clip(actions, 0.0, 1.0)
        heading, message = self.decode(jnp.moveaxis(actions, 0, -1))
        force = heading * self.acceleration[:, None, None]
        if self.num_solid:
            force += self._contact_force(states.pos)
        # Positions move by the old velocity, so an action shows in them one step later.
        displacement = jnp.pad(states.vel * DT, [(0, self.num_landmarks), (0, 0), (0, 0)])
        world = states._replace(
            pos=states.pos + displacement,
            vel=self._limit_speed(states.vel * (1 - DAMPING) + force * DT),
            step=states.step + 1,
            message=message,
        )
        never = jnp.zeros(len(actions), bool)
        return world, Outcome(self.reward(world).T, never, world.step >= self.spec.max_steps, never)

    def observe_batch(self, states: World) -> Observation:
        space = self.spec.actions
        agents = (len(states.step), self.num_agents)
        legal = True if isinstance(space, MultiDiscrete) else size_mask(space.sizes)
        return Observation(
            obs=self.readout(states._asdict()),
            legal=jnp.broadcast_to(legal, (*agents, space.width)),
            alive=jnp.ones(agents, bool),
        )

    def _contact_force(self, pos: Array) -> Array:
        """[agent, 2, env]: a soft push out of every overlap."""
        agents, solids = pos[: self.num_agents], pos[: self.num_solid]
        distance = jnp.sqrt(squared_distances(agents, solids))
        overlap = self.contact_distance[:, : self.num_solid] - distance
        depth = jnp.logaddexp(0.0, overlap / CONTACT_MARGIN) * CONTACT_MARGIN
        # The floor gives no push, rather than NaN, from itself or a coincident body.
        strength = CONTACT_FORCE * depth / jnp.maximum(distance, 1e-12)
        return total((agents[:, None] - solids) * strength[:, :, None], axis=1)

    def _limit_speed(self, vel: Array) -> Array:
        if np.isinf(self.max_speed).all():
            return vel
        speed = jnp.sqrt(total(vel**2, axis=1))
        return vel / jnp.maximum(1.0, speed / self.max_speed[:, None])[:, None]

    def draw(self, axes: Any, state: World) -> None:
        """Draw one unbatched state on matplotlib axes."""
        from matplotlib.patches import Circle

        pos = np.asarray(state.pos)
        discs = [
            Circle(centre, body.radius, color=body.colour, alpha=0.7)
            for centre, body in zip(pos, self.bodies, strict=True)
        ]
        for disc in reversed(discs):  # agents on top
            axes.add_patch(disc)
        for speaker in range(self.num_speakers):
            goal, message = np.asarray(state.goal)[speaker], np.asarray(state.message)[speaker]
            discs[speaker].set_facecolor(GOAL_COLOURS[goal.argmax()])
            if message.any():
                axes.text(*pos[speaker], str(message.argmax()), ha="center", va="center")
        edge = max(1.25, np.abs(pos).max() + 0.25)
        axes.set(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal", xticks=[], yticks=[])


def action_space(kind: str, sizes: tuple[int, ...]) -> ActionSpace:
    return Continuous(sizes, low=0.0, high=1.0) if kind == "continuous" else Discrete(sizes)


def direction(move: Array) -> Array:
    """A chosen move [agent, env], or weights [agent, move, env] -> [agent, 2, env]."""
    if move.ndim == 3:
        return move[:, 2:NUM_MOVES:2] - move[:, 1:NUM_MOVES:2]
    backward = 2 * jax.lax.broadcasted_iota(jnp.int32, (1, 2, 1), 1) + 1
    return (move[:, None] == backward + 1).astype(jnp.float32) - (move[:, None] == backward)


def one_hot(index: Array, size: int) -> Array:
    """[n, env] -> [n, size, env]."""
    return jax.nn.one_hot(index, size, dtype=jnp.float32, axis=1)


def squared_distances(a: Array, b: Array) -> Array:
    """[a, 2, env], [b, 2, env] -> [a, b, env]."""
    return (a[:, None, 0] - b[:, 0]) ** 2 + (a[:, None, 1] - b[:, 1]) ** 2


def squared_goal_distance(world: World, seekers: Array) -> Array:
    """[speaker, env], from one position [speaker, 2, env] for each goal."""
    assert world.goal is not None
    to_landmarks = squared_distances(seekers, world.pos[len(world.vel) :])
    return total(jnp.where(world.goal > 0.5, to_landmarks, 0.0), axis=1)
