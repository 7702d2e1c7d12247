"""What front ends do with alerts: choose where they go, try them, and check them."""

from __future__ import annotations

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from amq.admin.doctor import Check
from amq.alerts import desktop, sending, targets
from amq.alerts.sending import Alert, Failure
from amq.alerts.targets import Target
from amq.base import clock, fs
from amq.base.errors import AmqError, UsageError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.queue.context import Context

_TEST = Alert("amq: test", "Alerts from amq will arrive here.")
_URL_FORM = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,31}://\S+")


class Trial(NamedTuple):
    target: Target
    failure: Failure | None


def require_person(ctx: Context) -> None:
    ctx.identity.require_person("choose where alerts go", "amq notify")


def of_urls(urls: Sequence[str]) -> list[Target]:
    """Raises UsageError for one that Apprise cannot use. The error never quotes it, since it may be nearly right."""
    from amq.alerts import via_apprise

    for number, url in enumerate(urls, 1):
        which = f"argument {number}" if len(urls) > 1 else "the argument"
        if not (_URL_FORM.fullmatch(url) and url.isprintable()):
            step = "give one such as ntfys://ntfy.sh/TOPIC, or put `--` before a command"
            raise UsageError(f"{which} is not a URL, so nothing was changed; {step}", "invalid_url")
        if via_apprise.service_of(url) is None:
            scheme = url.partition("://")[0]
            cause = f"Apprise cannot use {which}, and nothing was changed: {scheme}:// is unknown, or the rest is wrong"
            step = "compare it with Apprise's page for the service. A plain webhook is jsons://HOST/PATH"
            raise UsageError(f"{cause}; {step}", "invalid_url")
    return targets.of_urls(list(dict.fromkeys(urls)))


def of_command(argv: Sequence[str]) -> Target:
    """The program is looked up once, here. The PATH of a waker may be a project's, or lack it."""
    program = shutil.which(os.path.expanduser(argv[0]))
    if not program:
        name = "the word after `--`" if "://" in argv[0] else f'"{argv[0]}"'
        step = "check its path and its mode. A URL takes no `--` before it"
        raise UsageError(f"{name} is not a program, so nothing was changed; {step}")
    return targets.of_command([os.path.abspath(program), *argv[1:]])


def choose(ctx: Context, chosen: list[Target]) -> None:
    """Replace the setting. With no targets, alerts are off."""
    require_person(ctx)
    targets.save(chosen)


def switch_on(ctx: Context) -> list[Target]:
    """Where alerts go. If they are off and there is a desktop, they go there again."""
    require_person(ctx)
    if targets.chosen() == [] and desktop.program():
        fs.remove(targets.path())
    return targets.current()


def try_out(chosen: list[Target]) -> list[Trial]:
    """Send a test to each, all at once."""
    with ThreadPoolExecutor(max_workers=32) as senders:
        return list(senders.map(lambda target: Trial(target, sending.send(target, _TEST)), chosen))


def checks() -> list[Check]:
    """For `doctor`. With no setting it says nothing, unless the desktop has failed."""
    try:
        chosen = targets.chosen()
    except AmqError as error:
        return [Check("Alerts", "error", f"no alerts are sent: {error}", "amq notify --off")]
    failing = []
    for target in targets.current():
        if failure := sending.last_failure(target):
            words = f"the last alert to {target.name} failed {clock.span(clock.age(failure.at))} ago: {failure.reason}"
            failing.append(Check("Alerts", "warn", words, "amq notify"))
    if failing or chosen is None:
        return failing
    names = ", ".join(target.name for target in chosen)
    return [Check("Alerts", "ok", f"they go to {names}" if chosen else "they are off")]
