"""`doctor`."""

from __future__ import annotations

from amq.cli.call import Call
from amq.cli.declare import command
from amq.core.doctor import examine
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.cli.declare import Count, Name


@command(common="root json")
def doctor(
    call: Call,
    *,
    base_root: Name | None = None,
    json_schema: Count | None = None,
    ignore_session_pin: bool = False,
) -> None:
    """Check the queue, and give the command that fixes each finding.

    The exit status is 0 whatever it finds; programs read `summary.error` in the JSON.

    Flags:
        base_root: The base whose roster applies to --root.
        json_schema: 1 or 2. The reports are the same.

    Example:
        amq doctor --json
    """
    if json_schema is not None and (not call.json or json_schema not in (1, 2)):
        raise UsageError("--json-schema takes 1 or 2, and needs --json")
    report = examine(call.ctx, call.given_root, base=base_root, ignore_pin=ignore_session_pin)
    lines = []
    for check in report["checks"]:
        lines.append(f"{check['status']:5}  {check['name']}: {check['message']}")
        lines += [f"       fix: {check['fix']}"] if "fix" in check else []
    call.emit(report, *lines, "{ok} ok, {warn} warnings, {error} errors".format(**report["summary"]))
