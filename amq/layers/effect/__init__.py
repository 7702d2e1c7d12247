"""The effect layer: one exact change to one file, approved by someone else, applied at most once."""

COMMANDS = {
    "effect init": "commands.init",
    "effect target": "commands.target",
    "effect propose": "commands.propose",
    "effect review": "review_commands.review",
    "effect list": "review_commands.list_",
    "effect show": "review_commands.show",
    "effect approve": "review_commands.approve",
    "effect deny": "review_commands.deny",
    "effect apply": "review_commands.apply",
    "effect intake": "commands.intake",
    "effect broker": "commands.broker",
    "effect disconnect": "commands.disconnect",
    "effect gc": "commands.gc",
}
GROUPS = {
    "effect": "Change a guarded file only when someone else has approved the exact bytes.",
}
NOTICES = {"completed": "Approved and applied.", "denied": "Denied."}
IN_USE = "effect/config.json"
WATCHED = ["effect/state.sqlite"]
OFFERS = {
    "tools_if_in_use": "tools.ALL",
    "audit_events": "offers.audit_events",
    "check": "offers.check",
    "needs_you": "offers.needs_you",
    "covers": "wording.covers",
    "explain": "wording.explain",
    "sections": "pages.SECTIONS",
    "actions": "pages.ACTIONS",
}
