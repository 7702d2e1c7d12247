"""A waker's settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from amq.base.errors import UsageError


@dataclass(frozen=True)
class Options:
    """The flags of `amq wake`, under the same names. Raises UsageError if they contradict each other."""

    inject_mode: str = "auto"
    inject_via: str = ""
    inject_arg: Sequence[str] = ()
    inject_cmd: str = ""
    inject_timeout: float = 5.0
    retry_until: str = "drained"
    baseline_existing: bool = False
    bell: bool = False
    debounce: float = 0.25
    input_quiet_for: float = 1.2
    input_poll_interval: float = 0.2
    owner: int = 0
    awaits_server: bool = False  # Not a flag. The agent is starting, so wait until it has loaded amq's tools.

    def __post_init__(self) -> None:
        if self.inject_mode not in ("auto", "raw", "paste", "none"):
            raise UsageError(f'"{self.inject_mode}" is not a wake mode; use auto, raw, paste or none')
        if self.inject_mode == "none" and (self.inject_via or self.inject_arg or self.inject_cmd):
            raise UsageError("wake mode none injects nothing; leave out the other inject flags, or use mode auto")
        if self.inject_arg and not self.inject_via:
            raise UsageError("an injector's arguments need its program; add --inject-via or --wake-inject-via")
        if self.retry_until not in ("drained", "injected"):
            raise UsageError(f'--retry-until cannot be "{self.retry_until}"; use drained or injected')
