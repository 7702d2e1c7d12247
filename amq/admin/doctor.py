"""`doctor`: find what is wrong with a queue, and give the command that fixes each thing."""

from __future__ import annotations

import os
import stat
import sys

import amq
from amq.admin import mailbox_health, queue_health
from amq.base import text
from amq.base.errors import AmqError, ContextError, UsageError, describe
from amq.queue import config, extensions, layout, pin, protection, roots, tracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Context, Root

_STATUSES = ("ok", "warn", "error")
_REPIN = "unset AM_ROOT AM_BASE_ROOT AM_SESSION AM_ROOT_ID AM_BASE_ROOT_ID"


def _check(name: str, status: str, message: str, fix: str = "") -> Json:
    return {"name": name, "status": status, "message": message} | ({"fix": fix} if fix else {})


def _worst(findings: list[Json]) -> str:
    return max((finding["status"] for finding in findings), key=_STATUSES.index, default="ok")


def _init(root: str) -> str:
    agents = [name for name in layout.handles(root) if name != layout.HUMAN] if os.access(root, os.R_OK) else []
    return text.command("amq", "init", "--root", root, "--force", "--agents", ",".join(agents) or "alice,bob")


def examine(
    ctx: Context,
    given: str | None,
    *,
    base: str | None = None,
    ignore_pin: bool = False,
    ops: bool = False,
    fix_mailboxes: bool = False,
    fix_wake_locks: bool = False,
) -> Json:
    """The report of `doctor --json`. Findings are never errors of the call."""
    if given is None and (base is not None or ignore_pin):
        raise UsageError("--base-root and --ignore-session-pin need an explicit --root")
    checks = [_check("Binary", "ok", f"amq {amq.__version__} on Python {sys.version.split()[0]}")]
    report: Json = {"checks": checks, "summary": {}}
    roster: list[str] = []
    try:
        root = roots.find(ctx, given, assume=False)
    except UsageError:
        raise
    except config.NotTrusted as error:
        checks.append(_check("Root config", "error", error.finding, "amq trust"))
    except AmqError as error:
        amqrc = ctx.nearest(".amqrc")
        fix = f"${{EDITOR:-vi}} {text.quote(amqrc)}" if amqrc else "amq init --agents alice,bob"
        checks.append(_check("Root config", "warn" if error.code == "no_root" else "error", str(error), fix))
    else:
        if base is not None and (base := ctx.resolve(base)) not in (root.path, os.path.dirname(root.path)):
            raise UsageError(f"{root.path} is neither --base-root nor a session directly below it")
        checks += [_check("Root config", "ok", f"{root.path} (from {root.source})"), _directory(root)]
        for path in (root.path, f"{root.path}/agents"):
            if os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
                checks[-1] = _check("Root directory", "error", f"{path} cannot be read", extensions.regain(path))
                return summed(report)
        checks += _pin(root) + _worktrees(root)
        checks.append(_config(root, base))
        roster = _roster(root, base) or []
        refusal = _refusal(root, ignore_pin) if fix_mailboxes or fix_wake_locks else ""
        checks.append(_mailboxes(root, base, report, repair=fix_mailboxes, refusal=refusal))
        checks.append(_extensions(root, report))
        checks += _git(root, repair=(fix_mailboxes or fix_wake_locks) and not refusal) + _amqrc(root)
        if fix_wake_locks and refusal:
            checks.append(_check("Wake lock repair", "error", refusal, _REPIN))
        if ops:
            report["ops"] = queue_health.report(root, base, fix_wake_locks=fix_wake_locks and not refusal)
    checks += [_skill(ctx, host, roster) for host in ("claude", "codex", "grok")]
    return summed(report)


def summed(report: Json) -> Json:
    return report | {"summary": {s: sum(check["status"] == s for check in report["checks"]) for s in _STATUSES}}


def _directory(root: Root) -> Json:
    name = "Root directory"
    if not os.path.isdir(root.path):
        fix = text.command("amq", "session", "create", root.session, "--root", root.base)
        return _check(
            name,
            "error",
            f"{root.path} is missing or not a directory",
            fix if root.session else _init(root.path),
        )
    mode = stat.S_IMODE(os.stat(root.path).st_mode)
    if not mode & stat.S_IWUSR:
        return _check(name, "error", f"mode {mode:04o} makes it read-only", extensions.regain(root.path))
    if mode & 0o077:
        fix = text.command("chmod", "-R", "go-rwx", f"{root.path}/")
        return _check(name, "warn", f"mode {mode:04o} lets other users in", fix)
    return _check(name, "ok", root.path)


def _pin(root: Root) -> list[Json]:
    try:
        if not (pinned := pin.current(root.ctx)):
            return []
        if not pinned.is_base(root.path):
            pinned.check(root.path)
    except ContextError as error:
        return [_check("Session identity pin", "warn", str(error), _REPIN)]
    return [_check("Session identity pin", "ok", pinned.root)]


def _worktrees(root: Root) -> list[Json]:
    if not (rivals := roots.rival_queues(root.ctx, root.base)):
        return []
    message = f"other worktrees have queues of their own, which get none of this one's mail: {', '.join(rivals)}"
    message += ". To share one, delete the others once nothing waits in them"
    return [_check("Worktrees", "warn", message, text.command("amq", "doctor", "--ops", "--root", rivals[0]))]


def _git(root: Root, *, repair: bool) -> list[Json]:
    """Outside a checkout there is nothing to say."""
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
        return [_check("Git", "error", f"the queue's protection cannot be checked: {describe(error)}")]
    if committed:
        has_mail = any(name.endswith(".md") and "/inbox/" in name for name in committed)
        message = f"Git tracks {text.count(len(committed), 'file')} of the queue, which a checkout can change or delete"
        fix = text.command("git", "-C", top, "--literal-pathspecs", "rm", "-rq", "--cached", "--ignore-unmatch", "--")
        return [_check("Git", "error" if has_mail else "warn", message, f"{fix} {text.command(*folders)}")]
    if gaps:
        fix = text.command("amq", "doctor", "--fix-mailboxes", "--root", root.path)
        message = problem or f"the queue is not protected: {', and '.join(gaps)}. Run the fix outside any sandbox"
        return [_check("Git", "warn", message, fix)]
    return [_check("Git", "ok", "it neither stages nor deletes the queue")]


def _amqrc(root: Root) -> list[Json]:
    amqrc = root.ctx.project_amqrc() if root.source == "project_amqrc" and not root.amqrc else root.amqrc
    if not amqrc:
        return []
    checks = [_check("Trust", "warn", refusal.finding, "amq trust") for refusal in amqrc.withheld.values()]
    if amqrc.source != amqrc.path:
        message = f"{amqrc.path} is gone, so its copy applies; if you meant to drop it, delete the copy too"
        checks.append(_check(".amqrc", "warn", message, text.command("cp", amqrc.source, amqrc.path)))
    return checks


def _config(root: Root, base: str | None) -> Json:
    place = base or root.path
    try:
        roster = config.roster(place)
    except AmqError as error:
        return _check("Config", "error", str(error), _init(place))
    if roster is not None:
        return _check("Config", "ok", f"agents: {', '.join(roster) or 'none'}")
    if root.session and not base:
        fix = text.command("amq", "doctor", "--root", root.path, "--base-root", root.base)
        return _check("Config", "warn", "as is usual, the session has no config and uses its base's roster", fix)
    return _check("Config", "warn", f"{place}/meta/config.json is missing", _init(place))


def _roster(root: Root, base: str | None) -> list[str] | None:
    try:
        rosters = (config.roster(place) for place in ([base] if base else [root.path, root.base]))
        return next((roster for roster in rosters if roster is not None), None)
    except AmqError:
        return None


def _refusal(root: Root, ignore_pin: bool) -> str:
    """Why this terminal may not repair this root, or ""."""
    try:
        pin.guard(root, ignore=ignore_pin)
    except ContextError as error:
        return "" if pin.is_pinned_base(root) else f"the repair was skipped: {error}"
    return ""


def _mailboxes(root: Root, base: str | None, report: Json, *, repair: bool, refusal: str) -> Json:
    roster = _roster(root, base)
    if roster is None or not os.path.isdir(root.path):
        problem = "there is no usable roster or root"
        if repair:
            failure = mailbox_health.failure("no_roster", "preflight", problem)
            report["mailbox_repair"] = {"status": "failed", "failure": failure}
        return _check("Mailboxes", "error", problem, _init(base or root.base))
    if repair and not refusal:
        report["mailbox_repair"] = mailbox_health.repair(root.path, roster)
    report["mailboxes"] = found = mailbox_health.survey(root.path, roster)
    if repair and refusal:
        return _check("Mailboxes", "error", refusal, _REPIN)
    outcome = report.get("mailbox_repair", {})
    for entry in found:
        prefix = f"agents/{entry['handle']}/"
        if made := [path[len(prefix) :] for path in outcome.get("created_paths", ()) if path.startswith(prefix)]:
            entry["created_paths"] = made
    flawed = [entry for entry in found if entry["issues"]]
    message = "; ".join(f"{entry['handle']}: {', '.join(entry['issues'])}" for entry in flawed)
    fix = " && ".join(dict.fromkeys(entry["remedy"] for entry in flawed))
    if "failure" in outcome:
        return _check("Mailboxes", "error", outcome["failure"]["message"], fix)
    return _check("Mailboxes", _worst(found), message or f"all {len(found)} are complete", fix)


def _extensions(root: Root, report: Json) -> Json:
    manifests, diagnostics = extensions.survey(root.path) if os.path.isdir(root.path) else ([], [])
    found = {"extension_manifests": manifests, "extension_diagnostics": diagnostics}
    report |= {key: value for key, value in found.items() if value}
    message = "; ".join(f"{finding['path']}: {finding['message']}" for finding in diagnostics)
    fix = " && ".join(finding["fix"] for finding in diagnostics)
    return _check("Extensions", _worst(diagnostics), message or text.count(len(manifests), "manifest"), fix)


def _skill(ctx: Context, host: str, roster: list[str]) -> Json:
    directory = f".{host}/skills/amq-cli"
    for name in (directory, ".agents/skills/amq-cli") if host == "codex" else (directory,):
        for path in (f"{ctx.cwd}/{name}/SKILL.md", ctx.nearest(f"{name}/SKILL.md"), f"{ctx.home}/{name}/SKILL.md"):
            if os.path.isfile(path):
                return _check(f"{host} skill", "ok", path)
    if not (os.path.isdir(ctx.nearest(f".{host}")) or host in roster):
        return _check(f"{host} skill", "ok", f"not needed, since {host} is not in use here")
    source = os.path.join(os.path.dirname(amq.__file__), "SKILL.md")
    by_hand = f"mkdir -p ~/{directory} && cp {text.quote(source)} ~/{directory}/"
    fix = by_hand if host == "grok" else f"amq install {host}"
    return _check(f"{host} skill", "warn", f"not installed, although this project uses {host}", fix)
