"""Sets of cells as one word for each row, int32 [row, env], whose bit c stands for column c."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.kernels.reductions import total

MOST_COLUMNS = 30


def as_words(cells: np.ndarray) -> np.ndarray:
    """bool [row, column] -> [row, 1]"""
    return (cells << np.arange(cells.shape[1])).sum(1, keepdims=True).astype(np.int32)


def marked(rows: int, row: Array, column: Array, where: Array | None = None) -> Array:
    """The set of distinct cells [unit, env] for which `where` holds."""
    bits = 1 << column if where is None else jnp.int32(where) << column
    return total(jnp.where(jnp.arange(rows)[:, None] == row[:, None], bits[:, None], 0))


def word_at(cells: Array, row: Array) -> Array:
    """[unit, env]: the word of each unit's row, or 0 off the grid."""
    inside = (row >= 0) & (row < len(cells))
    return jnp.where(inside, jnp.take_along_axis(cells, row, 0, mode="clip"), 0)


def holds(cells: Array, row: Array, column: Array) -> Array:
    return (word_at(cells, row) >> column) & 1 == 1


def draw_cell(cells: Array, uniform: Array) -> tuple[Array, Array, Array]:
    """A uniform one of `cells`, from a draw [env]: its row and column, and whether there is any."""
    counts = jax.lax.population_count(cells)
    before = jnp.cumsum(counts, 0) - counts
    size = before[-1] + counts[-1]
    rank = (uniform * size).astype(jnp.int32) - before
    chosen = (rank >= 0) & (rank < counts)
    row, word, rank = (
        jnp.where(chosen, x, 0).sum(0) for x in (jnp.arange(len(cells))[:, None], cells, rank)
    )
    # Its column has `rank` of the word's bits below it.
    below = jax.lax.population_count(word & ((2 << jnp.arange(MOST_COLUMNS)[:, None]) - 1))
    return row, jnp.where(size > 0, (below <= rank).sum(0), 0), size > 0


def draw_cells(cells: Array, uniform: Array) -> tuple[Array, Array]:
    """Rows and columns [unit, env] of distinct uniform cells, from draws [unit, env]."""

    def one(free: Array, uniform: Array) -> tuple[Array, tuple[Array, Array]]:
        row, column, _ = draw_cell(free, uniform)
        return free ^ marked(len(free), row[None], column[None]), (row, column)

    return jax.lax.scan(one, jnp.broadcast_to(cells, (len(cells), uniform.shape[1])), uniform)[1]


def unpacked(words: Array, shifts: Any, masks: Any = 1) -> Array:
    """Words [agent, item, env] -> float32 [env, agent, item × field].

    Packing first leaves one small array to transpose, and one kernel to write the observations.
    """
    words = jax.lax.optimization_barrier(jnp.moveaxis(words, -1, 0))
    fields = (words[..., None] >> np.int32(shifts)) & np.int32(masks)
    return fields.astype(jnp.float32).reshape(*words.shape[:2], -1)


def draw_grid(axes: Any, rows: int, columns: int) -> None:
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal")
    axes.set_xticks(np.arange(columns) - 0.5, [])
    axes.set_yticks(np.arange(rows) - 0.5, [])
    axes.tick_params(length=0)
    axes.grid(alpha=0.4)


def draw_token(
    axes: Any, row: Any, column: Any, colour: str, text: Any = "", square: bool = False
) -> None:
    from matplotlib.patches import Circle, Rectangle

    box = Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, color=colour)
    axes.add_patch(box if square else Circle((column, row), 0.36, color=colour))
    axes.text(column, row, str(text), ha="center", va="center", color="white", fontsize=8)
