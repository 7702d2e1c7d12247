"""What `doctor` says of each mailbox."""

from __future__ import annotations

import os
import stat

from amq.base import fs, text
from amq.base.errors import AmqError, describe
from amq.base.message import id_of
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.queue.extensions import move_aside, regain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


def _state(path: str) -> tuple[str, int]:
    try:
        mode = fs.mode_of(path)
    except OSError:
        return "unreadable", 0
    if not stat.S_ISDIR(mode):
        return "symlink" if stat.S_ISLNK(mode) else "non_directory" if mode else "missing", mode
    return "directory" if os.access(path, os.R_OK | os.X_OK) else "unreadable", mode


def _odd_mail(mailbox_dir: str) -> dict[str, str]:
    """Files in `new` that no reader will take, each with the command that mends it."""
    found = {}
    for name in sorted(os.listdir(f"{mailbox_dir}/inbox/new")):
        new, cur = f"{mailbox_dir}/inbox/new/{name}", f"{mailbox_dir}/inbox/cur/{name}"
        mode = fs.mode_of(new)
        if name[0] == "." or not name.endswith(".md") or not mode or stat.S_ISDIR(mode):
            continue
        if not stat.S_ISREG(mode):
            found[f"not_regular:inbox/new/{name}"] = text.command("rm", new)
        elif not os.access(new, os.R_OK):
            found[f"unreadable:inbox/new/{name}"] = text.command("sudo", "chown", str(os.geteuid()), new)
        elif fs.exists(cur) and not fs.same_bytes(new, cur) and fs.exists(new):
            found[f"name_clash:inbox/new/{name}"] = text.command("mv", "-n", new, f"{id_of(new)}.restored.md")
    return found


def inspect(root: str, handle: str, configured: bool) -> Json:
    mailbox_dir = layout.mailbox(root, handle)
    repair = text.command("amq", "doctor", "--fix-mailboxes", "--root", root)
    paths: list[Json] = []
    fixes: dict[str, str] = {}  # By issue.
    blocked: list[str] = []
    holders = layout.subdirectories(held) if _state(held := f"{mailbox_dir}/inbox/held")[0] == "directory" else []
    for box in (".", "inbox", "outbox", "dlq", *layout.BOXES, "inbox/held", *(f"inbox/held/{n}" for n in holders)):
        if "." in blocked or any(box.startswith(f"{above}/") for above in blocked):
            continue
        path = os.path.normpath(f"{mailbox_dir}/{box}")
        state, mode = _state(path)
        if box in layout.BOXES:
            paths.append({"path": box, "state": state} | ({"mode": f"{stat.S_IMODE(mode):04o}"} if mode else {}))
        if state == "missing":
            if box in layout.BOXES:
                fixes[f"missing:{box}"] = repair if configured else text.command("mkdir", "-p", "-m", "700", path)
        elif state != "directory":
            blocked.append(box)
            fixes[f"{state}:{box}"] = regain(path) if state == "unreadable" else move_aside(root, path[len(root) + 1 :])
        elif not os.access(path, os.W_OK):
            blocked.append(box)
            fixes[f"unwritable:{box}"] = regain(path)
        elif mode & 0o077:
            fixes[f"permissive_mode:{box}"] = text.command("chmod", "-R", "go-rwx", mailbox_dir)
    missing = any(issue.startswith("missing:") for issue in fixes)
    if not blocked and boxes.directory(mailbox_dir, "new"):
        fixes |= _odd_mail(mailbox_dir)
    discovered = _state(mailbox_dir)[0] != "missing"
    entry = {
        "handle": handle,
        "provenance": "_and_".join(
            name for name, holds in (("configured", configured), ("discovered", discovered)) if holds
        ),
        "status": "error" if configured and (missing or blocked) else "warn" if fixes else "ok",
        "issues": list(fixes),
        "paths": paths,
        "repair_eligible": configured and missing and not blocked,
    }
    # Modes are tightened last, since that stops at a directory which is still closed.
    steps = [fixes[issue] for issue in sorted(fixes, key=lambda issue: issue.startswith("permissive_mode"))]
    return entry | ({"remedy": " && ".join(dict.fromkeys(steps))} if fixes else {})


def survey(root: str, roster: list[str]) -> list[Json]:
    configured = {*roster, layout.HUMAN}
    try:
        present = [n for n in os.listdir(f"{root}/agents") if n[0] != "." and not os.path.isfile(f"{root}/agents/{n}")]
    except OSError:
        present = []  # Each roster mailbox then shows what is wrong.
    return [inspect(root, handle, handle in configured) for handle in sorted({*configured, *present})]


def failure(code: str, stage: str, message: str, path: str = "") -> Json:
    return {"code": code, "stage": stage, "message": message} | ({"path": path} if path else {})


def repair(root: str, roster: list[str]) -> Json:
    """Create what the roster's mailboxes lack. No file is touched."""
    created: list[str] = []
    problem = None
    for handle in sorted({*roster, layout.HUMAN}):
        try:
            for path in layout.missing_dirs(root, handle):
                created += [made[len(root) + 1 :] for made in fs.make_dirs(path)]
        except AmqError as error:
            problem = problem or failure("unsafe_path", "preflight", str(error), f"agents/{handle}")
        except OSError as error:
            problem = problem or failure("create_failed", "mkdir", describe(error), f"agents/{handle}")
    status = "repaired" if not problem else "partial" if created else "failed"
    return {
        key: value for key, value in (("status", status), ("created_paths", created), ("failure", problem)) if value
    }
