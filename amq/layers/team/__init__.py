"""The team layer: it runs programs as agents, which the core never does."""

COMMANDS = {
    "setup": "launch.setup_commands.setup",
    "launch": "launch.commands.launch",
    "session resume": "launch.commands.resume",
    "stop": "launch.commands.stop",
    "handover": "handover_commands.handover",
    "worker": "workers.commands.worker",
    "__agent": "launch.agent_commands.agent",
    "__notify": "launch.agent_commands.notify",
}
IN_USE = "team"
OFFERS = {
    "brief": "handover.brief",
    "advice": "handover.advice",
    "conversation": "launch.seats.learn_from_hook",
    "check_settings": "launch.checkup.check",
}
