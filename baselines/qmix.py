"""QMIX (Rashid et al., 2018): agents' utilities, mixed monotonically into one team value.

The mixer sees the global state and is used only in training. Because it is monotonic in every
utility, each agent's greedy action is also the team's.

    python baselines/qmix.py env=mpe/spread seeds=8
"""

from typing import Any, ClassVar

import jax
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import off_policy, td_learner
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.mixers import Mixer
from jmarl.settings import MixerSettings, Positive, Presets, QSettings, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params
from jmarl.updates.q_learning import td_errors, td_loss


@settings
class Settings(QSettings, MixerSettings):
    """`QSettings` sets exploration, replay, targets and the agents; `MixerSettings` the mixer."""

    # In MPE's unbounded states a rare outlier can wake an ELU, and bootstrapping then diverges.
    presets: ClassVar[Presets] = {"mpe": {"mixer_activation": "tanh"}}

    lr: Positive = 3e-3
    wide: ClassVar[Presets] = {"mpe/spread": {"lr": 8e-3}}


def build(s: Settings, env: Env) -> Trainer:
    env = with_history(env, s)
    spec = env.spec
    require_one_team(spec)
    agents, mixer = AgentNetwork(s, spec), Mixer(s, spec)

    def init_params(key: Array) -> Params:
        agents_key, mixer_key = jax.random.split(key)
        return {"agents": agents.init(agents_key), "mixer": mixer.init(mixer_key)}

    def loss(params: Params, target: Params, batch: Batch, weight: Any, key: Array) -> Any:
        errors = td_errors(
            agents.unroll(params["agents"], batch),
            agents.unroll(target["agents"], batch),
            batch,
            mix=mixer.mix(params["mixer"]),
            mix_target=mixer.mix(target["mixer"]),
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
