"""`amq worker`: a command or a headless agent that serves a mailbox."""
