"""How a worker runs a host as a headless agent, over the Agent Client Protocol (ACP).

A read-only worker's agent is confined: it has none of its own tools, and amq's three that read. Refusing what an agent
asks for is not enough, since settings may let it act without asking. Nor is a list of the things that a host loads from
a checkout, since each release adds some. So the host runs in a folder of amq's, and never sees the checkout. What
remains for each host's `confine` is to switch off what the user's own settings add, and leave the login and model.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from amq.base.errors import AmqError

SERVER = "amqfiles"  # The MCP server that has amq's tools for a confined agent.
# None has the name of a tool of a host's own, which Gemini CLI would deny along with that one.
TOOLS = ("show_file", "list_files", "search_files")
TOKEN_VARIABLE = "AMQ_FILES_TOKEN"


class CannotConfine(AmqError):
    """The agent could do more than read, so it is not started."""

    code = "cannot_start"


def cannot_confine(agent: str, cause: str) -> CannotConfine:
    return CannotConfine(
        f"amq cannot keep {agent} from writing or from reading your other files, since {cause}; "
        "use another agent, or add --unconfined to run it under its own settings, or --write to allow it everything"
    )


@dataclass(frozen=True)
class Endpoint:
    """Where a confined agent reaches amq's tools, and the token that lets it in."""

    url: str
    token: str


@dataclass(frozen=True)
class StartOptions:
    """The ACP session's `mode`, and what is added to the command line, the environment and the session's `_meta`.

    The rest is for a confined agent: `files` to write to its folder, amq's `server` if it takes that by the protocol,
    and the session's `title`.
    """

    mode: str = ""
    flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    server: Endpoint | None = None
    title: str = ""


@dataclass(frozen=True)
class Confinement:
    """The folder in which a confined agent runs, the user's variables, and where amq's tools are."""

    folder: str
    env: Mapping[str, str]
    endpoint: Endpoint

    def home(self, variable: str, default: str) -> str:
        return self.env.get(variable) or os.path.expanduser(default)

    def read(self, paths: Iterable[str]) -> Mapping[str, Mapping[str, Any]]:
        """The content of those of a host's settings files that exist, by path."""
        from amq.hosts.deny_rules import sources

        return sources.load(paths)

    def servers_in(self, paths: Iterable[str], key: str) -> list[str]:
        """The names of the user's MCP servers, for a host that can switch them off only one by one."""
        return [name for content in self.read(paths).values() for name in content.get(key) or ()]

    def json_variable(self, name: str) -> dict[str, Any]:
        """Settings that the user gives in a variable, which amq needs too."""
        try:
            return dict(json.loads(self.env.get(name) or "{}"))
        except (ValueError, TypeError) as error:
            raise CannotConfine(f"{name} is no JSON object ({error}); mend it, or unset it") from None


@dataclass(frozen=True)
class Adapter:
    """The command that speaks ACP for a host, and how it is started to be `confined`, `unconfined` or `writing`."""

    argv: Sequence[str]
    host: str = ""
    package: str = ""  # On npm.
    confined: Callable[[Confinement], StartOptions] | None = None  # Only where amq's tests have seen that hold.
    unconfined: StartOptions = field(default_factory=StartOptions)
    writing: StartOptions = field(default_factory=StartOptions)
    folder_flag: str = ""  # For an agent that reads outside its directory only where this flag lets it.
    key_logins: Mapping[str, str] = field(default_factory=dict)  # For a variable with a key, the method that uses it.
    forgotten: Sequence[str] = ()  # How it says that it has no such session, if not by the protocol's error code.
    has_one_load_error: bool = False  # Then only its list of sessions tells that one is gone.
    own_notices: tuple[str, ...] = ()  # The beginnings of texts that it sends as if its model had said them.
    reports_failure: Callable[[dict[str, Any]], bool] | None = None  # Given the `_meta` of an update of the session.
