"""QMIX (Rashid et al., 2018): agents' utilities, mixed monotonically into one team value.

The mixer sees the global state and is used only in training. Because it is monotonic in every
utility, each agent's greedy action is also the team's.

    python baselines/qmix.py env=mpe/spread seeds=8
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs import Env
from jmarl.envs.history import with_history
from jmarl.loops.actors import components_of, epsilon_greedy_actor, require_one_team
from jmarl.loops.off_policy import td_learning
from jmarl.loops.trainer import Trainer
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.mixers import MonotonicMixer
from jmarl.settings import Positive, QSettings, Size, settings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Params
from jmarl.updates.q_learning import td_errors, td_loss


@settings
class Settings(QSettings):
    """Exploration, replay, targets and the agents' network are set in `QSettings`."""

    mixer_size: Size = 16  # width of the mixing layer
    hyper_size: Size = 32  # width of the networks that produce its weights
    mixer_gain: Positive = 0.03  # scale of their initial parameters
    mixer_skip: bool = True  # add the utilities' sum to the mix; false is the paper's mixer
    lr: Positive = 3e-3


def build(s: Settings, env: Env) -> Trainer:
    env = with_history(env, s)
    spec = env.spec
    require_one_team(spec)
    agents = AgentNetwork(s, spec)
    mixer = MonotonicMixer(
        s.mixer_size, s.hyper_size, s.mixer_gain, spec.state_scale, s.precision, s.mixer_skip
    )

    def init_params(key: Array) -> Params:
        agents_key, mixer_key = jax.random.split(key)
        utilities, state = jnp.zeros(spec.num_agents), jnp.zeros(spec.global_state_size)
        return {"agents": agents.init(agents_key), "mixer": mixer.init(mixer_key, utilities, state)}

    def mix(params: Params) -> Any:
        return lambda utilities, state: mixer.apply(params["mixer"], utilities, state)

    def loss(params: Params, target: Params, batch: Batch, weight: Array | None) -> Any:
        errors = td_errors(
            agents.unroll(params["agents"], batch),
            agents.unroll(target["agents"], batch),
            batch,
            mix=mix(params),
            mix_target=mix(target),
            gamma=s.gamma,
            td_lambda=s.td_lambda,
            double_q=s.double_q,
            components=components_of(spec),
        )
        return td_loss(errors, batch.valid, weight, s.huber_delta), errors

    return td_learning(env, epsilon_greedy_actor(agents, spec, s), s, init_params, loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
