"""`notify`: choose where alerts go."""

from __future__ import annotations

import os
import sys

from amq.base.errors import UsageError
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.alerts.operations import Trial
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Repeated

_NOWHERE = "Alerts go nowhere: amq finds no desktop here. Give a URL, such as `amq notify ntfys://ntfy.sh/TOPIC`."


def _is_a_command(words: Sequence[str]) -> bool:
    """Whether they all follow `--`, which the parser drops. A slip such as `amq notify test` must run no program."""
    return sys.argv[-len(words) - 1 :] == ["--", *words]


def _urls_from_stdin() -> list[str]:
    if os.isatty(0):
        import getpass

        try:
            typed = getpass.getpass("URL (not shown): ")
        except EOFError:
            typed = ""
    else:
        typed = os.fsdecode(sys.stdin.buffer.read()).removeprefix("\ufeff")
    if not typed.split():
        raise UsageError("there was no URL on stdin, so nothing was changed; give one on each line")
    return typed.split()


def _line(trial: Trial) -> str:
    if trial.failure:
        step = "Mend that, and run `amq notify` to try again"
        return f"Alerts go to {trial.target.name}, but the test has failed: {trial.failure.reason}. {step}."
    return f"Alerts go to {trial.target.name}, and a test has been sent."


@command(common="json", ours=True)
def notify(call: Call, targets: Repeated = (), *, off: bool = False) -> int:
    """Choose where alerts go when something needs you, and send a test.

    The setting is yours, for all your projects, and agents are refused. Without one, alerts go to the desktop. They
    have handles and subjects, and never a body or a screen. With no argument it only sends a test, and after --off it
    turns the desktop's alerts back on. It exits 1 if a test fails, and keeps the setting.

    Flags:
        targets: Apprise URLs; or `-`, to read them from stdin and keep them out of your shell's history; or `--` and
            a command, which gets the text on stdin and runs in your home folder.
        off: Forget the setting, and send no alerts at all.

    Example:
        amq notify ntfys://ntfy.sh/my-long-random-topic
        amq notify -- mail -s amq me@example.com
    """
    from amq.alerts import operations as alerts

    alerts.require_person(call.ctx)
    if off and targets:
        raise UsageError("--off sends alerts nowhere; leave out either it or the URL or command")
    if off:
        alerts.choose(call.ctx, [])
        call.emit({"schema_version": 1, "targets": []}, "Alerts are off.")
        return 0
    if not targets:
        chosen = alerts.switch_on(call.ctx)
    else:
        if _is_a_command(targets):
            chosen = [alerts.of_command(targets)]
        else:
            chosen = alerts.of_urls(_urls_from_stdin() if list(targets) == ["-"] else targets)
        alerts.choose(call.ctx, chosen)
    trials = alerts.try_out(chosen)
    rows = [
        {"kind": target.kind, "name": target.name, "sent": not failure, "error": failure.reason if failure else None}
        for target, failure in trials
    ]
    call.emit({"schema_version": 1, "targets": rows}, *(map(_line, trials) if trials else [_NOWHERE]))
    return 1 if any(trial.failure for trial in trials) else 0
