"""Environments: the array interface, native tasks and the JaxMARL adapter."""

from jmarl.envs.base import DenseEnv, Env, Observation, Outcome, State
from jmarl.envs.registry import env_names, env_options, make_env
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete

__all__ = [
    "ActionSpace",
    "Continuous",
    "DenseEnv",
    "Discrete",
    "Env",
    "EnvSpec",
    "MultiDiscrete",
    "Observation",
    "Outcome",
    "State",
    "env_names",
    "env_options",
    "make_env",
]
