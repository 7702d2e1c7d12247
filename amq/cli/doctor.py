"""`doctor`."""

from __future__ import annotations

from collections import Counter

from amq import layers
from amq.admin import operations as admin
from amq.base import clock, text
from amq.base.address import Address
from amq.base.errors import AmqError, UsageError
from amq.cli import status
from amq.queue.roots import Root
from amq.requests import advice
from amq.toolkit import output, tables
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.admin.doctor import Report
    from amq.base.codec import Json
    from amq.toolkit.declare import Count, Name

_ONLY_LOOK = ("amq list ", "amq tail ")


def _show_depths(report: Report) -> None:
    def depth(count: int, age: int) -> tables.Cell:
        return (f"{count} ({clock.span(age)} old)", "yellow") if count else "0"

    if not report.ops:
        return
    rows = [
        (
            (Address(agent.handle, session=agent.root.session).written_in(report.ops.root.session), "cyan"),
            depth(agent.unread.count, agent.unread.oldest_age),
            str(agent.held.count),
            depth(agent.dead.count, agent.dead.oldest_age),
            tables.agent_state(agent.state),
        )
        for agent in report.ops.agents
    ]
    output.write("\n")
    tables.show(("Agent", "Unread", "Held", "Dead", "State"), rows)
    output.write(f"Waiting for user: {report.ops.for_the_person.count}\n")


def _needs(call: Call) -> tuple[list[Json], str]:
    """What `amq status` says needs the person, as JSON and as text."""
    quiet = call.ctx.at(call.ctx.cwd)
    quiet.warn = lambda _: None  # The report has its own words for what cannot be read.
    try:
        root = call.root()
        quiet_root = Root(quiet, root.path, root.source, base=root.base, explicit=root.explicit)
        overview, tree = status.read_tree(call, quiet_root)
    except (AmqError, OSError):
        return [], "The queue could not be read, so something may need you.\n"
    return tree["needs_you"], status.needs_text(overview, tree)


def _advice(call: Call, commands: list[tuple[str, str]]) -> list[str]:
    """The commands, each with its check's name, under headings that say what they do and who may run them."""
    sections: dict[str, list[str]] = {}
    for command_line, check in commands:
        if advice.is_the_persons(command_line) and advice.is_an_agent(call):
            heading = "For the person to run:"
        elif command_line.startswith(_ONLY_LOOK):
            heading = "To see more:"
        else:
            heading = "To fix:"
        sections.setdefault(heading, []).append(f"  {command_line}  # {check}")
    return [line for heading, lines in sections.items() for line in ("", heading, *lines)]


def _render(call: Call, report: Report) -> None:
    findings = report.findings()
    tables.show(("Result", "Check", "Finding"), ((tables.styled(f.status), f.name, f.message) for f in findings))
    _show_depths(report)
    if report.ops:
        output.write(_needs(call)[1])
    # Outside the table, where a wrapped command could not be copied.
    lines = _advice(call, [(finding.fix, finding.name) for finding in findings if finding.fix])
    if report.repair:
        lines.append(f"Repair: {report.repair.status}, {len(report.repair.created_paths)} directories created")
    counts = Counter(finding.status for finding in findings)  # The JSON's summary leaves out those of --ops.
    totals = f"{counts['ok']} ok, {text.count(counts['warn'], 'warning')}, {text.count(counts['error'], 'error')}"
    call.emit(None, *lines, "", totals)


def _hosts_and_layers(call: Call, report: Report) -> list[Json]:
    from amq.alerts import operations as alerts
    from amq.hosts.install import checkup

    checks = [check.to_json() for check in (*checkup.checks(call.ctx, report), *alerts.checks())]
    checks += filter(None, (check(call.ctx.nearest) for check in layers.offered("check_settings")))
    try:
        return checks + list(filter(None, layers.call("check", call.root())))
    except AmqError:  # The report says what is wrong with the root.
        return checks


@command(common="root json", checks_pin=True)
def doctor(
    call: Call,
    *,
    ops: bool = False,
    fix_mailboxes: bool = False,
    fix_wake_locks: bool = False,
    base_root: Name | None = None,
    json_schema: Count | None = None,
) -> int:
    """Check the queue and the hosts' settings, and give the command that fixes each finding.

    It exits 1 if it finds an error. With --json or --ops it exits 0, and programs read `summary.error` in the JSON.
    In a terminal that is not pinned and names no root, it checks every session too.

    Flags:
        ops: Also report what needs you, unread mail, dead letters, presence and wakers.
        fix_mailboxes: Create the directories that the roster's mailboxes lack, and protect the queue from Git.
        fix_wake_locks: With --ops, remove the locks of wakers that have ended.
        base_root: The base whose roster applies to --root.
        json_schema: 1 or 2. The reports are the same.

    Example:
        amq doctor --ops
    """
    if json_schema is not None and (not call.json or json_schema not in (1, 2)):
        raise UsageError("--json-schema takes 1 or 2, and needs --json")
    if fix_wake_locks and not ops:
        raise UsageError("--fix-wake-locks needs --ops")
    report = admin.doctor(
        call,
        lambda report: _hosts_and_layers(call, report),
        base=base_root,
        ignore_pin=call.ignores_pin,
        depths=ops,
        fix_mailboxes=fix_mailboxes,
        fix_wake_locks=fix_wake_locks,
    )
    if call.json:
        result = report.to_json()
        if report.ops:
            result["ops"]["needs_you"] = _needs(call)[0]
        call.emit(result)
        return 0
    _render(call, report)
    has_error = any(check.status == "error" for check in report.all_checks())
    return 1 if has_error and not ops else 0
