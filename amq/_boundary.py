"""How the public library reports: warnings to the logger "amq", and failures as `AmqError`."""

from amq import text
from amq.errors import AmqError, from_os


def log(warning: str) -> None:
    import logging

    logging.getLogger("amq").warning("%s", text.one_line(warning))


class _AsAmqError:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            raise from_os(error) from error
        if error and not isinstance(error, AmqError):
            import traceback

            # An interrupt may have left a lock in one of our frames, and the caller may keep the exception.
            traceback.clear_frames(error.__traceback__)


as_amq_error = _AsAmqError()
