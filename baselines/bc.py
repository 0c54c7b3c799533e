"""Behaviour cloning: every agent imitates its actions in the data.

With `algo.torso=starformer algo.conditioning=return_to_go`, it imitates given the return that each
episode went on to earn, and then plays asking for a high one.

    python baselines/bc.py dataset=data/x.h5 seeds=8
"""

from typing import Any, ClassVar

from jax import Array

from jmarl.envs import EnvSpec
from jmarl.loops.actors import policy_for, stochastic_actor
from jmarl.loops.offline import Learning
from jmarl.loops.trainer import Clock
from jmarl.networks.agents import NOW, AgentNetwork
from jmarl.settings import OfflineSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Params, gradient_step, make_optimizer
from jmarl.updates.offline import bc_loss
from jmarl.updates.policies import Deterministic


@settings
class Settings(OfflineSettings):
    """Batches and the network are set in `OfflineSettings`."""

    supervised: ClassVar[bool] = True


def build(cfg: Settings, spec: EnvSpec) -> Learning:
    policy = policy_for(spec, Deterministic)
    agents = AgentNetwork(cfg, spec, gain=0.01)

    def init(key: Array) -> Learner:
        params = {"agents": agents.init(key)}
        return Learner(params, make_optimizer(cfg).init(params))

    def update(learner: Learner, batch: Batch, weight: None, clock: Clock) -> Any:
        def loss(params: Params) -> tuple[Array, None]:
            return bc_loss(policy, agents.unroll(params["agents"], batch, NOW), batch), None

        learner, value, _ = gradient_step(learner, loss, make_optimizer(cfg, clock.progress))
        return learner, {"loss": value}, None

    return Learning(stochastic_actor(agents, policy), init, update)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
