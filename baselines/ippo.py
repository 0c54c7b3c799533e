"""IPPO (de Witt et al., 2020): every agent runs PPO, with a critic on its own observations.

python baselines/ippo.py env=mpe/spread seeds=8
"""

from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import policy_for
from jmarl.loops.ppo import ppo
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import PPOSettings, settings
from jmarl.updates.learner import Metrics, Params
from jmarl.updates.policies import Gaussian
from jmarl.updates.ppo import Samples, ppo_loss


@settings
class Settings(PPOSettings):
    """Rollouts, epochs, clipping and the networks are set in `PPOSettings`."""


def build(s: Settings, env: Env) -> Trainer:
    env = with_history(env, s)
    policy = policy_for(env.spec, Gaussian)
    agents = AgentNetwork(s, env.spec, policy.outputs, gain=0.01)
    critic = AgentNetwork(s, env.spec, outputs=1, per_action=False)

    def loss(params: Params, samples: Samples) -> tuple[Array, Metrics]:
        outputs = agents.unroll(params["agents"], samples.batch)
        values = critic.unroll(params["critic"], samples.for_critic)
        weights = {"value_weight": s.value_weight, "entropy_weight": s.entropy_weight}
        return ppo_loss(policy, outputs, values, samples, clip=s.clip, **weights)

    return ppo(env, s, policy, agents, critic, loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
