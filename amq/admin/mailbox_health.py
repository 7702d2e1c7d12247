"""Check the directories of each mailbox for `doctor`, and create those that are missing."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass, field, replace
from typing import Literal

from amq.base import fs, text
from amq.base.errors import AmqError, describe
from amq.base.message import id_of
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.queue.extensions import move_aside, regain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json

Status = Literal["ok", "warn", "error"]
_State = Literal["directory", "missing", "unreadable", "symlink", "non_directory"]


@dataclass
class BoxState:
    """`mode` is as `stat` gives it, or 0."""

    path: str
    state: _State
    mode: int

    def to_json(self) -> Json:
        box: Json = {"path": self.path, "state": self.state}
        if self.mode:
            box["mode"] = f"{stat.S_IMODE(self.mode):04o}"
        return box


@dataclass
class MailboxHealth:
    handle: str
    is_on_roster: bool
    exists: bool
    boxes: list[BoxState] = field(default_factory=list)
    fixes: dict[str, str] = field(default_factory=dict)  # For each issue, such as "missing:inbox/new", a command.
    is_blocked: bool = False  # By something that creating directories cannot mend.
    created_paths: list[str] = field(default_factory=list)
    session: str = ""  # Set only in a report on a whole tree.

    @property
    def lacks_a_box(self) -> bool:
        return any(issue.startswith("missing:") for issue in self.fixes)

    @property
    def status(self) -> Status:
        if self.is_on_roster and (self.lacks_a_box or self.is_blocked):
            return "error"
        return "warn" if self.fixes else "ok"

    @property
    def remedy(self) -> str:
        # Modes are tightened last, since that stops at a directory which is still closed.
        issues = sorted(self.fixes, key=lambda issue: issue.startswith("permissive_mode"))
        return " && ".join(dict.fromkeys(self.fixes[issue] for issue in issues))

    def to_json(self) -> Json:
        sources = {"configured": self.is_on_roster, "discovered": self.exists}
        mailbox: Json = {
            "handle": self.handle,
            "provenance": "_and_".join(name for name, applies in sources.items() if applies),
            "status": self.status,
            "issues": list(self.fixes),
            "paths": [box.to_json() for box in self.boxes],
            "repair_eligible": self.is_on_roster and self.lacks_a_box and not self.is_blocked,
        }
        if self.session:
            mailbox["session"] = self.session
        if self.fixes:
            mailbox["remedy"] = self.remedy
        if self.created_paths:
            mailbox["created_paths"] = self.created_paths
        return mailbox


@dataclass
class RepairFailure:
    code: str
    stage: Literal["preflight", "mkdir"]
    message: str
    path: str = ""


@dataclass
class Repair:
    """`created_paths` are relative to the root. `failure` is the first, if there was any."""

    created_paths: list[str] = field(default_factory=list)
    failure: RepairFailure | None = None

    @property
    def status(self) -> str:
        if not self.failure:
            return "repaired"
        return "partial" if self.created_paths else "failed"

    def add(self, session: str, there: Repair) -> None:
        """Take in the repair of a session below this root."""
        self.created_paths += [f"{session}/{path}" for path in there.created_paths]
        if there.failure and not self.failure:
            self.failure = replace(there.failure, path=f"{session}/{there.failure.path}")

    def created_for(self, handle: str) -> list[str]:
        prefix = f"agents/{handle}/"
        return [path.removeprefix(prefix) for path in self.created_paths if path.startswith(prefix)]

    def to_json(self) -> Json:
        outcome: Json = {"status": self.status}
        if self.created_paths:
            outcome["created_paths"] = self.created_paths
        if self.failure:
            outcome["failure"] = {key: value for key, value in vars(self.failure).items() if value}
        return outcome


def _state_and_mode(path: str) -> tuple[_State, int]:
    try:
        mode = fs.mode_of(path)
    except OSError:
        return "unreadable", 0
    if not mode:
        return "missing", 0
    if stat.S_ISLNK(mode):
        return "symlink", mode
    if not stat.S_ISDIR(mode):
        return "non_directory", mode
    return "directory" if os.access(path, os.R_OK | os.X_OK) else "unreadable", mode


def _state(path: str) -> _State:
    state, _ = _state_and_mode(path)
    return state


def _stuck_mail(mailbox_dir: str) -> dict[str, str]:
    """Files in `new` that no reader will take, each with the command that mends it."""
    fixes = {}
    for name in sorted(os.listdir(f"{mailbox_dir}/inbox/new")):
        new, cur = f"{mailbox_dir}/inbox/new/{name}", f"{mailbox_dir}/inbox/cur/{name}"
        mode = fs.mode_of(new)
        if name[0] == "." or not name.endswith(".md") or not mode or stat.S_ISDIR(mode):
            continue
        if not stat.S_ISREG(mode):
            fixes[f"not_regular:inbox/new/{name}"] = text.command("rm", new)
        elif not os.access(new, os.R_OK):
            fixes[f"unreadable:inbox/new/{name}"] = text.command("sudo", "chown", str(os.geteuid()), new)
        elif fs.exists(cur) and not fs.same_bytes(new, cur) and fs.exists(new):  # Unless it was read just now.
            fixes[f"name_clash:inbox/new/{name}"] = text.command("mv", "-n", new, f"{id_of(new)}.restored.md")
    return fixes


def _directories(mailbox_dir: str) -> list[str]:
    """Those to check, each after its parent."""
    held = f"{mailbox_dir}/inbox/held"
    holders = layout.subdirectories(held) if _state(held) == "directory" else []
    return [".", "inbox", "outbox", "dlq", *layout.BOXES, "inbox/held", *(f"inbox/held/{name}" for name in holders)]


def _inspect(root: str, handle: str, is_on_roster: bool) -> MailboxHealth:
    mailbox_dir = layout.mailbox(root, handle)
    health = MailboxHealth(handle, is_on_roster, exists=_state(mailbox_dir) != "missing")
    fixes = health.fixes
    blocked: list[str] = []
    for box in _directories(mailbox_dir):
        if "." in blocked or any(box.startswith(f"{above}/") for above in blocked):
            continue
        path = os.path.normpath(f"{mailbox_dir}/{box}")
        state, mode = _state_and_mode(path)
        if box in layout.BOXES:
            health.boxes.append(BoxState(box, state, mode))
        if state == "missing":
            if box in layout.BOXES and is_on_roster:
                fixes[f"missing:{box}"] = text.command("amq", "doctor", "--fix-mailboxes", "--root", root)
            elif box in layout.BOXES:
                fixes[f"missing:{box}"] = text.command("mkdir", "-p", "-m", "700", path)
        elif state != "directory":
            blocked.append(box)
            fixes[f"{state}:{box}"] = regain(path) if state == "unreadable" else move_aside(root, path[len(root) + 1 :])
        elif not os.access(path, os.W_OK):
            blocked.append(box)
            fixes[f"unwritable:{box}"] = regain(path)
        elif mode & 0o077:
            fixes[f"permissive_mode:{box}"] = text.command("chmod", "-R", "go-rwx", mailbox_dir)
    health.is_blocked = bool(blocked)
    if not blocked and boxes.directory(mailbox_dir, "new"):
        fixes.update(_stuck_mail(mailbox_dir))
    return health


def inspect_all(root: str, roster: list[str]) -> list[MailboxHealth]:
    """The mailboxes that the roster calls for, and any others that are there."""
    wanted = {*roster, layout.HUMAN}
    try:
        names = os.listdir(f"{root}/agents")
    except OSError:
        names = []  # Each mailbox of the roster then shows what is wrong.
    present = [name for name in names if name[0] != "." and not os.path.isfile(f"{root}/agents/{name}")]
    return [_inspect(root, handle, handle in wanted) for handle in sorted({*wanted, *present})]


def repair(root: str, roster: list[str]) -> Repair:
    """Create the directories that the roster's mailboxes lack. No file is touched."""
    done = Repair()
    for handle in sorted({*roster, layout.HUMAN}):
        try:
            for path in layout.missing_dirs(root, handle):
                done.created_paths += [made[len(root) + 1 :] for made in fs.make_dirs(path)]
        except AmqError as error:
            done.failure = done.failure or RepairFailure("unsafe_path", "preflight", str(error), f"agents/{handle}")
        except OSError as error:
            done.failure = done.failure or RepairFailure("create_failed", "mkdir", describe(error), f"agents/{handle}")
    return done
