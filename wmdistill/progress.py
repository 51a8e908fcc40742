"""Progress bars and notices, on the primary process's standard error."""

import sys
from typing import Any

from tqdm import tqdm

from wmdistill import cluster


def progress_bar(
    description: str, total: int, unit: str, quiet: bool = False, **options: Any
) -> tqdm:
    # A log file gets a line now and then, not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 20.0
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        mininterval=interval,
        maxinterval=10 * interval,
        dynamic_ncols=True,
        disable=quiet or not cluster.is_primary(),
        **options,
    )


def notify(message: str) -> None:
    if cluster.is_primary():
        tqdm.write(message, file=sys.stderr)
