"""The team layer: it runs programs as agents, which the core never does."""

COMMANDS = {
    "setup": "launch.setup_commands.setup",
    "launch": "launch.commands.launch",
    "session resume": "launch.commands.resume",
    "stop": "launch.stop_commands.stop",
    "handover": "handover_commands.handover",
    "worker": "workers.commands.worker",
    "land": "landing.commands.land",
    "__agent": "launch.agent_commands.agent",
    "__notify": "launch.agent_commands.notify",
}
HELP_SECTIONS = dict.fromkeys(("setup", "launch", "stop", "handover", "land", "worker"), "Set up, and run agents")
NOTICES = {
    "handed_over": "Its work is handed over.",
    "landing": "Landing has begun.",
    "already_landing": "It is being landed already.",
    "landing_dismissed": "Dismissed.",
}
IN_USE = "team"
OFFERS = {
    "brief": ("launch.roles.brief", "branches.offers.brief", "handover_record.brief"),
    "needs_you": "branches.offers.needs_you",
    "work": "branches.offers.work",
    "changes": "branches.offers.changes",
    "advice": ("launch.advice.advice", "handover_advice.advice"),
    "agent_form": "handover_commands.FORM",
    "actions": ("handover_commands.ACTIONS", "landing.page.ACTIONS"),
    "sections": "landing.page.SECTIONS",
    "conversation": "launch.agent_state.learn_from_hook",
    "check": "launch.checkup.check_worktrees",
    "session_leftovers": "upkeep.clearing.of_session",
    "install_leftovers": "upkeep.clearing.of_install",
    "installed_in_worktree": "records.mark_in_use",
    "page_stopping": "landing.page.stop",
    "check_settings": "launch.checkup.check",
}
