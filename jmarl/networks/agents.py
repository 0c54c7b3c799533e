"""One torso for a team, with shared or per-agent parameters."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.history import own_obs_size
from jmarl.envs.spec import Entities, EnvSpec
from jmarl.errors import require
from jmarl.networks.starformer import StARformer
from jmarl.networks.torsos import GRU, MLP, AnyModule, MinGRU, Torso
from jmarl.settings import NetworkSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params
from jmarl.updates.moments import Moments

# Rows of a batch: all of them, those that steps leave, and those that they reach.
ALL, NOW, LATER = slice(None), slice(None, -1), slice(1, None)
# Where `normalise` keeps statistics among a network's parameters; see `loops.tracking`.
OBS_MOMENTS, STATE_MOMENTS, RETURN_MOMENTS = "obs_moments", "state_moments", "return_moments"
TORSOS: dict[str, type[Torso]] = {
    "mlp": MLP,
    "gru": GRU,
    "mingru": MinGRU,
    "starformer": StARformer,
}


def entities_for(cfg: NetworkSettings, spec: EnvSpec) -> Entities | None:
    if cfg.encoder != "entity":
        return None
    require(
        spec.entities,
        "algo.encoder=entity, which several tasks at once imply, needs an environment that "
        "declares its entities: smax/… or mpe/spread.",
    )
    require(
        not cfg.needs.history and cfg.share_parameters,
        "algo.encoder=entity needs algo.torso=mlp, gru or mingru, and algo.share_parameters=true.",
    )
    return spec.entities


class AgentNetwork:
    """Maps each agent's observations to `outputs` numbers; by default, one per action.

    A critic clears `per_action`, which says that the outputs describe the actions. `torso` may
    be any Flax module, in place of the one that `cfg.torso` names; see `torsos.AnyModule`.
    """

    moments_key = OBS_MOMENTS

    def __init__(
        self,
        cfg: NetworkSettings,
        spec: EnvSpec,
        outputs: int | None = None,
        gain: float = 1.0,
        per_action: bool = True,
        torso: nn.Module | None = None,
    ) -> None:
        require(
            cfg.encoder not in ("cnn", "strided_cnn") or spec.grid_shape,
            f"algo.encoder={cfg.encoder} needs grid observations, and these are vectors.",
        )
        grid_shape = None if cfg.encoder == "dense" else spec.grid_shape
        entities, outputs = entities_for(cfg, spec), outputs or spec.actions.width
        targets = entities.targets if entities and per_action else 0
        self.num_agents, self.shared = spec.num_agents, cfg.share_parameters
        self.together = spec.num_agents if torso is not None and self.shared else 1  # rows
        self.width = outputs
        self.torso: Torso
        if torso is None:
            fields = outputs, gain, grid_shape, entities, targets
            self.torso = TORSOS[cfg.torso].for_spec(spec, cfg, *fields)
        else:
            require(not entities, "algo.encoder=entity is a part of jmarl's own torsos.")
            self.torso = AnyModule(cfg, outputs, gain, body=torso, agents=self.together)
        self.id_size = spec.num_agents if self.shared and cfg.agent_id and not entities else 0
        self.features = spec.obs_size + self.id_size
        # Entities are told absent by their zeros, which centring would move.
        self.normalised = own_obs_size(spec) * (getattr(cfg, "normalise", False) and not entities)
        self.channels = grid_shape[-1] if grid_shape else None

    def init(self, key: Array) -> Params:
        def one(key: Array) -> Params:
            memory = self.torso.initial_memory(self.together, self.features)
            x = jnp.zeros((1, self.together, self.features))
            first = jnp.ones(x.shape[:2], bool)
            return self.torso.init(key, memory, x, first)["params"]

        params = one(key) if self.shared else jax.vmap(one)(jax.random.split(key, self.num_agents))
        moments = {
            self.moments_key: Moments.empty(self.normalised),
            RETURN_MOMENTS: Moments.empty(1),
        }
        return params | moments if self.normalised else params

    def initial_memory(self, batch: int) -> Any:
        """A pytree of [batch, agent, ...]."""
        memory = self.torso.initial_memory(batch * self.num_agents, self.features)
        return jax.tree.map(lambda x: x.reshape(batch, self.num_agents, *x.shape[1:]), memory)

    def apply(self, params: Params, memory: Any, obs: Array, first: Array) -> tuple[Any, Array]:
        """obs [time, batch, agent, feature] and first [time, batch] -> the memory after them
        and outputs [time, batch, agent, output]."""
        if self.normalised:
            params = dict(params)
            moments, _ = params.pop(self.moments_key), params.pop(RETURN_MOMENTS)
            own, added = obs[..., : self.normalised], obs[..., self.normalised :]
            own = (
                moments.scale_grid(own, self.channels) if self.channels else moments.normalise(own)
            )
            obs = jnp.concatenate([own, added], -1)
        variables = {"params": params}
        if not self.shared:
            each: Any = jax.vmap(self.torso.apply, in_axes=(0, 1, 2, None), out_axes=(1, 2))
            return each(variables, memory, obs, first)
        steps, batch, agents = obs.shape[:3]
        if self.id_size:
            ids = jnp.broadcast_to(jnp.eye(agents, dtype=obs.dtype), (steps, batch, agents, agents))
            obs = jnp.concatenate([obs, ids], -1)
        result: Any = self.torso.apply(
            variables,
            jax.tree.map(lambda x: x.reshape(batch * agents, *x.shape[2:]), memory),
            obs.reshape(steps, batch * agents, -1),
            jnp.repeat(first, agents, axis=1),
        )
        memory = jax.tree.map(lambda x: x.reshape(batch, agents, *x.shape[1:]), result[0])
        return memory, result[1].reshape(steps, batch, agents, -1)

    def outputs(self, params: Params, memory: Any, obs: Array, first: Array, rows: slice) -> Array:
        """The outputs of `apply` for some `rows`, computing no more than they need."""
        if memory is None:
            return self.apply(params, None, obs[rows], first[rows])[1]
        needed = slice(rows.stop)
        return self.apply(params, memory, obs[needed], first[needed])[1][rows.start :]

    def inputs(self, batch: Batch) -> Array:
        return batch.obs

    def unroll(self, params: Params, batch: Batch, rows: slice = ALL) -> Array:
        """Outputs [row, batch, agent, output] for `batch`, from the memory that it carries."""
        memory = jax.tree.map(lambda x: x[0], batch.memory)
        return self.outputs(params, memory, self.inputs(batch), batch.first, rows)
