"""VDN with CQL (Kumar et al., 2020): a penalty keeps unseen actions from looking best.

python baselines/vdn_cql.py dataset=data/x.h5 seeds=8
"""

from typing import Any

from jax import Array

from jmarl.envs import EnvSpec
from jmarl.loops.actors import components_of, greedy_q_actor, require_one_team
from jmarl.loops.off_policy import td_learner
from jmarl.loops.offline import Learning
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import CQLSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params
from jmarl.updates.offline import cql_penalty
from jmarl.updates.q_learning import additive, td_errors, td_loss


@settings
class Settings(CQLSettings):
    """The penalty, targets and the agents' network are set in `CQLSettings`."""


def build(cfg: Settings, spec: EnvSpec) -> Learning:
    require_one_team(spec)
    agents, components = AgentNetwork(cfg, spec), components_of(spec)

    def init_params(key: Array) -> Params:
        return {"agents": agents.init(key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        q = agents.unroll(params["agents"], batch)
        errors = td_errors(
            q,
            agents.unroll(target["agents"], batch),
            batch,
            mix=additive,
            gamma=cfg.gamma,
            td_lambda=cfg.td_lambda,
            double_q=cfg.double_q,
            components=components,
        )
        penalty = cql_penalty(
            cfg.penalty, q[:-1], batch, additive, key, cfg.cql_samples, components
        )
        return td_loss(errors, batch.valid, weight) + cfg.cql_weight * penalty, errors

    return Learning(greedy_q_actor(agents, spec), *td_learner(cfg, init_params, loss))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
