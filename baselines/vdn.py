"""VDN (Sunehag et al., 2018): the team's value is the sum of the agents' utilities.

One TD error for the team trains them all, and each agent acts greedily on its own utility.

    python baselines/vdn.py env=mpe/spread seeds=8
"""

from typing import Any, ClassVar

from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import Presets, QSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params
from jmarl.updates.q_learning import additive, td_errors, td_loss


@settings
class Settings(QSettings):
    """Exploration, replay, targets and the agents' network are set in `QSettings`."""

    wide: ClassVar[Presets] = {"mpe/spread": {"dueling": True, "updates": 24}}


def build(s: Settings, env: Env) -> Trainer:
    env = with_history(env, s)
    spec = env.spec
    require_one_team(spec)
    agents = AgentNetwork(s, spec)

    def init_params(key: Array) -> Params:
        return {"agents": agents.init(key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        errors = td_errors(
            agents.unroll(params["agents"], batch),
            agents.unroll(target["agents"], batch),
            batch,
            mix=additive,
            gamma=s.gamma,
            td_lambda=s.td_lambda,
            double_q=s.double_q,
            components=components_of(spec),
        )
        return td_loss(errors, batch.valid, weight, s.huber_delta), errors

    actor = epsilon_greedy_actor(agents, spec, s)
    return off_policy(env, actor, s, *td_learner(s, init_params, loss))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
