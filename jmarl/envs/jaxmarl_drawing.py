"""Pictures of JaxMARL's states. Its families have no common way to draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Draw = Callable[[Any, Any, Any], None]  # JaxMARL's environment, Matplotlib's axes, a state


def drawing_for(env: Any) -> Draw | None:
    return next((DRAWINGS[c.__name__] for c in type(env).__mro__ if c.__name__ in DRAWINGS), None)


def _particles(env: Any, axes: Any, state: Any) -> None:
    from matplotlib.patches import Circle

    for place, radius, colour in zip(state.p_pos, env.rad, env.colour, strict=True):
        axes.add_patch(Circle(place, float(radius), color=np.array(colour) / 255))
    reach = max(1.5, 1.1 * np.abs(state.p_pos).max())
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])


def _battle(env: Any, axes: Any, state: Any) -> None:
    battle = getattr(env, "_env", env)  # a scripted enemy wraps the battle and its state
    state = jax.tree.map(jnp.asarray, getattr(state, "state", state))
    stop = dict.fromkeys(battle.agents, jnp.int32(battle.num_movement_actions - 1))
    battle.init_render(axes, (None, state, stop), 0, int(state.step))


def _kitchen(env: Any, axes: Any, state: Any) -> None:
    from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

    edge = env.agent_view_size - 2
    grid, held = state.maze_map[edge:-edge, edge:-edge], state.agent_inv
    _show(axes, OvercookedVisualizer._render_grid(grid, 32, None, state.agent_dir_idx, held))


def _kitchen_v2(env: Any, axes: Any, state: Any) -> None:
    from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

    states = jax.tree.map(lambda x: jnp.asarray(x)[None], state)
    _show(axes, OvercookedV2Visualizer().render_sequence(states, env.agent_view_size)[0])


def _coins(env: Any, axes: Any, state: Any) -> None:
    """JaxMARL's own picture needs a method that Matplotlib has removed."""
    for colour in ("red", "blue"):
        for name, marker, size in ("pos", "s", 40), ("coin_pos", "o", 16):
            place = getattr(state, f"{colour}_{name}")
            axes.plot(*place, marker, color=colour, markersize=size, alpha=0.6)
    axes.set(xlim=(-0.5, 2.5), ylim=(-0.5, 2.5), aspect="equal", xticks=[], yticks=[])


def _rendered(env: Any, axes: Any, state: Any) -> None:
    _show(axes, env.render(jax.tree.map(jnp.asarray, state)))


def _navigation(env: Any, axes: Any, state: Any) -> None:
    env.init_render(axes, jax.tree.map(jnp.asarray, state), lidar=False, ticks_off=True)


def _show(axes: Any, image: Any) -> None:
    axes.imshow(np.asarray(image).astype(np.uint8))
    axes.set(xticks=[], yticks=[])


DRAWINGS: dict[str, Draw] = {
    "SimpleMPE": _particles,
    "SMAX": _battle,
    "EnemySMAX": _battle,
    "Overcooked": _kitchen,
    "OvercookedV2": _kitchen_v2,
    "CoinGame": _coins,
    "JaxNav": _navigation,
    **dict.fromkeys(("InTheGrid", "InTheGrid_2p", "InTheMatrix"), _rendered),
}
