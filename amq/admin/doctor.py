"""`doctor`: find what is wrong with a queue, and give the command that fixes each thing."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

import amq
from amq.admin import mailbox_health, queue_health
from amq.admin.mailbox_health import MailboxHealth, Repair, RepairFailure, Status
from amq.admin.queue_health import QueueHealth
from amq.base import text
from amq.base.errors import AmqError, ContextError, UsageError, describe
from amq.queue import across_worktrees, config, extensions, layout, pin, protection, roots, tracked
from amq.queue.not_trusted import NotTrusted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.context import Context
    from amq.queue.roots import Root

_STATUSES: tuple[Status, ...] = ("ok", "warn", "error")
_UNPIN = "unset AM_ROOT AM_BASE_ROOT AM_SESSION AM_ROOT_ID AM_BASE_ROOT_ID"


@dataclass
class Check:
    """`fix` is a shell command, or ""."""

    name: str
    status: Status
    message: str
    fix: str = ""
    session: str = ""  # Set if it is about one session, in a report on a whole tree.

    def to_json(self) -> Json:
        check: Json = {"name": self.name, "status": self.status, "message": self.message}
        if self.fix:
            check["fix"] = self.fix
        if self.session:
            check["session"] = self.session
        return check


@dataclass
class Report:
    """A part is None or empty if it was not asked for, or the root could not be looked at."""

    checks: list[Check] = field(default_factory=list)
    roster: list[str] = field(default_factory=list)
    is_root_unreadable: bool = False
    repair: Repair | None = None
    mailboxes: list[MailboxHealth] | None = None
    ops: QueueHealth | None = None
    # These come as JSON, from the hosts and layers and from the layers' manifests.
    other_checks: list[Json] = field(default_factory=list)
    manifests: list[Json] = field(default_factory=list)
    manifest_problems: list[Json] = field(default_factory=list)

    def all_checks(self) -> list[Check]:
        """Those of the queue, and then those of the hosts and layers."""
        others = (Check(c["name"], c["status"], c["message"], c.get("fix", "")) for c in self.other_checks)
        return [*self.checks, *others]

    def findings(self) -> list[Check]:
        """All the checks, and in the same form what --ops has found."""
        findings = self.all_checks()
        if self.ops:
            findings += [Check(hint.code, hint.status, hint.message, hint.fix) for hint in self.ops.worth_showing()]
            for lock in self.ops.wake_locks:
                status: Status = "ok" if lock.status in ("valid", "fixed") else "warn"
                findings.append(Check("Wake lock", status, f"{lock.name}: {lock.status} {lock.state.reason}", lock.fix))
        return findings

    def to_json(self) -> Json:
        checks = [check.to_json() for check in self.checks] + self.other_checks
        summary = {status: sum(check["status"] == status for check in checks) for status in _STATUSES}
        report: Json = {"checks": checks, "summary": summary}
        if self.repair:
            report["mailbox_repair"] = self.repair.to_json()
        if self.mailboxes is not None:
            report["mailboxes"] = [mailbox.to_json() for mailbox in self.mailboxes]
        if self.manifests:
            report["extension_manifests"] = self.manifests
        if self.manifest_problems:
            report["extension_diagnostics"] = self.manifest_problems
        if self.ops:
            report["ops"] = self.ops.to_json()
        return report


def _worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_STATUSES.index, default="ok")


def _init_command(root: str) -> str:
    """The command that writes a roster of the agents who have mailboxes."""
    agents = [name for name in layout.handles(root) if name != layout.HUMAN] if os.access(root, os.R_OK) else []
    return text.command("amq", "init", "--root", root, "--force", "--agents", ",".join(agents) or "alice,bob")


def examine(
    ctx: Context,
    given_root: str | None,
    *,
    base: str | None,
    ignore_pin: bool,
    ops: bool,
    fix_mailboxes: bool,
    fix_wake_locks: bool,
) -> Report:
    """Whatever is wrong with the queue is a finding. Only wrong arguments raise an error."""
    if given_root is None and (base is not None or ignore_pin):
        raise UsageError("--base-root and --ignore-session-pin need an explicit --root")
    report = Report([Check("Binary", "ok", f"amq {amq.__version__} on Python {sys.version.split()[0]}")])
    checks = report.checks
    root = _find_root(ctx, given_root, checks)
    if root is None:
        return report
    if base is not None and (base := ctx.resolve(base)) not in (root.path, os.path.dirname(root.path)):
        raise UsageError(f"{root.path} is neither --base-root nor a session directly below it")
    checks.append(Check("Root config", "ok", f"{root.path} (from {root.source})"))
    if unreadable := _unreadable(root):
        checks.append(unreadable)
        report.is_root_unreadable = True
        return report
    checks += [_directory(root), *_pin(root), *_worktrees(root), _config(root, base)]
    roster = _roster(root, base)
    report.roster = roster or []
    wants_repair = fix_mailboxes or fix_wake_locks
    refusal = _why_no_repair(root, ignore_pin) if wants_repair else ""
    checks.append(_mailboxes(root, base, roster, report, repair=fix_mailboxes, refusal=refusal))
    checks.append(_extensions(root, report))
    checks += [*_git(root, repair=wants_repair and not refusal), *_amqrc(root)]
    sessions = [root.in_session(name) for name in layout.sessions(root.path)] if _sees_sessions(root) else []
    if sessions:
        checks += _sessions(sessions, report, repair=fix_mailboxes and not refusal)
    if fix_wake_locks and refusal:
        checks.append(Check("Wake lock repair", "error", refusal, _UNPIN))
    if ops:
        report.ops = queue_health.examine(root, base, sessions, fix_wake_locks=fix_wake_locks and not refusal)
    return report


def _sees_sessions(root: Root) -> bool:
    return pin.is_free(root) and os.path.isdir(root.path)


def _sessions(sessions: list[Root], report: Report, *, repair: bool) -> list[Check]:
    """What is wrong in each session, or else one check that says that nothing is."""
    problems = []
    for session in sessions:
        for check in _session(session, report, repair=repair):
            if check.status != "ok":
                message = f"in session {session.session}: {check.message}"
                problems.append(Check(check.name, check.status, message, check.fix, session.session))
    return problems or [Check("Sessions", "ok", f"nothing is wrong in {text.count(len(sessions), 'session')}")]


def _session(session: Root, report: Report, *, repair: bool) -> list[Check]:
    """Also adds the session's flawed mailboxes, and its repair, to the report on its base root."""
    if unreadable := _unreadable(session):
        return [unreadable]
    checks = [_directory(session)]
    if os.path.lexists(f"{session.path}/meta/config.json"):
        checks.append(_config(session, None))
    # An agent that has joined the roster since the session was made gets its mailbox when it is first needed.
    present = layout.handles(session.path)
    roster = [handle for handle in _roster(session, None) or () if handle in present]
    if repair and report.repair:
        report.repair.add(session.session, mailbox_health.repair(session.path, roster))
    flawed = [box for box in mailbox_health.inspect_all(session.path, roster) if box.exists and box.fixes]
    for mailbox in flawed:
        mailbox.session = session.session
    if flawed:
        report.mailboxes = [*(report.mailboxes or ()), *flawed]
    return [*checks, _flaws(flawed), _extensions(session, Report())]


def _unreadable(root: Root) -> Check | None:
    for path in (root.path, f"{root.path}/agents"):
        if os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
            return Check("Root directory", "error", f"{path} cannot be read", extensions.regain(path))
    return None


def _find_root(ctx: Context, given_root: str | None, checks: list[Check]) -> Root | None:
    """None if there is none, and then a check says why."""
    try:
        return roots.find(ctx, given_root, assume=False)
    except UsageError:
        raise
    except NotTrusted as error:
        checks.append(Check("Root config", "error", error.finding, "amq trust"))
    except AmqError as error:
        amqrc = ctx.nearest(".amqrc")
        fix = text.edit_command(amqrc) if amqrc else "amq init --agents alice,bob"
        checks.append(Check("Root config", "warn" if error.code == "no_root" else "error", str(error), fix))
    return None


def _directory(root: Root) -> Check:
    name = "Root directory"
    if not os.path.isdir(root.path):
        fix = text.command("amq", "session", "create", root.session, "--root", root.base)
        return Check(
            name,
            "error",
            f"{root.path} is missing or not a directory",
            fix if root.session else _init_command(root.path),
        )
    mode = stat.S_IMODE(os.stat(root.path).st_mode)
    if not mode & stat.S_IWUSR:
        return Check(name, "error", f"mode {mode:04o} makes it read-only", extensions.regain(root.path))
    if mode & 0o077:
        fix = text.command("chmod", "-R", "go-rwx", f"{root.path}/")
        return Check(name, "warn", f"mode {mode:04o} lets other users in", fix)
    return Check(name, "ok", root.path)


def _pin(root: Root) -> list[Check]:
    try:
        if not (pinned := pin.current(root.ctx)):
            return []
        if not pinned.is_base(root.path):
            pinned.check(root.path)
    except ContextError as error:
        return [Check("Session identity pin", "warn", str(error), _UNPIN)]
    return [Check("Session identity pin", "ok", pinned.root)]


def _worktrees(root: Root) -> list[Check]:
    if not (rivals := across_worktrees.rival_queues(root.ctx, root.base)):
        return []
    message = f"other worktrees have queues of their own, which get none of this one's mail: {', '.join(rivals)}"
    message += ". To share one, delete the others once nothing waits in them"
    return [Check("Worktrees", "warn", message, text.command("amq", "doctor", "--ops", "--root", rivals[0]))]


def _git(root: Root, *, repair: bool) -> list[Check]:
    """Whether Git could stage or delete the queue. Outside a checkout there is nothing to say."""
    tree = layout.tree_of(root.base)
    try:
        if not layout.is_queue(tree):
            return []
        problem = ""
        if repair:
            root.ctx.keep_copies()
            problem = protection.ensure(tree)
        if not (top := layout.checkout_around(tree)):
            return []
        folders = protection.own_folders(tree)
        committed = [name for folder in folders for name in tracked.below(top, folder)]
        gaps = protection.gaps(tree)
    except (AmqError, OSError) as error:
        return [Check("Git", "error", f"the queue's protection cannot be checked: {describe(error)}")]
    if committed:
        has_mail = any(name.endswith(".md") and "/inbox/" in name for name in committed)
        message = f"Git tracks {text.count(len(committed), 'file')} of the queue, which a checkout can change or delete"
        fix = text.command("git", "-C", top, "--literal-pathspecs", "rm", "-rq", "--cached", "--ignore-unmatch", "--")
        return [Check("Git", "error" if has_mail else "warn", message, f"{fix} {text.command(*folders)}")]
    if gaps:
        fix = text.command("amq", "doctor", "--fix-mailboxes", "--root", root.path)
        message = problem or f"the queue is not protected: {', and '.join(gaps)}. Run the fix outside any sandbox"
        return [Check("Git", "warn", message, fix)]
    return [Check("Git", "ok", "it neither stages nor deletes the queue")]


def _amqrc(root: Root) -> list[Check]:
    """What the project's `.amqrc` asks for and was refused, and whether only its copy is left."""
    amqrc = root.ctx.project_amqrc() if root.source == "project_amqrc" and not root.amqrc else root.amqrc
    if not amqrc:
        return []
    checks = [Check("Trust", "warn", refusal.finding, "amq trust") for refusal in amqrc.withheld.values()]
    if amqrc.source != amqrc.path:
        message = f"{amqrc.path} is gone, so its copy applies; if you meant to drop it, delete the copy too"
        checks.append(Check(".amqrc", "warn", message, text.command("cp", amqrc.source, amqrc.path)))
    return checks


def _config(root: Root, base: str | None) -> Check:
    place = base or root.path
    try:
        roster = config.roster(place)
    except AmqError as error:
        return Check("Config", "error", str(error), _init_command(place))
    if roster is not None:
        return Check("Config", "ok", f"agents: {', '.join(roster) or 'none'}")
    if root.session and not base:
        fix = text.command("amq", "doctor", "--root", root.path, "--base-root", root.base)
        return Check("Config", "warn", "as is usual, the session has no config and uses its base's roster", fix)
    return Check("Config", "warn", f"{place}/meta/config.json is missing", _init_command(place))


def _roster(root: Root, base: str | None) -> list[str] | None:
    """That of `base` if that is given. Otherwise the root's own or, for a session without one, that of its base."""
    try:
        if base:
            return config.roster(base)
        own = config.roster(root.path)
        return config.roster(root.base) if own is None else own
    except AmqError:
        return None  # The Config check reports it.


def _why_no_repair(root: Root, ignore_pin: bool) -> str:
    """Why this terminal may not repair this root, or ""."""
    try:
        pin.guard(root, ignore=ignore_pin)
    except ContextError as error:
        return "" if pin.is_pinned_base(root) else f"the repair was skipped: {error}"
    return ""


def _mailboxes(
    root: Root, base: str | None, roster: list[str] | None, report: Report, *, repair: bool, refusal: str
) -> Check:
    """Also fills in the report's `repair` and `mailboxes`."""
    if roster is None or not os.path.isdir(root.path):
        problem = "there is no usable roster or root"
        if repair:
            report.repair = Repair(failure=RepairFailure("no_roster", "preflight", problem))
        return Check("Mailboxes", "error", problem, _init_command(base or root.base))
    if repair and not refusal:
        report.repair = mailbox_health.repair(root.path, roster)
    report.mailboxes = mailboxes = mailbox_health.inspect_all(root.path, roster)
    if repair and refusal:
        return Check("Mailboxes", "error", refusal, _UNPIN)
    check = _flaws(mailboxes)
    if report.repair:
        for mailbox in mailboxes:
            mailbox.created_paths = report.repair.created_for(mailbox.handle)
        if report.repair.failure:
            return Check("Mailboxes", "error", report.repair.failure.message, check.fix)
    return check


def _flaws(mailboxes: list[MailboxHealth]) -> Check:
    flawed = [mailbox for mailbox in mailboxes if mailbox.fixes]
    fix = " && ".join(dict.fromkeys(mailbox.remedy for mailbox in flawed))
    message = "; ".join(f"{mailbox.handle}: {', '.join(mailbox.fixes)}" for mailbox in flawed)
    status = _worst(mailbox.status for mailbox in mailboxes)
    return Check("Mailboxes", status, message or f"all {len(mailboxes)} are complete", fix)


def _extensions(root: Root, report: Report) -> Check:
    """Also fills in the report's `manifests` and `manifest_problems`."""
    if os.path.isdir(root.path):
        report.manifests, report.manifest_problems = extensions.survey(root.path)
    problems = report.manifest_problems
    message = "; ".join(f"{problem['path']}: {problem['message']}" for problem in problems)
    fix = " && ".join(problem["fix"] for problem in problems)
    status = _worst(problem["status"] for problem in problems)
    return Check("Extensions", status, message or text.count(len(report.manifests), "manifest"), fix)
