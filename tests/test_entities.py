"""Entity networks ignore the order of entities and absent ones, and fit any team."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jmarl.baselines import matd3_bc, qmix_cql
from numpy.testing import assert_allclose

from jmarl.envs import make_env
from jmarl.networks.agents import TORSOS, AgentNetwork
from jmarl.networks.entities import present
from jmarl.networks.entity_critic import EntityValue
from jmarl.networks.mixers import MonotonicMixer

KEY = jax.random.key(0)
S = matd3_bc.Settings(encoder="entity", hidden_size=8, critic_size=8)
PLAIN = 2  # actions that aim at nobody


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Every entity has two features."""

    agents: int
    targets: int

    def observed(self, obs):
        own, allies, others = jnp.split(obs.reshape(*obs.shape[:-1], -1, 2), [1, self.agents], -2)
        return own[..., 0, :], allies, others

    def in_state(self, state):
        return tuple(jnp.split(state.reshape(*state.shape[:-1], -1, 2), [self.agents], -2))


def arranged(agents, others):
    """A scene of 3 agents and 3 others, in the given orders. Number 3 is absent."""
    random = np.random.default_rng(0)
    units, views = random.normal(size=(8, 2)), random.normal(size=(4, 8, 2))
    actions, utilities = random.random((4, PLAIN + 4)), random.normal(size=4)
    units[[3, 7]] = views[3] = views[:, [3, 7]] = actions[:3, -1] = 0
    rest = [4 + other for other in others]
    seen = [[me, *agents[:i], *agents[i + 1 :], *rest] for i, me in enumerate(agents)]
    return (
        Pairs(len(agents), len(others)),
        np.stack([views[me, order].ravel() for me, order in zip(agents, seen, strict=True)]),
        units[[*agents, *rest]].ravel(),
        actions[agents][:, [*range(PLAIN), *(PLAIN + other for other in others)]],
        utilities[agents],
    )


USUAL = [0, 1, 2], [0, 1, 2]
SCENES = {"shuffled": ([2, 0, 1], [1, 2, 0]), "padded": ([0, 3, 1, 2, 3], [3, 0, 1, 3, 2])}
each_scene = pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)


def outputs_in(scenes, module_and_inputs):
    module, inputs = module_and_inputs(*arranged(*USUAL))
    params = module.init(KEY, *inputs)
    pairs = (module_and_inputs(*arranged(*scene)) for scene in scenes)
    return [jax.jit(module.apply)(params, *inputs) for module, inputs in pairs]


@each_scene
@pytest.mark.parametrize("torso", ["mlp", "gru", "mingru"])
def test_an_agents_scores_follow_their_targets(torso, scene):
    def agent(entities, obs, *_):
        module = TORSOS[torso](S, PLAIN + entities.targets, 1.0, None, entities, entities.targets)
        return module, (module.initial_memory(len(obs), 0), obs[None], np.ones((1, len(obs)), bool))

    usual, changed = (outputs[1][0] for outputs in outputs_in([USUAL, scene], agent))
    rows = [scene[0].index(agent) for agent in range(3)]
    columns = [*range(PLAIN), *(PLAIN + scene[1].index(other) for other in range(3))]
    assert_allclose(changed[np.ix_(rows, columns)], usual, atol=1e-5)
    assert len(np.unique(usual[:, PLAIN:].round(4))) == 9


@each_scene
@pytest.mark.parametrize("network", ["mixer", "critic"])
def test_a_teams_value_is_the_same(network, scene):
    def team(entities, obs, state, actions, utilities):
        if network == "critic":
            return EntityValue(S, entities, 2), (obs, state, actions)
        return MonotonicMixer(8, 8, skip=True, entities=entities), (utilities, state)

    usual, changed, fewer = outputs_in([USUAL, scene, ([0, 1, 2], [0, 1])], team)
    assert_allclose(changed, usual, atol=1e-5)
    assert not np.allclose(fewer, usual, atol=1e-4)


def test_the_mixer_is_monotonic():
    entities, _, state, _, utilities = arranged(*USUAL)
    mixer = MonotonicMixer(8, 8, entities=entities)
    params = mixer.init(KEY, utilities, state)
    assert (jax.grad(lambda q: mixer.apply(params, q, state)[0])(utilities) > 0).all()


def test_smax_marks_the_dead_and_the_unseen_as_absent():
    env = make_env("smax/4m_vs_5m")
    state = env.initial(KEY)
    seen = env.observe(state._replace(health=state.health.at[jnp.array([1, 6])].set(0)))
    allies, enemies = map(present, env.spec.entities.in_state(seen.state))
    assert (allies.tolist(), enemies.tolist()) == ([1, 0, 1, 1], [1, 1, 0, 1, 1])
    _, allies, enemies = env.spec.entities.observed(seen.obs)
    assert present(allies)[:2].tolist() == [[0, 1, 1], [0, 0, 0]] and not present(enemies).any()


@pytest.mark.parametrize(
    "envs",
    [
        [("smax/3m", {}), ("smax/13m_vs_15m", {}), ("smax/2s3z", {})],
        [("mpe/spread", {"num_agents": count}) for count in (2, 3, 7)],
    ],
)
def test_one_set_of_weights_fits_every_team(envs):
    s = qmix_cql.Settings(encoder="entity")
    specs = [make_env(name, **options).spec for name, options in envs]
    shapes = [jax.eval_shape(AgentNetwork(s, spec).init, KEY) for spec in specs]
    assert shapes[0] == shapes[1] == shapes[2]
