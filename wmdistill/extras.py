"""Optional dependencies."""

import contextlib
from collections.abc import Iterator

from wmdistill.errors import MissingExtraError


@contextlib.contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Goes round imports that the core install does not cover."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}; in wmdistill's folder, run: "
            f"pip install '.[{extra}]'"
        ) from None
