"""What the off-policy actor-critics share: an actor and a critic that each have a learner."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jmarl.loops.trainer import Clock, only_if
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.critics import Critic
from jmarl.settings import ActionCriticSettings
from jmarl.updates.actor_critic import critic_loss
from jmarl.updates.batch import Batch
from jmarl.updates.learner import (
    Learner,
    Optimizer,
    Params,
    gradient_step,
    make_optimizer,
    move_target,
)


@dataclasses.dataclass(frozen=True)
class ActorCritic:
    cfg: ActionCriticSettings
    agents: AgentNetwork
    critic: Critic
    optimizer: Optimizer | None = None

    def init(self, key: Array, actor_target: bool = True) -> dict[str, Learner]:
        actor_key, critic_key = jax.random.split(key)
        actor, critic = {"agents": self.agents.init(actor_key)}, self.critic.init(critic_key)
        optimizer = make_optimizer(self.cfg, optimizer=self.optimizer)
        return {
            "actor": Learner(actor, optimizer.init(actor), actor if actor_target else None),
            "critic": Learner(critic, optimizer.init(critic), critic),
        }

    def fit_critic(
        self, critic: Learner, batch: Batch, goal: Array, weight: Array | None, clock: Clock
    ) -> tuple[Learner, Array, Array]:
        """One step towards `goal` [T, batch, column]. Returns the learner, loss and errors."""

        def loss(params: Params) -> tuple[Array, Array]:
            return critic_loss(self.critic.replayed(params, batch), goal, batch.valid, weight)

        return gradient_step(
            critic, loss, make_optimizer(self.cfg, clock.progress, None, self.optimizer)
        )

    def improve_actor(
        self, actor: Learner, loss: Callable[[Params], tuple[Array, Any]], clock: Clock
    ) -> tuple[Learner, Array, Any]:
        """One step down `loss(the agents' params)`. Returns the learner, the loss and its aux."""
        optimizer = make_optimizer(self.cfg, clock.progress, self.cfg.actor_lr, self.optimizer)
        return gradient_step(actor, lambda params: loss(params["agents"]), optimizer)

    def delayed(
        self,
        actor: Learner,
        critic: Learner,
        loss: Callable[[Params], Any],
        clock: Clock,
        delay: Any,
    ) -> tuple[dict[str, Learner], Array]:
        """Once in `delay` updates, improve the actor and move both targets. Also its loss."""

        def move(old: dict[str, Learner]) -> Any:
            improved, value, _ = self.improve_actor(old["actor"], loss, clock)
            new, moves = old | {"actor": improved}, clock.count // delay
            new = {name: self.follow(learner, moves) for name, learner in new.items()}
            return new, value * delay  # the log averages over skipped updates too

        return only_if(clock.ends(delay), move, {"actor": actor, "critic": critic})

    def follow(self, learner: Learner, count: Array) -> Learner:
        return move_target(learner, self.cfg.tau, count, self.cfg.target_period)
