"""Run the project's check on a merged tree."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Sequence

import amq
from amq import layer
from amq.layers.team import paths, programs
from amq.layers.team.landing.outcome import Refusal
from amq.layers.team.landing.scratch import Scratch

TIMEOUT = 30 * 60.0
_NOT_FOUND = 127  # A shell's status for a command that does not exist.
_SHELL = ["sh", "-c"]
_SHELL_SYNTAX = frozenset("|&;<>()$`*?[~=!#\n")
_SHELL_WORDS = ("exit", "cd", ".", ":", "exec")


def parse(typed: str) -> list[str]:
    """The words of a command that was typed. One that needs a shell gets it."""
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise amq.UsageError(f"--check cannot be read ({str(error).lower()}); mend its quotes") from None
    if not words:
        raise amq.UsageError('--check needs a command, as in --check "make test"')
    return [*_SHELL, typed] if words[0] in _SHELL_WORDS or _SHELL_SYNTAX.intersection(typed) else words


def in_words(check: Sequence[str]) -> str:
    return f"`{check[2] if len(check) == 3 and check[:2] == _SHELL else shlex.join(check)}`"


def _is_missing(check: Sequence[str], failure: programs.Failure, project: str, scratch: Scratch) -> bool:
    """Whether the check's own program is lacking, by no fault of the branch. A branch may delete a script."""
    program = check[0]
    if not failure.has_started:
        is_in_the_project = "/" in program and not os.path.isabs(program)
        return not (is_in_the_project and scratch.is_changed(program) and shutil.which(f"{project}/{program}"))
    if len(check) != 3 or check[:2] != _SHELL or failure.status != _NOT_FOUND:
        return False
    program = next(iter(check[2].split()), "")
    return f"{program}: " in failure.output and "/" not in program and not shutil.which(program)


def run(check: Sequence[str], project: str, scratch: Scratch, timeout: float, progress: Callable[[str], None]) -> None:
    """Raises Refusal if it fails, and AmqError if there is no such check, which no agent could mend."""
    name = in_words(check)
    progress(f"Running {name} on the merged files, for at most {layer.format_span(timeout)}")
    failure = programs.run(check, scratch.project, timeout, lambda line: progress(f"| {line}"))
    if failure and _is_missing(check, failure, project, scratch):
        last_line = failure.output.strip().rpartition("\n")[2]
        cause = f"was not found ({last_line})" if failure.has_started else failure.cause
        step = "name a program on PATH, or one that is committed"
        raise amq.AmqError(f"the check {name} {cause}; {step}", "check_missing")
    if failure:
        raise Refusal("check_failed", f"On the merged files, the check {name} {failure.cause}.", failure.output.strip())
    if edited := scratch.edited_files():
        layer.warn(f"the check has edited {paths.some_of(edited, 10)}; those edits do not land")
