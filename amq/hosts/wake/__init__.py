"""Tell an idle agent that it has mail: `loop` decides when, `routes` how, and `ownership` who.

A waker runs beside the agent (`amq wake`), around it (`terminal`), or in it (`from_server`, in its MCP server,
or as the `rewake` hook).

Wakers and hooks keep these files in a mailbox. None is synced.

    .wake.alive/   A waker is running exactly while this directory is under an exclusive `flock`.
    .wake.lock     Its record, as JSON: pid, tty, root, agent, started, hostname, wake_mode, generation, owner_pid,
                   inject_via and held_lock. The waker ends if it is removed or replaced. One without held_lock is
                   Go AMQ's, and counts as live if its pid is running `amq wake`.
    .wake.ended    The record of the last one that ended in good order.
    .wake.host     The hooks' memory: the last host, its session_id and pid, whether it was busy, at what time,
                   which mail it has been told of, and the count for the brake.
    .wake.rewake   Locked by whatever waits to wake the agent by its host's own route.
    .wake.typing   Locked by the MCP server that would type for a host without such a route.
    .wake.served   The pid of the host that last loaded the tools, and at what time.
"""
