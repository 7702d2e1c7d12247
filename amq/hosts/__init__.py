"""Agent hosts, such as Claude Code and Codex: what to install in them, their hooks, and waking them.

This file lists the hosts, with the little that it takes to tell which one runs a command. Every command loads it.
All else about a host is in the module of its name; see `catalog.Host`.
"""

from __future__ import annotations

import os

from amq.queue.context import Identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.address import Address
    from amq.base.codec import Json
    from amq.queue.context import Context, Pause

BRAKE_KEY = "braked"  # In an agent's presence record: when its brake came on.


class Listing:
    """One host in the list.

    It sets its `variables` for whatever it runs. A host that another one has started inherits that one's too, and
    then the lower `rank` is assumed to be the one that runs a command. With `daemon_variable` set, a command may be
    running in a daemon that several terminals share. `event_key` is a key that only this host's hook events have.
    `program` is what its agent's process is called, if not `name`.
    """

    def __init__(
        self,
        name: str,
        *variables: str,
        rank: int = 99,
        daemon_variable: str = "",
        event_key: str = "",
        program: str = "",
        can_install: bool = True,
    ) -> None:
        self.name = name
        self.variables = variables
        self.rank = rank
        self.daemon_variable = daemon_variable
        self.event_key = event_key
        self.program = program or name
        self.can_install = can_install


LIST = (
    Listing("claude", "CLAUDECODE", "CLAUDE_CODE_SESSION_ID", rank=3),
    Listing("codex", "CODEX_THREAD_ID", "CODEX_SESSION_ID", rank=1, daemon_variable="CODEX_THREAD_ID"),
    Listing("gemini", "GEMINI_CLI", rank=2),
    # The program `cursor` is an editor, with the person's terminals in it.
    Listing("cursor", "CURSOR_AGENT", rank=7, event_key="cursor_version", program="cursor-agent"),
    Listing("opencode", "OPENCODE_PID", rank=6),
    Listing("qwen", "QWEN_CODE_SESSION_ID", rank=4),
    Listing("copilot", "COPILOT_CLI", "COPILOT_AGENT_SESSION_ID", "COPILOT_LOADER_PID", rank=5),
    Listing("grok", can_install=False),
)
VARIABLES = {host.name: host.variables for host in sorted(LIST, key=lambda host: host.rank)}


def all_variables() -> list[str]:
    """The variables by which hosts mark what they run. Remove them for a program that is no part of the agent."""
    return [name for names in VARIABLES.values() for name in names]


def in_environment() -> list[str]:
    """The names of the hosts whose variables this process has, the likeliest to run it first."""
    return [host for host, names in VARIABLES.items() if any(map(os.environ.get, names))]


class _HostIdentity(Identity):
    """Outside a host it answers from the variables alone, and loads nothing more."""

    def variables(self) -> dict[str, str]:
        """A shared daemon has the variables of whichever terminal started it, so those of the agent's replace them."""
        own = super().variables()
        if not any(host.daemon_variable and host.daemon_variable in os.environ for host in LIST):
            return own
        from amq.hosts import identity

        agent = identity.current()
        return agent.corrected(own) if agent else own

    def is_in_a_host(self) -> bool:
        return bool(in_environment())

    def handle_in(self, base: str, directories: list[str]) -> str:
        from amq.hosts import identity

        return identity.handle_in(base, directories)

    def is_given_to(self, base: str, checkout: str, handle: str) -> bool:
        from amq.hosts import identity

        by_host = identity.recorded_handles(base).get(identity.checkout_key(base, checkout))
        return isinstance(by_host, dict) and set(map(str, by_host.values())) == {handle}

    def sign_of_an_agent(self) -> str:
        from amq.hosts import person

        return person.sign_of_an_agent()

    def can_unblock(self, ctx: Context, base: str, agent: Address) -> bool:
        from amq.hosts.wake import remote
        from amq.queue.roots import Root

        path = f"{base}/{agent.session}" if agent.session else base
        shown = remote.look(Root(ctx, path, "flag", base=base), agent.handle)
        return bool(shown and shown.dialog and shown.dialog.choices)

    def pause_in(self, record: Json) -> Pause | None:
        if not record.get(BRAKE_KEY):
            return None
        from amq.hosts import brake

        return brake.PAUSE


IDENTITY = _HostIdentity()  # What each entry point gives to its `Context`.
