"""The least risk that Agent Receipts allows for each standard action type."""

from __future__ import annotations

from amq.layers.audit import sdk

# From the specification's `taxonomy/action-types.json`, those that the SDK's list lacks.
_NOT_IN_THE_SDK = {
    "low": (
        "communication.email.read",
        "data.database.query",
        "document.file.create",
        "filesystem.directory.list",
    ),
    "high": (
        "communication.calendar.delete",
        "communication.email.delete",
        "communication.email.send",
        "communication.message.send",
        "data.database.modify",
        "document.file.delete",
        "document.file.share",
        "document.spreadsheet.modify_formula",
        "financial.booking.cancel",
        "financial.booking.create",
        "financial.subscription.cancel",
        "system.code.execute",
        "system.pty.close",
    ),
    "critical": (
        "financial.payment.authorize",
        "financial.payment.initiate",
        "financial.subscription.create",
        "system.pty.open",
    ),
}


def is_in_the_sdk(kind: str) -> bool:
    return bool(sdk.obsigna.get_action_type(kind))


def least_risk(kind: str) -> str:
    """The rest of the standard types are medium, as a custom one is."""
    if known := sdk.obsigna.get_action_type(kind):
        return str(known.risk_level)
    return next((risk for risk, kinds in _NOT_IN_THE_SDK.items() if kind in kinds), "medium")
