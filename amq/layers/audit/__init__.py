"""The audit layer: one signed hash chain for each base root, in the Agent Receipts format.

`Emitter` is public. The modules are private, and most need the extra `audit`.
"""

COMMANDS = {
    "audit init": "commands.init",
    "audit record": "commands.record",
    "audit seal": "commands.seal",
    "audit follow": "commands.follow",
    "audit list": "reading_commands.list_",
    "audit show": "reading_commands.show",
    "audit status": "reading_commands.status",
    "audit verify": "reading_commands.verify",
    "audit checkpoint": "commands.checkpoint",
    "audit export": "reading_commands.export",
    "audit pubkey": "reading_commands.pubkey",
    "audit chains": "reading_commands.chains",
    "audit rotate": "commands.rotate",
    "audit close": "commands.close",
    "audit session-id": "commands.session_id",
    "audit signer": "commands.signer",
}
GROUPS = {
    "audit": "Keep a signed record of who did what, that anyone can verify.",
}
FLAGS = {
    "session_id": "The host's session. Default: AMQ_AUDIT_SESSION_ID, the host's own, or a new one.",
    "chain": "An old chain, as `amq audit chains` shows it.",
    "store": "A signer's directory, instead of this queue's chain.",
    "as_is": "Take the chain as it is: add nothing to it first, and go on although it may be broken.",
}
IN_USE = "audit/config.json"
WATCHED = ["audit/chains/*/*.jsonl", "audit/chains/*/*.pem"]
OFFERS = {
    "after_tool": "tool_calls.record",
    "start_recording": "offers.start_recording",
    "between_turns": "tool_calls.sign_waiting",
    "before_removal": "offers.before_removal",
    "check": "offers.check",
    "needs_you": "pages.needs_you",
    "sections": "pages.SECTIONS",
}

__all__ = ["Emitter"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.audit.emitter import Emitter
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, because every hook may read this declaration.
        if name != "Emitter":
            raise AttributeError(f"module 'amq.layers.audit' has no attribute {name!r}")
        from amq.layers.audit.emitter import Emitter

        return Emitter
