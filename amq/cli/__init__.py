"""The `amq` command: find the command, parse its flags, call it, and turn a failure into an exit status."""

from __future__ import annotations

import os
import sys

import amq

# Each command is a plain function in one of this package's modules. Only that module is imported.
COMMANDS = {
    "init": "setup.init",
    "send": "send.send",
    "recv": "recv.recv",
    "reply": "send.reply",
    "ask": "ask.ask",
    "status": "ask.status",
    "ack": "lease.ack",
    "nack": "lease.nack",
    "renew": "lease.renew",
    "list": "browse.list_",
    "read": "drain.read",
    "drain": "drain.drain",
    "thread": "browse.thread",
    "threads": "search.threads",
    "search": "search.search",
    "tail": "live.tail",
    "ui": "live.ui",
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
    "decide": "ledger.decide",
    "decisions": "ledger.decisions",
    "claim take": "ledger.take",
    "claim release": "ledger.release",
    "claim list": "ledger.list_",
    "claim check": "ledger.check",
    "claim guard": "ledger.guard",
    "audit init": "audit.init",
    "audit record": "audit.record",
    "audit seal": "audit.seal",
    "audit follow": "audit.follow",
    "audit list": "audit_read.list_",
    "audit show": "audit_read.show",
    "audit status": "audit_read.status",
    "audit verify": "audit_read.verify",
    "audit checkpoint": "audit.checkpoint",
    "audit export": "audit_read.export",
    "audit pubkey": "audit_read.pubkey",
    "audit chains": "audit_read.chains",
    "audit rotate": "audit.rotate",
    "audit close": "audit.close",
    "audit session-id": "audit.session_id",
    "audit signer": "audit.signer",
    "effect init": "effect.init",
    "effect target": "effect.target",
    "effect propose": "effect.propose",
    "effect review": "effect_review.review",
    "effect list": "effect_review.list_",
    "effect show": "effect_review.show",
    "effect approve": "effect_review.approve",
    "effect deny": "effect_review.deny",
    "effect apply": "effect_review.apply",
    "effect intake": "effect.intake",
    "effect broker": "effect.broker",
    "effect disconnect": "effect.disconnect",
    "effect gc": "effect.gc",
    "session create": "setup.session_create",
    "session list": "setup.session_list",
    "peer add": "peer.add",
    "peer list": "peer.list_",
    "peer remove": "peer.remove",
    "bridge init": "bridge.init",
    "bridge link": "bridge.link",
    "bridge unlink": "bridge.unlink",
    "bridge run": "bridge.run",
    "bridge status": "bridge.status",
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
    "session": "Create and list sessions: separate sets of mailboxes in one queue.",
    "claim": "Say what you are working on, and see what others are.",
    "audit": "Keep a signed record of who did what, that anyone can verify.",
    "effect": "Change a guarded file only when someone else has approved the exact bytes.",
    "peer": "Link this project with others.",
    "bridge": "Exchange mail with projects on other machines, through a NATS server.",
    "route": "Ask how a message would travel, without sending it.",
}


def main() -> None:
    if sys.platform == "win32":
        sys.exit("amq: native Windows is not supported; run amq inside WSL")
    import gc

    gc.set_threshold(100_000)  # Mail makes many objects and few cycles; collecting often took a fifth of a long list.
    # Output is unbuffered, so there is nothing to flush, and tearing the interpreter down takes a tenth of a call.
    os._exit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    from amq.cli import output
    from amq.errors import AmqError, from_os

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
    from amq.cli import declare, output

    while words and words[0].partition("=")[0] in ("--no-update-check", "-no-update-check"):
        words = words[1:]
    if words and words[0] in ("--version", "-version", "-v", "version") and set(words[1:]) <= {"--no-update-check"}:
        output.write(f"{amq.__version__}\n")
        return 0
    if "_AMQ_COMPLETE" in os.environ:
        words = []  # The shell passes them in variables.
    size = 2 if " ".join(words[:2]) in COMMANDS else 1
    name = " ".join(words[:size])
    if name in COMMANDS and " " not in words[0]:
        command = declare.Command(name, COMMANDS[name])
        normal, wants_json = command.normalize(words[size:])
        output.errors_as_json = command.ours and wants_json
        if (values := command.parse(normal)) is not None:
            return command.run(values)
        words = [*words[:size], *normal]
    from amq.cli import full

    return full.run(words, COMMANDS, GROUPS)
