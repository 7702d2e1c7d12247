"""The ledger layer: what has been settled, and who is working on what. All sessions of a queue share one."""

COMMANDS = {
    "decide": "commands.decide",
    "decisions": "commands.decisions",
    "claim take": "commands.take",
    "claim release": "commands.release",
    "claim list": "commands.list_",
    "claim check": "commands.check",
    "claim guard": "guard_commands.guard",
}
GROUPS = {
    "claim": "Say what you are working on, and see what others are.",
}
FLAGS = {
    "skip_damaged": "Go by what can be read, although a damaged file may hide a claim or reverse a decision.",
}
IN_USE = "ledger"
WATCHED = ["ledger/*/*"]
OFFERS = {
    "tools": "tools.ALL",
    "brief": "offers.brief",
    "before_edit": "offers.before_edit",
    "check": ("offers.check_guard", "offers.check_files"),
    "audit_events": "offers.audit_events",
    "claim_holders": "offers.claim_holders",
    "claims_of": "offers.claims_of",
    "move_claims": "offers.move_claims",
    "sections": "pages.SECTIONS",
}

__all__ = ["Ledger"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.ledger.public import Ledger
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, because every hook may read this declaration.
        if name != "Ledger":
            raise AttributeError(f"module 'amq.layers.ledger' has no attribute {name!r}")
        from amq.layers.ledger.public import Ledger

        return Ledger
