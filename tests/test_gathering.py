import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_trees_close
from wmdistill.scene.gathering import take, window

RNG = np.random.default_rng(0)
TREE = {"flat": RNG.random((5, 7), np.float32), "deep": RNG.integers(0, 99, (5, 7, 2), np.int8)}


@pytest.mark.parametrize("shapes", [[()], [(3, 2)], [(), (4,)], [(3, 1), (4,)]])
def test_take_reads_what_numpy_reads_from_either_end(shapes):
    rng = np.random.default_rng(1)
    batch = tuple(rng.integers(-5, 5, (6, *shape)) for shape in shapes)
    taken = jax.jit(jax.vmap(take, (None, 0)))(TREE, batch)
    for entry, index in enumerate(zip(*batch, strict=True)):
        assert_trees_close(take(taken, entry), {name: a[index] for name, a in TREE.items()})


def test_take_reads_a_mask_as_a_mask():
    mask = np.arange(5) % 2 == 0
    assert_trees_close(take(TREE, jnp.array(mask)), {name: a[mask] for name, a in TREE.items()})


def test_a_window_is_a_slice_of_the_last_axis_named():
    found = jax.jit(window, static_argnums=2)(TREE, (3, 2), 4)
    assert_trees_close(found, {name: array[3, 2:6] for name, array in TREE.items()})
