"""The team layer: it runs programs as agents, which the core never does."""

COMMANDS = {
    "worker": "commands.worker",
}
OFFERS: dict[str, str] = {}
