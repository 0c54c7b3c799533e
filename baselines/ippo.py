"""IPPO (de Witt et al., 2020): every agent runs PPO, with a critic on its own observations.

`ppo_loss` is the loss that `mappo.py` writes out. The defaults are quicker than the usual ones,
which are `experiment=paper_ippo`.

    python baselines/ippo.py env=mpe/spread seeds=8
"""

import optax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import policy_for
from jmarl.loops.ppo import ppo
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.settings import Fraction, NonNegative, Positive, PPOSettings, Size, settings
from jmarl.updates.learner import OPTIMIZERS, Metrics, Params, clipped
from jmarl.updates.policies import Gaussian
from jmarl.updates.ppo import Samples, ppo_loss


@settings
class Settings(PPOSettings):
    """`--help` prints the others. `PPOSettings` has tuned values for SMAX."""

    gamma: Fraction = 0.9
    gae_lambda: Fraction = 0.8
    lr: Positive = 3e-3
    clip: Positive = 0.2  # how far the probability ratio may move from 1
    epochs: Size = 2  # passes over each rollout
    minibatches: Size = 4  # updates per pass
    value_weight: NonNegative = 0.5
    entropy_weight: NonNegative = 0.01
    normalise_values: bool = True  # the critic predicts returns in units of their running moments


def build(cfg: Settings, env: Env) -> Trainer:
    env = with_history(env, cfg)
    policy = policy_for(env.spec, Gaussian)
    agents = AgentNetwork(cfg, env.spec, policy.outputs, gain=0.01)
    critic = AgentNetwork(cfg, env.spec, outputs=1, per_action=False)

    def loss(params: Params, samples: Samples) -> tuple[Array, Metrics]:
        outputs = agents.unroll(params["agents"], samples.batch)
        values = critic.unroll(params["critic"], samples.for_critic)
        weights = {"value_weight": cfg.value_weight, "entropy_weight": cfg.entropy_weight}
        return ppo_loss(policy, outputs, values, samples, clip=cfg.clip, **weights)

    def optimizer(lr: Array) -> optax.GradientTransformation:
        return clipped(OPTIMIZERS[cfg.optimizer](lr, eps=cfg.adam_eps), cfg.max_grad_norm)

    return ppo(env, cfg, policy, agents, critic, loss, optimizer=optimizer)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
