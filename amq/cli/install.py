"""`install`: connect agent hosts."""

from __future__ import annotations

import os

from amq import layers
from amq.base import text
from amq.base.errors import AmqError, UsageError
from amq.cli import leftovers
from amq.toolkit import inputs, output, tables
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.hosts.install.changes import Change
    from amq.hosts.install.planning import InstallPlan
    from amq.layer.leftovers import Leftover
    from amq.toolkit.declare import Words


def _show_diff(lines: list[str]) -> None:
    for line in lines:
        output.write(f"{tables.diff_line(text.inert(line))}\n")


def _diff(call: Call, change: Change) -> list[str]:
    return change.diff(os.path.relpath(change.path, os.path.realpath(call.ctx.cwd)))


def _show_consent(call: Call, plan: InstallPlan, consenting: InstallPlan) -> None:
    from amq.hosts.install.changes import Change

    names = ", ".join(host.name for host in plan.lacking_consent())
    output.write(f"With --allow-tools, {names} would also use amq's own tools without asking each time:\n")
    planned = {change.path: change.new for change in plan.changes}
    for change in consenting.changes:
        _show_diff(_diff(call, Change(change.path, planned.get(change.path, change.old), change.new)))


def _show(report: Json) -> None:
    _show_diff([line for change in report["changes"] for line in change["diff"]])
    if joining := ", ".join(report["joining"]):
        line = f"Add {joining} to the roster of {report['queue']}."
        if report["creates_queue"]:
            line = f"Create the queue {report['queue']} for {joining}."
        output.write(f"{text.one_line(line)}\n")
    for row in report["leftovers"]:
        output.write(f"{text.one_line(row['text'])}\n")
    if report["starts_chain"]:
        output.write(text.one_line(f"Start an audit chain in {report['queue']}.") + "\n")
    elif not (joining or report["changes"] or report["leftovers"]):
        output.write("Nothing to change.\n")


def _leftovers(call: Call, plan: InstallPlan) -> list[Leftover]:
    from amq.layer.commands import Call as LayerCall

    hosts = [host.name for host in plan.hosts]
    return layers.leftovers("install_leftovers", plan.root, LayerCall(call), hosts) if plan.root else []


@command(common="me json", ours=True)
def install(
    call: Call,
    hosts: Words,
    *,
    dry_run: bool = False,
    yes: bool = False,
    remove: bool = False,
    audit: bool = False,
    allow_tools: bool = False,
) -> None:
    """Connect agent hosts to this project's queue.

    Sets up the MCP server, hooks, a skill and the sandbox's write access in the project's settings, and creates
    the queue if there is none. It shows the change first, and ends with a self-test. It exits 1 if that fails, or
    if a setting of yours turns amq off.

    --json needs --yes or --dry-run. Its keys are project, queue, creates_queue, starts_chain, joining (handles new
    to the roster), handles, lacking_consent (hosts that will ask about amq's tools), changes (each a path, an
    action and the lines of its diff), leftovers (with --remove: each a path, removed and text), applied, tested and
    next_steps.

    Flags:
        hosts: claude, codex, gemini, cursor, opencode, qwen or copilot. HANDLE=HOST is as --me for that host.
        me: Record the host's handle in this checkout. Default: the one recorded, or else the host's name.
        dry_run: Only show the change.
        remove: Take amq out of the settings again. Their agents' clean, merged worktrees go too. The mail stays.
        audit: Also record each tool call in the audit chain, as digests. Starts a chain if there is none.
        allow_tools: Let the agent use amq's own tools without a dialog. --yes alone does not.

    Example:
        amq install claude codex
    """
    from amq.hosts.install import selftest
    from amq.hosts.install.planning import InstallPlan

    if call.json and not (yes or dry_run):
        raise UsageError("--json cannot ask first; add --yes or --dry-run")
    if call.given_me and call.given_root:
        raise UsageError(f"an install serves every session; write --me {call.given_me}, and choose one in `amq start`")
    if audit and not any(layers.offered("start_recording")):
        raise UsageError("this amq has no audit layer; leave out --audit")
    plan = InstallPlan(call.ctx, hosts, call.given_me, remove=remove, audit=audit, allow_tools=allow_tools)
    plan.check()
    offer = None  # The same plan with --allow-tools, if a host would otherwise ask about each of amq's tools.
    if plan.lacking_consent():
        offer = InstallPlan(call.ctx, hosts, call.given_me, audit=audit, allow_tools=True)
    of_layers = _leftovers(call, plan) if remove else []
    has_chain = os.path.lexists(f"{plan.queue}/extensions/audit/config.json")
    starts_chain = plan.audit and "audit" in layers.BUNDLED and not has_chain
    report: Json = {
        "schema_version": 1,
        "project": plan.project,
        "queue": plan.queue,
        "creates_queue": plan.creates_queue,
        "starts_chain": starts_chain,
        "joining": plan.joining,
        "handles": plan.handles,
        "lacking_consent": [host.name for host in plan.lacking_consent()],
        "changes": [
            {"path": change.path, "action": change.action, "diff": _diff(call, change)} for change in plan.changes
        ],
        "leftovers": leftovers.planned(of_layers),
    }
    if not call.json:
        _show(report)
        if offer:
            _show_consent(call, plan, offer)
    if dry_run:
        return call.emit(report | {"applied": False, "tested": [], "next_steps": []}, "Dry run: nothing was written.")
    has_work = plan.changes or plan.joining or starts_chain or any(leftover.remove for leftover in of_layers)
    if has_work and not (yes or inputs.confirm("Make these changes?")):
        raise AmqError("nothing was written; answer y, or add --yes")
    # Only a person at a terminal is asked: a script's answers were written for one question.
    if offer and not yes and os.isatty(0) and inputs.confirm("Allow amq's tools, so that no wake stops at a dialog?"):
        plan = offer
    plan.apply()
    cleared = leftovers.clear(of_layers)
    news = [row["text"] for row in cleared if row not in report["leftovers"]]
    if plan.audit:
        for start_recording in layers.offered("start_recording"):
            start_recording(layers.queue_of(call.root()))
    if not remove and plan.root and plan.is_in_a_worktree():
        for note_worktree in layers.offered("installed_in_worktree"):
            note_worktree(layers.queue_of(plan.root))
    tested = [] if remove else plan.hosts
    for host in tested:
        selftest.run(plan.project, host, plan.handles[host.name], plan.program)
    passed = [f"{host.name}: self-test passed; its handle is {plan.handles[host.name]}." for host in tested]
    steps = plan.next_steps()
    outcome = {"applied": True, "tested": [host.name for host in tested], "next_steps": steps, "leftovers": cleared}
    call.emit(report | outcome, *news, *passed, *(f"Next: {step}" for step in steps))
    if shortfalls := plan.shortfalls():
        raise AmqError(f"the settings are written, but {shortfalls[0]}")
