"""Tell a person who is away what needs them.

Whatever stays running for a queue stands by (`standby`). One of them at a time starts the queue's `watcher`, a process
of its own, so that neither a large queue nor a slow target holds an agent up. The watcher turns the needs of
`amq status` into `items`, learns from `errands` when the person's work is done, and has `schedule` say what each of
the person's `targets` has yet to hear. `sending` runs the program that tells it: the person's own, the `desktop`'s, or
`via_apprise`.

Nothing of this is kept in the queue, which agents can write. The targets are in a file of their own, and the rest is in
`alerts/` in the user's state folder:

    queues/DIGEST/                The watcher of a queue is running exactly while this directory is locked.
    queues/DIGEST/standby.lock    Locked by the process that has started that watcher.
    queues/DIGEST/memory.json     What has been sent, as digests, and the ids of the person's open requests.
    failures/ID.json              Why the last alert to a target has failed. It is removed by the next success.
"""
