"""`shell-setup` and `completion`: they print code for the user's shell to evaluate."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.errors import UsageError
from amq.toolkit import output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

_SHELLS = ("bash", "zsh", "fish")
# A shell function that starts an agent. Its first argument is the session, unless that begins with "-".
_POSIX_FUNCTION = """{alias}() {{
  case "${{1--}}" in
    -*) amq coop exec {agent} "$@" ;;
    *) local session="$1"; shift; amq coop exec --session "$session" {agent} "$@" ;;
  esac
}}
"""
_FISH_FUNCTION = """function {alias}
  if set -q argv[1]; and not string match -q -- '-*' $argv[1]
    amq coop exec --session $argv[1] {agent} $argv[2..-1]
  else
    amq coop exec {agent} $argv
  end
end
"""
# Typer's script for zsh calls `compdef`, which exists only once `compinit` has run. A fresh zsh on macOS has not run
# it, so this line does. With -i, compinit skips directories that others can write, and does not ask about them.
_LOAD_COMPDEF = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }"


def _check_shell(shell: str) -> str:
    """Return the shell's name if amq can write code for it. Raises UsageError otherwise."""
    if shell not in _SHELLS:
        raise UsageError(f'the shell "{shell}" is not supported; use bash, zsh or fish')
    return shell


@command()
def shell_setup(
    call: Call,
    *,
    shell: str = "",
    claude_alias: str = "amc",
    codex_alias: str = "amx",
    grok_alias: str = "amg",
    codex_bypass_sandbox: bool = False,
) -> None:
    """Print shell functions that start agents: `amc [SESSION] [ARGS]` runs claude, and so on.

    Flags:
        shell: bash, zsh or fish. Default: from SHELL.
        claude_alias: The function that starts claude.
        codex_alias: The function that starts codex.
        grok_alias: The function that starts grok.
        codex_bypass_sandbox: Start codex with its sandbox and approvals turned off.

    Example:
        eval "$(amq shell-setup)"
    """
    from amq.hosts import catalog

    if not shell:
        login_shell = os.path.basename(os.environ.get("SHELL", ""))
        shell = login_shell if login_shell in _SHELLS else "bash"
    template = _FISH_FUNCTION if _check_shell(shell) == "fish" else _POSIX_FUNCTION
    # Go AMQ's `shell-setup` has these three hosts, each with flags of its own. So a new host adds nothing here.
    codex = f"codex -- {catalog.named('codex').unsandboxed_flag}" if codex_bypass_sandbox else "codex"
    functions = ((claude_alias, "claude"), (codex_alias, codex), (grok_alias, "grok"))
    for alias, _ in functions:
        if not (alias.isascii() and text.is_name(alias.lower())):
            raise UsageError(f'"{alias}" cannot name a function; use letters, digits, _ and -')
    output.write("".join(template.format(alias=alias, agent=agent) for alias, agent in functions))


@command()
def completion(call: Call, shell: str | None = None) -> int:
    """Print a script that completes commands, flags, handles, sessions and peers.

    Flags:
        shell: bash, zsh or fish.

    Example:
        eval "$(amq completion bash)"
    """
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    from amq import cli

    if shell is None:
        return cli.run(["completion", "--help"])
    script = get_completion_script(prog_name="amq", complete_var="_AMQ_COMPLETE", shell=_check_shell(shell))
    output.write(script.replace("\ncompdef ", f"\n{_LOAD_COMPDEF}\ncompdef ") + "\n")
    return 0
