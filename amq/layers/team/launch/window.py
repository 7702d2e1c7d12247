"""The first program of an agent's tmux window. It takes what to run from a tmux buffer, and becomes that.

A window gets the tmux server's variables, and tmux takes only a short command line, which anyone can read. A buffer
has no such limit, and is never on disk. This file is run by its path, as `python -I -S window.py TMUX BUFFER`, so
that none of the server's variables can change what Python loads. It then finds amq by its own path.
"""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

_PATIENCE = 20
# These describe the terminal that a program is in, which for an agent is its pane.
_OF_THE_PANE = (b"TMUX", b"TMUX_PANE", b"TERM", b"TERM_PROGRAM", b"TERM_PROGRAM_VERSION")
_OF_THE_LAUNCHING_TERMINAL = (*_OF_THE_PANE, b"COLUMNS", b"LINES", b"TERMCAP")


def pack(argv: Sequence[str], directory: str, env: Mapping[str, str]) -> bytes:
    """What `main` is to run, as ASCII. It is packed as bytes, since the server may have another locale."""
    umask = os.umask(0o077)
    os.umask(umask)
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return marshal.dumps((list(map(os.fsencode, argv)), os.fsencode(directory), variables, umask)).hex().encode()


def _take(tmux: str, buffer: str) -> bytes:
    """Wait until the launcher has filled the buffer, and return what it packed. The buffer is deleted in any case."""
    from amq import layer

    # A dead pane that stays would be a second window with the agent's name, once the agent is started again.
    own_options = ["set-option", "-p", "-t", os.environ["TMUX_PANE"], "remain-on-exit", "off"]
    print_buffer = ["save-buffer", "-b", buffer, "-"]
    try:
        return bytes.fromhex(layer.tmux.run([tmux], own_options, ["wait-for", buffer], print_buffer, timeout=_PATIENCE))
    finally:
        with suppress(layer.tmux.TmuxError):  # The launcher has never filled it, or has given up and deleted it.
            layer.tmux.run([tmux], ["delete-buffer", "-b", buffer], timeout=_PATIENCE)


def main(tmux: str, buffer: str) -> None:
    argv, directory, variables, umask = marshal.loads(_take(tmux, buffer))
    env = {name: value for name, value in variables.items() if name not in _OF_THE_LAUNCHING_TERMINAL}
    env |= {name: os.environb[name] for name in _OF_THE_PANE if name in os.environb}
    os.umask(umask)
    os.chdir(directory)
    os.execve(argv[0], argv, env | {b"PWD": directory})


if __name__ == "__main__":
    sys.path.append(__file__.removesuffix("/amq/layers/team/launch/window.py"))
    import amq

    try:
        main(*sys.argv[1:])
    except (OSError, EOFError, ValueError, amq.AmqError) as error:
        sys.exit(f"amq: this window cannot start its agent ({error}); run `amq launch`")
