"""Environments: the array interface, native tasks and the JaxMARL adapter."""

from jmarl.envs.base import DenseEnv, Env, Observation, Outcome, State
from jmarl.envs.conformance import check_env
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
    "check_env",
    "env_names",
    "env_options",
    "make_env",
]
