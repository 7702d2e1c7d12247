"""`land`, as a command."""

from __future__ import annotations

import signal

from amq import layer
from amq.layers.team.branches import merging
from amq.layers.team.branches.repository import Repository
from amq.layers.team.landing import checking, operations
from amq.layers.team.launch import consent


@layer.command(common="root me json")
def land(
    call: layer.Call,
    agent: str,
    *,
    check: str | None = None,
    timeout: layer.Period | None = None,
    squash: bool = False,
    force: bool = False,
) -> int:
    """Bring an agent's branch into the branch of the main checkout, if it merges and passes the check.

    The merge and the check are made in a scratch worktree. On a conflict or a failed check nothing changes, the agent
    gets a request, and the exit status is 1. Your own uncommitted work stays as it is. Nothing is pushed. It is safe to
    repeat, also after a crash.

    Flags:
        agent: Whose branch to land, as HANDLE or HANDLE@SESSION.
        check: The command that must pass on the merged files. Default: the plan's check, if it has one.
        timeout: How long the check may take. Default: 30m.
        squash: Land it as one new commit.
        force: Land its commits despite uncommitted work, a request for changes, or an approval of other content.
        me: Who a request to the agent is from. Default: your handle, or else user.

    Example:
        amq land coder --check "make test"
    """
    words = None if check is None else checking.parse(check)
    queue = call.queue()
    layer.require_git(merging.OLDEST_GIT, "amq land")
    repository = Repository(queue)
    branch = repository.find(agent, call.cwd)
    consent.approved_commands(repository.project, call)  # Only here can the person be asked.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)  # As on Ctrl-C, the check then ends too.
    outcome = operations.land(
        queue.sibling(branch.session),
        branch.handle,
        by=f"{call.me_if_known() or 'user'}@{queue.session or '/'}",
        check=words,
        timeout=timeout or checking.TIMEOUT,
        squash=squash,
        force=force,
        progress=call.hint,
    )
    call.emit(outcome.to_json(), *(f"| {line}" for line in outcome.output.splitlines()), outcome.summary)
    return 1 if outcome.is_failure else 0
