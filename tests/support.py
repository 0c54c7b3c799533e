"""Builders that several test files use."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jmarl import write_dataset
from jmarl.envs import Discrete, Env, EnvSpec, Observation, Outcome, make_env
from jmarl.runs.algorithms import algorithm_names, load_baseline
from jmarl.runs.resolve import make_job
from jmarl.settings import OfflineSettings, OnlineSettings
from jmarl.updates.batch import Batch

TINY = {"hidden_size": 8, "num_envs": 4}
ONLINE = [a for a in algorithm_names() if issubclass(load_baseline(a).Settings, OnlineSettings)]
OFFLINE = [a for a in algorithm_names() if issubclass(load_baseline(a).Settings, OfflineSettings)]


def for_torso(settings):
    """StARformer has its own widths, and refuses the others'."""
    unused = {"hidden_size"} if dict(settings).get("torso") == "starformer" else ()
    return {name: value for name, value in dict(settings).items() if name not in unused}


def job_for(algo, env, settings=(), env_options=(), **run):
    algo, env = {"name": algo, **for_torso(settings)}, {"name": env, **dict(env_options)}
    return make_job({"algo": algo, "env": env, **run})


def batch_of(action, reward, width, **fields):
    """A Batch from actions [T, batch, agent]; whatever is not given is plain and uneventful."""
    action = jnp.asarray(action)
    steps, size, agents = action.shape[:3]
    plain = {
        "obs": jnp.zeros((steps + 1, size, agents, 1)),
        "legal": jnp.ones((steps + 1, size, agents, width), bool),
        "alive": jnp.ones((steps + 1, size, agents), bool),
        "first": jnp.zeros((steps + 1, size), bool),
        "terminated": jnp.zeros((steps, size), bool),
        "truncated": jnp.zeros((steps, size), bool),
        "valid": jnp.ones((steps, size), bool),
    }
    fields = {name: jnp.asarray(value) for name, value in fields.items()}
    return Batch(action=action, reward=jnp.asarray(reward, float), **plain | fields)


def same_bits(a, b):
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return all(np.asarray(x).tobytes() == np.asarray(y).tobytes() for x, y in pairs)


class Tagged(Env):
    """Everything says where it came from: obs is (episode tag, step, agent).

    An episode is won after 1 to 6 steps, unless the limit of 4 cuts it off. Agent i earns i + 1 a
    step, and the action `step % 3` is illegal.
    """

    def __init__(self, fixed_length=False):
        self.spec = EnvSpec(
            ("a", "b"),
            obs_size=3,
            actions=Discrete((3, 3)),
            max_steps=4,
            state_size=2,
            fixed_length=fixed_length,
            has_wins=True,
        )

    def initial(self, key):
        return jax.random.randint(key, (), 0, 600_000), jnp.int32(0)

    def advance(self, key, state, action):
        tag, step = state[0], state[1] + 1
        won = (step == tag % 6 + 1) & (not self.spec.fixed_length)
        return (tag, step), Outcome(jnp.array([1.0, 2.0]), won, (step >= 4) & ~won, won)

    def observe(self, state):
        tag, step = state
        return Observation(
            obs=jnp.array([[tag, step, 0], [tag, step, 1]], float),
            legal=jnp.tile(jnp.arange(3) != step % 3, (2, 1)),
            alive=jnp.ones(2, bool),
            state=jnp.array([tag, step], float),
        )


def random_steps(kind="discrete", episodes=9, finals=True, state=True, rewards=1, seed=0):
    """Keywords for `write_dataset`: episodes of 1 to 7 steps, of which every third is cut off."""
    random = np.random.default_rng(seed)
    ends = np.cumsum(random.integers(1, 8, episodes)) - 1
    steps, cut = ends[-1] + 1, np.arange(episodes) % 3 == 0

    def seen(count):
        legal = random.random((count, 2, 5)) < 0.6
        legal[..., [0, 2]] = True
        arrays = {"obs": random.normal(size=(count, 2, 3)).astype(np.float32)}
        arrays |= {"state": random.normal(size=(count, 4)).astype(np.float32)} if state else {}
        return arrays | ({} if kind == "continuous" else {"legal": legal})

    arrays = seen(steps)
    if kind == "continuous":
        arrays["action"] = random.uniform(-1, 1, (steps, 2, 2)).astype(np.float32)
    else:
        scores = arrays["legal"] * (1 + random.random((steps, 2, 5)))
        parts = [scores[..., :2].argmax(-1), scores[..., 2:].argmax(-1)]
        arrays["action"] = scores.argmax(-1) if kind == "discrete" else np.stack(parts, -1)
        arrays |= {} if kind == "discrete" else {"components": [2, 3]}
    arrays["reward"] = random.normal(size=(steps, rewards)).astype(np.float32)
    arrays["terminated"] = np.isin(np.arange(steps), ends[~cut])
    arrays["truncated"] = np.isin(np.arange(steps), ends[cut])
    return arrays | ({f"final_{k}": v for k, v in seen(episodes).items()} if finals else {})


def write_blank_data(config):
    """One step for each dataset that `config` names, on the map that its name starts with."""
    for path in map(Path, np.atleast_1d(config.get("dataset", []))):
        env = f"smax/{path.stem.split('-')[0]}"
        spec = make_env(env).spec
        write_dataset(
            path,
            obs=np.zeros((1, spec.num_agents, spec.obs_size)),
            state=np.zeros((1, spec.global_state_size)),
            legal=np.ones((1, spec.num_agents, spec.actions.width), bool),
            action=np.zeros((1, spec.num_agents), int),
            reward=[0.0],
            terminated=[True],
            env=env,
        )


def shared_data(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public ODIS dataset {name} is not in ../shared/data")
    return path
