"""Pass a message through the commands that a project's settings name, as its host would run them."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

import amq
from amq.base.errors import AmqError
from amq.hosts.catalog import Host
from amq.hosts.install import installed, programs
from amq.hosts.install.commands import AmqCommand
from amq.hosts.wake import from_server
from amq.mail.mailbox import boxes
from amq.queue import layout, setup
from amq.queue.context import VARIABLES

if TYPE_CHECKING:
    from amq.base.codec import Json

_PATIENCE = 60
_TESTER = "amq-self-test"


class _Failed(Exception):
    """A step of the self-test went wrong."""


def _fail(problem: str) -> None:
    raise _Failed(problem)


def run(project: str, host: Host, handle: str, written: Sequence[str]) -> None:
    """The hook must announce a message, and the server must show it and send an answer.

    A scratch queue takes the mail, so that no agent is woken and no real message is read. `written` is the program
    that `install` has put in the settings.
    """
    with tempfile.TemporaryDirectory(prefix="amq-") as scratch, tempfile.TemporaryFile() as errors:
        queue = f"{scratch}/queue"
        setup.make_tree(queue, [handle, _TESTER])
        setup.write_roster(queue, [handle, _TESTER])
        env = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        env |= {"AM_ROOT": queue, "AM_ME": handle, from_server.SWITCH: "0"}
        word = os.urandom(8).hex()
        try:
            # From another process, because this one may be pinned to a real queue.
            send = [sys.executable, "-P", "-m", "amq", "send", "--me", _TESTER, "--to", handle, "--body", word]
            if subprocess.run(send, cwd=scratch, env=env, stdout=errors, stderr=errors).returncode:
                raise _Failed("the message was not sent")
            errors.truncate(0)
            errors.seek(0)
            hook = next(iter(installed.hooks(project, host)), None)
            _hook(_program(hook, project, written), project, host, env, errors)
            _server(_program(installed.server(project, host), project, written), project, host, env, errors, word)
            answers = boxes.scan(layout.mailbox(queue, _TESTER), "new", _fail, body=True)
            if [answer.body.strip() for _, answer in answers] != [word]:
                raise _Failed("the server's answer did not arrive")
        except (_Failed, OSError, ValueError, subprocess.TimeoutExpired) as error:
            errors.seek(0)
            said = "".join(f" ({line})" for line in errors.read().decode(errors="replace").splitlines()[-1:])
            step = f"run `amq doctor`, or undo it with `amq install {host.name} --remove`"
            raise AmqError(
                f"{host.name} is set up, but its self-test failed: {error}{said}; {step}", "self_test"
            ) from None


def _program(command: AmqCommand | None, project: str, written: Sequence[str]) -> list[str]:
    """Without the person's wrapper and flags, which could lead to real mail, and never the project's own code."""
    if not command:
        raise _Failed("the settings lack amq's command")
    program = command.plain_program()
    if command.wrapper or (program != list(written) and programs.may_be_from_a_clone(program, project)):
        return programs.this()
    return program


def _hook(program: list[str], project: str, host: Host, env: dict[str, str], errors: IO[bytes]) -> None:
    command = shlex.join([*program, "hook", host.name])
    event = {"hook_event_name": host.end_event, "session_id": _TESTER, "cwd": project, "status": "completed"}
    done = subprocess.run(
        command,
        shell=True,
        input=json.dumps(event).encode(),
        stdout=subprocess.PIPE,
        stderr=errors,
        cwd=project,
        env=env,
        timeout=_PATIENCE,
    )
    if done.returncode or not set(host.go_on("")).issubset(json.loads(done.stdout or "{}")):
        raise _Failed(f"`{command}` did not announce the message")


def _server(program: list[str], project: str, host: Host, env: dict[str, str], errors: IO[bytes], word: str) -> None:
    # Four lines of JSON-RPC: the SDK's client takes longer to import than the whole exchange.
    command = [*program, "mcp", "--host", host.name]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, cwd=project, env=env, bufsize=0) as server:

        def tell(**message: object) -> None:
            assert server.stdin
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        def call(id: int, method: str, **params: object) -> Json:
            tell(id=id, method=method, params=params)
            for line in server.stdout or ():
                if (answer := json.loads(line)).get("id") == id:
                    if "error" in answer or answer["result"].get("isError"):
                        raise _Failed(f"the server answered {line.decode().strip()}")
                    return dict(answer["result"])
            raise _Failed("the server did not answer")

        watchdog = threading.Timer(_PATIENCE, server.kill)
        watchdog.start()
        try:
            client = {"name": _TESTER, "version": amq.__version__}
            call(1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            tell(method="notifications/initialized")
            if word not in str(call(2, "tools/call", name="recv", arguments={})):
                raise _Failed("the server did not show the message")
            call(3, "tools/call", name="send", arguments={"to": [_TESTER], "body": word})
        finally:
            watchdog.cancel()
            server.kill()
