"""A place for a `ScratchRepository`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from amq.library.boundary import as_amq_error
from amq.mail.patches import scratch


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder, which is deleted after the block. An OSError in the block becomes an AmqError."""
    with as_amq_error, scratch.scratch_folder() as folder:
        yield folder
