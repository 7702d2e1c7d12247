"""A disk that fails, standing in for `os` inside `amq.base.fs`.

It passes every call on to the real file system and logs it. From the log it works out what a power cut could
leave, on a file system that promises no more than this:

- A file's data is safe once the file is synced; until then all of it or none may survive.
- A change to a directory is safe once that directory is synced; until then it may or may not survive.
- A rename is atomic, and changes to one name keep their order. Nothing else does.
"""

import errno
import os
import shutil
import stat
from typing import NamedTuple

CHANGES = ("write", "fsync", "link", "rename", "unlink", "mkdir", "rmdir")
READS = ("open", "read", "pread", "lstat")


class Change(NamedTuple):
    """Entries are (directory, name). Files and directories are numbered, since inodes are reused."""

    node: int
    removed: tuple | None
    added: tuple | None


def capture(root):
    """A tree as {path: bytes, or None for a directory}."""
    tree = {}
    for directory, subdirectories, files in os.walk(root):
        tree |= {f"{directory}/{name}": None for name in subdirectories}
        for name in files:
            with open(f"{directory}/{name}", "rb") as file:
                tree[file.name] = file.read()
    return tree


def lay_out(root, tree):
    """Make the directory hold exactly this tree."""
    now = capture(root)
    for path in sorted(now, reverse=True):
        if path not in tree or tree[path] != now[path] or (now[path] is not None and os.stat(path).st_nlink > 1):
            shutil.rmtree(path) if now.pop(path) is None else os.unlink(path)
    for path in sorted(tree.keys() - now.keys()):
        if tree[path] is None:
            os.mkdir(path, 0o700)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(tree[path])
            os.utime(path, (1e9, 1e9))


class Disk:
    """Fails its `fail_at`th operation with `error`; if `stays_broken`, every later change too."""

    def __init__(self, root, fail_at=0, error=errno.EIO, stays_broken=False, ignores_sync=lambda path: False):
        self.root, self.count, self.log = str(root), 0, []
        self._fault, self._ignores_sync = (fail_at, error, stays_broken), ignores_sync
        self._nodes, self._paths, self._directories = {}, {}, set()
        self._last_node = 0
        self._top = self._register(self.root)
        self._entries, self._data = {}, {}
        for path, data in capture(self.root).items():
            node = self._nodes.get(os.lstat(path).st_ino) or self._register(path)
            self._entries[self._entry(path)], self._data[node] = node, data

    def _register(self, path):
        info = os.lstat(path)
        self._nodes[info.st_ino] = self._last_node = self._last_node + 1
        if stat.S_ISDIR(info.st_mode):
            self._directories.add(self._last_node)
        return self._last_node

    def _node(self, path):
        return self._nodes[os.lstat(path).st_ino]

    def _entry(self, path):
        return self._node(os.path.dirname(path)), os.path.basename(path)

    def __getattr__(self, name):
        real = getattr(os, name)
        if name not in CHANGES + READS:
            return real

        def operation(target, *args):
            path = self._paths.get(target, "") if isinstance(target, int) else target
            if not path.startswith(self.root):
                result = real(target, *args)
                if name == "open":
                    self._paths.pop(result, None)
                return result
            creates = name == "open" and args[0] & os.O_CREAT and not os.path.lexists(path)
            self._maybe_fail(path, changes=name in CHANGES or creates)
            if name == "fsync":
                if not self._ignores_sync(path):
                    self.log.append(("sync", self._nodes[os.fstat(target).st_ino]))
                return None
            node = self._node(path) if name in ("link", "rename", "unlink", "rmdir", "write") else None
            result = real(target, *args)
            if name == "open":
                self._paths[result] = path
            if creates or name == "mkdir":
                self.log.append(("name", Change(self._register(path), None, self._entry(path))))
            elif name == "write":
                self.log.append(("write", (node, bytes(args[0][:result]))))
            elif node and args != (path,):
                removed = None if name == "link" else self._entry(path)
                self.log.append(("name", Change(node, removed, self._entry(args[0]) if args else None)))
            return result

        return operation

    def _maybe_fail(self, path, changes):
        fail_at, error, stays_broken = self._fault
        if changes or error != errno.ENOSPC:  # A full disk can still be read.
            self.count += 1
            if self.count == fail_at or (stays_broken and changes and self.count > fail_at > 0):
                raise OSError(error, os.strerror(error), path)

    def power_cuts(self, steps):
        """The trees that a power cut after this many log entries could leave."""
        changes, safe = [], set()
        written, synced = dict(self._data), dict(self._data)
        for kind, detail in self.log[:steps]:
            if kind == "name":
                changes.append(detail)
            elif kind == "write":
                written[detail[0]] = written.get(detail[0], b"") + detail[1]
            elif kind == "sync":
                synced[detail] = written.get(detail, b"")
                safe |= {i for i, change in enumerate(changes) if detail in [e[0] for e in change[1:] if e]}
        unsafe = [i for i in range(len(changes)) if i not in safe]
        # Any prefix, any one alone, and all but any one.
        choices = [unsafe[:n] for n in range(len(unsafe) + 1)] + [[i] for i in unsafe]
        choices += [[j for j in unsafe if j != i] for i in unsafe]
        for kept in {frozenset(self._with_causes(changes, safe | set(choice))) for choice in choices}:
            entries = dict(self._entries)
            for node, removed, added in (changes[i] for i in sorted(kept)):
                entries.pop(removed, None)
                if added:
                    entries[added] = node
            for data in (synced, written):
                yield self._tree(entries, data)

    @staticmethod
    def _with_causes(changes, kept):
        touched = set()
        for i in reversed(range(len(changes))):
            names = {entry for entry in changes[i][1:] if entry}
            if i in kept or names & touched:
                touched |= names
                yield i

    def _tree(self, entries, data):
        children = {}
        for (directory, name), node in entries.items():
            children.setdefault(directory, []).append((name, node))
        tree, queue = {}, [(self.root, self._top)]
        for path, directory in queue:
            for name, node in children.get(directory, ()):
                tree[f"{path}/{name}"] = None if node in self._directories else data.get(node, b"")
                if node in self._directories:
                    queue.append((f"{path}/{name}", node))
        return tree
