"""How the public library reports: warnings to the logger "amq", and failures as `AmqError`."""

from amq.base import text
from amq.base.errors import AmqError, describe, from_os


def log(warning: str) -> None:
    import logging

    logging.getLogger("amq").warning("%s", text.one_line(warning))


def _as_argument(option: str) -> str:
    return "broadcast()" if option == "all" else option


class _AsAmqError:
    """In `with as_amq_error:`, an OSError becomes an AmqError, and advice names arguments in the place of flags."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            raise from_os(error) from error
        if isinstance(error, AmqError):
            error.args = (describe(error, _as_argument),)
        elif error:
            import traceback

            # An interrupt may have left a lock in one of our frames, and the caller may keep the exception.
            traceback.clear_frames(error.__traceback__)


as_amq_error = _AsAmqError()
