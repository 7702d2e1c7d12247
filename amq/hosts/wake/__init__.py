"""Wake an idle agent when it has mail.

An agent that sits at its prompt runs no hooks, so something else must start its next turn. That is a *waker*. It gives
the agent a *doorbell*: one fixed sentence that tells it to read its mail, with no text from any message. If that cannot
be done safely, it rings the terminal's bell for the person instead.

A waker runs in one of four places:

    loop.run       In a process of its own, `amq wake`, beside the agent
    terminal       In `amq start`, which runs the agent on a pseudo-terminal
    from_server    In the agent's MCP server
    rewake         In a background hook, for a host that starts a turn when such a hook ends

`loop` and `resuming` decide when to wake, `routes` how, and `ownership` sees to it that a mailbox has only one waker.
`keyboard`, `pane`, `mirror` and `screen` read the agent's screen and type into it, and `checked_wake` sees that a turn
follows. `dialog_reader` finds a `dialog` there. `state_watcher` keeps the agent's state true, and runs the
`screen_server`, through which the person's other processes see the screen and answer a dialog; `remote` is its client.

Wakers and hooks keep these files in the agent's mailbox. None is synced, since none matters after a crash.

    .wake.alive/   A waker is running exactly while this directory is under an exclusive `flock`.
    .wake.lock     That waker's record, as JSON: pid, tty, root, agent, started, hostname, wake_mode, generation,
                   owner_pid, inject_via and held_lock. The waker ends if the file is removed or replaced. A record
                   without held_lock is Go AMQ's, and counts as live if its pid is running `amq wake`.
    .wake.ended    The record of the last waker that ended cleanly.
    .wake.host     What the hooks remember between calls; see `state.HookRecord`.
    .wake.rewake   Locked by the hook or server that is waiting to wake the agent without typing.
    .wake.typing   Locked by the MCP server that types for a host which can be woken in no other way.
    .wake.served   The pid of the host that last loaded amq's tools, and the time of that.
    .wake.limit    When a limited agent is tried next; see `resuming.Limit`.
    .wake.interrupted   Is there from an agent's start, or a limit, until it has been told what it owes.
"""
