"""MATD3+BC: TD3+BC (Fujimoto and Gu, 2021) with a central critic of the joint action.

Each actor improves its own action, with the others' drawn from their current policies.

    python baselines/matd3_bc.py dataset=data/x.h5 seeds=8
"""

from jax import Array

from jmarl.envs import EnvSpec
from jmarl.loops.offline import Learning
from jmarl.loops.td3_bc import td3_bc, td3_policy
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.critics import CentralCritic
from jmarl.networks.entity_critic import EntityCritic
from jmarl.settings import TD3BCSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.offline import imitation_errors, td3_bc_loss


@settings
class Settings(TD3BCSettings):
    """The value's weight, the delay, targets and the networks are set in `TD3BCSettings`."""


def build(cfg: Settings, spec: EnvSpec) -> Learning:
    policy = td3_policy(cfg, spec)
    agents = AgentNetwork(cfg, spec, gain=0.01)
    kind = EntityCritic if cfg.encoder == "entity" else CentralCritic
    critic = kind(cfg, spec, policy.encode, heads=2)

    def actor_loss(outputs: Array, value: Array, batch: Batch) -> Array:
        return td3_bc_loss(value, imitation_errors(policy, outputs, batch), batch, cfg.value_weight)

    return td3_bc(cfg, policy, agents, critic, actor_loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
