"""Where the compiler is not to fuse operations."""

import jax

from wmdistill.sharding import on_cpu


def materialised[Tree](tree: Tree) -> Tree:
    """The same values. A CPU computes them once and stores them.

    XLA fuses all that leads up to an operation into it, once for each use, and a CPU's loop with a
    gather or a sine in it is not vectorised. Each array has its own barrier, so unused ones can go.
    """
    return jax.tree.map(jax.lax.optimization_barrier, tree) if on_cpu() else tree
