"""The files that a host's settings keep its model from reading unasked.

amq's MCP server and workers run outside the host's sandbox and permission checks. They ask here before they read a
file for a model, so that it gains nothing by going through amq.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from amq.base.errors import AmqError, describe
from amq.hosts import catalog
from amq.hosts.deny_rules.sources import Rule, Sources
from amq.queue import roots
from amq.queue.context import Context


class Denials:
    """With a `problem`, the settings could not be read, and every file counts as denied."""

    def __init__(self, rules: Sequence[Rule], problem: str = "") -> None:
        self._rules = rules
        self._problem = problem

    def reason(self, path: str) -> str:
        """Why the host would not read this absolute path unasked, or "". A link is judged at both of its ends."""
        if self._problem:
            return f"amq cannot tell which files the host's settings deny ({self._problem})"
        for spelling in dict.fromkeys((path, os.path.realpath(path))):
            for rule in self._rules:
                if rule.forbids(spelling):
                    return f"{rule.source} does not let it be read unasked"
        return ""


def _projects(directory: str) -> list[str]:
    """The directory, those above it in its checkout and, for a linked worktree, the same in the main checkout."""
    ctx = Context(lambda _: None, os.path.realpath(directory), {})
    if not ctx.git_top:
        return [ctx.cwd]
    main = roots.main_checkout(ctx)
    return ctx.reach + (main.reach if main else [])


def _rules(name: str, sources: Sources) -> list[Rule]:
    host = catalog.find(name)
    if host and (own := host.read_denials(sources)) is not None:
        return list(own)
    return [rule for other in catalog.every() for rule in other.read_denials(sources) or ()]


def of(
    host: str, directory: str, environment: Mapping[str, str] = os.environ, arguments: Sequence[str] = ()
) -> Denials:
    """What a host denies when it runs in a directory, with these variables and this command line.

    A host that amq does not know is held to the settings of all that it does.
    """
    sources = Sources(_projects(directory), environment, arguments)
    try:
        return Denials(_rules(host, sources))
    except (AmqError, OSError) as error:
        return Denials([], describe(error))
    except (ValueError, TypeError, re.error) as error:
        return Denials([], f"a rule in them is malformed: {error}")
