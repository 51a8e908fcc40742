"""Trees of arrays in Orbax's format."""

from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from wmdistill import files
from wmdistill.errors import DamageError


def _checkpointer(alone: bool) -> ocp.Checkpointer:
    """Unless it works `alone`, it waits for all other processes."""
    own = jax.process_index()
    options = ocp.options.MultiprocessingOptions()
    if alone and jax.process_count() > 1:
        options = ocp.options.MultiprocessingOptions(own, {own}, f"process_{own}")
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def write_arrays(path: files.PathLike, tree: Any, alone: bool) -> None:
    """Unless it is `alone`, every process calls this, and writes its own devices' shares."""
    with files.writing(str(path)), _checkpointer(alone) as checkpointer:
        checkpointer.save(files.absolute(path), args=ocp.args.StandardSave(tree))


def read_arrays(path: epath.Path, like: Any) -> Any:
    """Whole and on the host, however they were sharded. `like` has their shapes and types."""
    blank = jax.tree.map(lambda a: np.broadcast_to(np.zeros((), a.dtype), a.shape), like)
    try:
        with _checkpointer(alone=True) as checkpointer:
            return checkpointer.restore(files.absolute(path), args=ocp.args.StandardRestore(blank))
    # Orbax reports a failed read as a bare Exception.
    except Exception as error:
        raise DamageError(f"{path} is damaged: {str(error)[:200]}") from None
