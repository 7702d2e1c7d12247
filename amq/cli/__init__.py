"""The `amq` command: find the command, parse its flags, call it, and turn a failure into an exit status."""

from __future__ import annotations

import marshal
import os
import sys

import amq

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec, SourceFileLoader
    from importlib.util import MAGIC_NUMBER
    from types import CodeType, ModuleType
else:  # `importlib` takes them from here too, and importing that would undo the gain of `_OwnModules`.
    from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader

# Each command is a plain function in one of this package's modules, or of a layer. Only that module is imported.
COMMANDS = {
    "init": "setup.init",
    "send": "send.send",
    "recv": "recv.recv",
    "reply": "send.reply",
    "ask": "ask.ask",
    "status": "status.status",
    "diff": "diff.diff",
    "peek": "peek.peek",
    "unblock": "peek.unblock",
    "cancel": "requests.cancel",
    "forward": "requests.forward",
    "ack": "lease.ack",
    "nack": "lease.nack",
    "renew": "lease.renew",
    "list": "browse.list_",
    "read": "drain.read",
    "drain": "drain.drain",
    "thread": "thread.thread",
    "threads": "search.threads",
    "search": "search.search",
    "tail": "live.tail",
    "ui": "live.ui",
    "notify": "notify.notify",
    "watch": "watch.watch",
    "monitor": "watch.monitor",
    "trace": "receipts.trace",
    "receipts list": "receipts.receipts_list",
    "receipts wait": "receipts.receipts_wait",
    "dlq list": "dlq.list_",
    "dlq read": "dlq.read",
    "dlq retry": "dlq.retry",
    "dlq purge": "dlq.purge",
    "who": "people.who",
    "presence set": "people.presence_set",
    "presence list": "people.presence_list",
    "session create": "setup.session_create",
    "session list": "setup.session_list",
    "session remove": "roster.session_remove",
    "agent add": "roster.agent_add",
    "agent remove": "roster.agent_remove",
    "peer add": "peer.add",
    "peer list": "peer.list_",
    "peer remove": "peer.remove",
    "trust": "peer.trust",
    "env": "env.env",
    "route explain": "env.route_explain",
    "doctor": "doctor.doctor",
    "cleanup": "tidy.cleanup",
    "archive": "archive.archive",
    "brief": "agent.brief",
    "hook": "agent.hook",
    "mcp": "agent.mcp",
    "install": "install.install",
    "start": "start.start",
    "wake": "wake.wake",
    "coop init": "coop.init",
    "coop exec": "coop.exec_",
    "shell-setup": "shell.shell_setup",
    "completion": "shell.completion",
}
GROUPS = {
    "receipts": "See, or wait for, the proof that mail was read.",
    "dlq": "Inspect, retry and purge mail that could not be handled.",
    "presence": "Say what you are doing, and see what the others say.",
    "coop": "Set a project up, and start agents in it.",
    "session": "Create, list, resume and remove sessions: separate sets of mailboxes.",
    "agent": "Add an agent to the roster, or remove one.",
    "peer": "Link this project with others.",
    "route": "Ask how a message would travel, without sending it.",
}


def _own_commands() -> dict[str, str]:
    from amq import layers

    return {name: f"amq.cli.{place}" for name, place in COMMANDS.items()} | layers.bundled_commands()


def all_commands() -> dict[str, str]:
    """With those of all layers, each by its function, as "module.name"."""
    from amq import layers

    own = _own_commands()
    return own | layers.outside_commands(own)


def all_groups() -> dict[str, str]:
    from amq import layers

    in_use = {name.partition(" ")[0] for name in all_commands() if " " in name}
    return GROUPS | {name: about for name, about in layers.declared("GROUPS").items() if name in in_use - set(GROUPS)}


def _find(words: list[str]) -> tuple[str, str]:
    """The name and place of the command that the words begin with, or two empty strings."""
    names = [" ".join(words[:2]), words[0]] if words and " " not in words[0] else []
    for name in names:
        if name in COMMANDS:  # Without asking the layers, which takes time.
            return name, f"amq.cli.{COMMANDS[name]}"
    for list_commands in (_own_commands, all_commands):  # Finding outside layers takes longer still.
        places = list_commands()
        for name in names:
            if name in places:
                return name, places[name]
    return "", ""


class _OwnModules(SourceFileLoader):
    """Finds and loads amq's own modules, of which a command needs some thirty. It saves a tenth of a call."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """By the file's name, where Python's own search would list each folder."""
        if not (path and name.startswith("amq.")):
            return None
        stem = f"{path[0]}/{name.rpartition('.')[2]}"
        for file, folders in ((f"{stem}.py", None), (f"{stem}/__init__.py", [stem])):
            if os.access(file, os.F_OK):
                spec = type(__spec__)(name, cls(name, file), origin=file)
                spec.submodule_search_locations = folders
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = self.path
        code = self._cached_code()
        if code and code.co_filename == self.path:  # If the files have moved, tracebacks would name the old place.
            exec(code, vars(module))
        else:
            super().exec_module(module)  # Python compiles the source, and caches the result for next time.

    def _cached_code(self) -> CodeType | None:
        """The module's bytecode, if that is cached and its header (PEP 552) has the source's time and size."""
        folder, _, file = self.path.removesuffix(".py").rpartition("/")
        try:
            source = os.stat(self.path)
            descriptor = os.open(f"{folder}/__pycache__/{file}.{sys.implementation.cache_tag}.pyc", os.O_RDONLY)
        except OSError:
            return None
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            data = os.pread(descriptor, size, 0)
        finally:
            os.close(descriptor)
        no_flags, changed = bytes(4), int(source.st_mtime) % 2**32
        header = MAGIC_NUMBER + no_flags + changed.to_bytes(4, "little") + source.st_size.to_bytes(4, "little")
        return marshal.loads(data[len(header) :]) if data.startswith(header) else None


def main() -> None:
    if sys.platform == "win32":
        sys.exit("amq: native Windows is not supported; run amq inside WSL")
    import gc

    gc.set_threshold(100_000)  # Mail makes many objects and few cycles; collecting often took a fifth of a long list.
    sys.meta_path.insert(0, _OwnModules)
    # Output is unbuffered, so there is nothing to flush, and tearing the interpreter down takes a tenth of a call.
    os._exit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    from amq.base.errors import AmqError, from_os
    from amq.toolkit import output

    try:
        try:
            return _dispatch(words)
        except OSError as error:
            raise from_os(error) from None
    except AmqError as error:
        output.fail(error)
        return 0 if words[:1] == ["hook"] else error.exit_status  # To a host, status 2 is an order to stop.
    except KeyboardInterrupt:
        return 130


def _dispatch(words: list[str]) -> int:
    from amq.toolkit import declare, output

    # Go AMQ has this flag. amq never checks for updates.
    while words and words[0].partition("=")[0] in ("--no-update-check", "-no-update-check"):
        words = words[1:]
    if words and words[0] in ("--version", "-version", "-v", "version") and set(words[1:]) <= {"--no-update-check"}:
        output.write(f"{amq.__version__}\n")
        return 0
    if "_AMQ_COMPLETE" in os.environ:
        words = []  # The shell passes them in variables.
    name, place = _find(words)
    if name:
        command, name_length = declare.Command(name, place), len(name.split())
        normal, wants_json = command.normalize(words[name_length:])
        output.errors_as_json = command.ours and wants_json
        if (values := command.parse(normal)) is not None:
            return command.run(values)
        words = [*words[:name_length], *normal]  # Help or a mistake, which Typer puts into words.
    elif words and words[0] not in (*all_groups(), "help"):
        from amq.cli import external

        external.run_if_present(words)
    from amq.cli import full

    return full.run(words, all_commands(), all_groups())
