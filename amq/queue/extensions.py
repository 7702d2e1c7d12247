"""What `doctor` says of the layers' directories. It reads their manifests and runs nothing."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

from amq.base import fs, text
from amq.base.errors import AmqError, cause
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json

MAX_MANIFEST = 64 << 10


def is_layer_name(name: str) -> bool:
    return name != "." and ".." not in name and text.is_name(name.replace(".", "_"))


def survey(root: str) -> tuple[list[Json], list[Json]]:
    """The valid manifests, and a diagnostic for each thing that is wrong."""
    manifests: list[Json] = []
    diagnostics: list[Json] = []
    agents = layout.subdirectories(f"{root}/agents") if os.access(f"{root}/agents", os.R_OK | os.X_OK) else []

    def report(handle: str, layer: str, path: str, message: str, fix: str, status: str = "warn") -> None:
        where = {"scope": "agent", "agent": handle} if handle else {"scope": "root"}
        facts = {"layer": layer, "path": path, "status": status, "message": message, "fix": fix}
        diagnostics.append(where | {key: value for key, value in facts.items() if value})

    for handle in ("", *agents):
        top = f"agents/{handle}/extensions" if handle else "extensions"
        try:
            if fs.exists(f"{root}/{top}") and not fs.is_dir(f"{root}/{top}"):
                report(handle, "", top, "not a directory", move_aside(root, top), "error")
                continue
            names = {name: fs.is_dir(f"{root}/{top}/{name}") for name in sorted(os.listdir(f"{root}/{top}"))}
        except FileNotFoundError:
            continue  # No layer has written here.
        except OSError as error:
            report(handle, "", top, cause(error), regain(f"{root}/{top}"), "error")
            continue
        for name, is_dir in names.items():
            path = f"{top}/{name}"
            if layout.is_litter(name):
                continue
            if not is_layer_name(name):
                report(
                    handle,
                    name,
                    path,
                    "a layer name uses only a-z, 0-9, '.', '_' and '-'",
                    move_aside(root, path),
                )
            elif not is_dir:
                report(handle, name, path, "not a directory", move_aside(root, path))
            elif not handle:
                path += "/manifest.json"
                try:
                    manifests.append(_manifest(root, name, path, agents))
                except FileNotFoundError:
                    pass  # A manifest is optional.
                except AmqError as error:
                    report(handle, name, path, str(error), text.edit_command(f"{root}/{path}"))
    return manifests, diagnostics


def regain(path: str) -> str:
    """A command that gives this user back a directory and all below it."""
    try:
        foreign = os.lstat(path).st_uid != os.geteuid()
    except OSError:
        foreign = False  # A folder above it is closed, which chmod may mend too.
    if foreign:
        return text.command("sudo", "chown", "-R", str(os.geteuid()), path)
    return text.command("chmod", "-R", "u+rwX", path)


def move_aside(root: str, path: str) -> str:
    """A command that takes an entry out of the way and destroys nothing."""
    return text.command("mv", f"{root}/{path}", f"{root}/meta/aside-{path.replace('/', '-')}")


def _manifest(root: str, layer: str, path: str, agents: Sequence[str]) -> Json:
    file = f"{root}/{path}"
    manifest = config.folded(config.read_object(file, MAX_MANIFEST), file)
    version, owns = manifest.get("version", ""), manifest.get("owns", [])
    if type(manifest.get("schema_version")) is not int or manifest["schema_version"] != 1:
        raise config.broken(file, '"schema_version" must be 1')
    if manifest.get("layer") != layer:
        raise config.broken(file, f'"layer" must be "{layer}", like its directory')
    if not (isinstance(version, str) and isinstance(owns, list) and all(isinstance(p, str) for p in owns)):
        raise config.broken(file, '"version" must be a string, and "owns" a list of strings')
    entry = {
        "scope": "root",
        "layer": layer,
        "path": path,
        "schema_version": 1,
        "version": version,
        "owns": owns,
    }
    if "owns" in manifest:
        homes = [f"extensions/{layer}", *(f"agents/{handle}/extensions/{layer}" for handle in agents)]
        files = (file for home in homes for file in _files(root, home) if file != path)
        entry["unowned"] = sorted(file for file in files if not _is_owned(file, owns))
    return entry


def _is_owned(file: str, owns: Sequence[str]) -> bool:
    """A running layer replaces a file through a hidden draft beside it, which counts as that file."""
    folder, _, name = file.rpartition("/")
    spellings = [file]
    if name.startswith(".") and ".tmp-" in name:
        spellings.append(f"{folder}/{name[1:].rpartition('.tmp-')[0]}")
    return any(_covers(pattern, spelling) for pattern in owns for spelling in spellings)


def _files(root: str, home: str) -> list[str]:
    if os.path.islink(f"{root}/{home}") or os.path.islink(os.path.dirname(f"{root}/{home}")):
        return []
    entries = ((at, name) for at, _, names in os.walk(f"{root}/{home}") for name in names)
    return [f"{at[len(root) + 1 :]}/{name}" for at, name in entries if not layout.is_litter(name)]


def _covers(pattern: str, path: str) -> bool:
    """`*` stays within one name, `**` spans directories, and a directory covers all below it."""
    names = path.split("/")
    reached = {0}  # How many of the names the pattern so far can have matched.
    for part in pattern.strip("/").split("/"):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {i + 1 for i in reached if i < len(names) and fnmatchcase(names[i], part)}):
            return False
    return True
