"""`env` and `route explain`: the two commands that layer tools build on."""

from __future__ import annotations

from amq.base import text
from amq.base.errors import UsageError
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name, Words


def _statement(shell: str, name: str, value: str | None) -> str:
    if shell != "fish":
        return f"unset {name}" if value is None else f"export {name}={text.quote(value)}"
    if value is None:
        return f"set -e {name}"
    if text.quote(value) != value:
        value = "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return f"set -gx {name} {value}"


@command(common="root me json")
def env(
    call: Call,
    *,
    session: Name | None = None,
    shell: str = "sh",
    wake: bool = False,
    export: bool = False,
    session_name: bool = False,
) -> None:
    """Print the variables that pin a terminal to a queue, or describe it as JSON.

    Flags:
        session: Describe this session of the queue.
        shell: sh, bash, zsh or fish.
        wake: Add a line that starts `amq wake`.
        export: Also say on stderr what the terminal is being pinned to.
        session_name: Print only the session's name, or nothing outside one.

    Example:
        eval "$(amq env --session dev --me alice)"
    """

    if call.json + export + session_name > 1:
        raise UsageError("--json, --export and --session-name exclude each other; use one")
    shell = shell.strip().lower()
    if shell not in ("sh", "bash", "zsh", "fish"):
        raise UsageError(f'--shell "{shell}" is not supported; use sh, bash, zsh or fish')
    from amq.queue import environment  # Here, so that `route explain` does not load it.

    me = call.me_if_named()
    facts = environment.describe(environment.choose(call.ctx, call.given_root, session), me)
    if call.json:
        facts["shell"] = shell
        if wake:
            facts["wake"] = True
        output.write_json(facts)
    elif session_name:
        if facts["session_name"]:
            output.write(f"{facts['session_name']}\n")
    else:
        lines = [_statement(shell, *pair) for pair in environment.variables(facts).items()]
        if wake:
            lines.append("amq wake &")
        output.write("\n".join(lines) + "\n")
        if export:
            output.tell(f"This terminal is pinned to {facts['root']} once the output is evaluated.")


@command(common="root me json")
def route_explain(
    call: Call,
    *,
    to: Words = (),
    project: str = "",
    session: Name | None = None,
    from_root: Name | None = None,
    from_cwd: str | None = None,
) -> None:
    """Say whether a message could be delivered, and give the command that would do it.

    A dead end is an answer, not a failure: the exit status is 0 and `routable` is false.

    Flags:
        to: One handle, or handle@project[:session].
        project: A peer project from .amqrc.
        session: The target session.
        from_root: The sender's queue.
        from_cwd: Answer as if run in this directory.
        root: The same as --from-root.
        json: Required.

    Example:
        amq route explain --to qa --project project-b --session qa --json
    """

    if not call.json:
        raise UsageError("route explain answers only in JSON; add --json")
    if from_root and call.typed_root:
        raise UsageError("--root is another name for --from-root; use one of them")
    from amq.mail.send import explaining  # Here, so that `env` does not load it.

    root = from_root or call.typed_root
    call.emit(
        explaining.explain(
            call.ctx.identity, to=to, project=project, session=session or "", me=call.typed_me, root=root, cwd=from_cwd
        )
    )
