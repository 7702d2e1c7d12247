"""Change a `.amqrc` and keep the rest of it."""

from __future__ import annotations

import os
import stat

from amq.base import codec, file_lock, fs
from amq.base.errors import AmqError
from amq.queue import config, roots
from amq.queue.context import Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json


def edit(base: str, path: str, key: str, change: Callable[[object], object], *, overwrite_broken: bool = False) -> None:
    """Replace the value of one key with `change(old value)`. None means absent. `base` is its queue."""
    with file_lock.settings_lock(base):
        try:
            values: Json = config.read_object(_source(path))
        except FileNotFoundError:
            values = {}
        except AmqError:
            if not overwrite_broken:
                raise
            values = {}
        key = next((name for name in values if name.lower() == key), key)
        values[key] = change(values.get(key))
        if values[key] is None:
            del values[key]
        mode = fs.mode_of(path)
        mode = stat.S_IMODE(mode) & ~0o022 if stat.S_ISREG(mode) else 0o644
        fs.replace(path, codec.dumps(values) + b"\n", mode=mode)
    ctx = Context(lambda _: None, os.path.dirname(path), {})  # The next command repeats any warning.
    roots.Root(ctx, base, "").protect_now()


def _source(path: str) -> str:
    """The file or, if Git has cleaned it away, the copy that stands in for it."""
    ctx = Context(lambda _: None, os.path.dirname(path), {})
    if not fs.exists(path) and ctx.nearest(".amqrc") == path:
        return ctx.amqrc(path).source
    return path
