"""The client's side of one ACP prompt: what the agent says and plans, and what it is allowed."""

from __future__ import annotations

from typing import Any

from acp import schema

from amq import layer
from amq.layers.team.workers import jobs
from amq.layers.team.workers.jobs import Job

_TICKS = {"completed": "[x]", "in_progress": "[>]", "pending": "[ ]"}


def _plan_in_words(entries: list[schema.PlanEntry]) -> str:
    """The step in hand comes first, since `ask` and `status` show only the start of a note."""
    left = [entry for entry in entries if entry.status != "completed"]
    current = next((entry for entry in left if entry.status == "in_progress"), left[0] if left else None)
    lead = f"{len(entries) - len(left)} of {len(entries)} steps done" + (f"; now: {current.content}" if current else "")
    return "\n".join([lead, "", *(f"{_TICKS[entry.status]} {entry.content}" for entry in entries)])


def _is_adapters_notice(text: str) -> bool:
    """Every known adapter's notices count, since the user's own script may be running any of them."""
    return any(text.startswith(adapter.own_notices) for adapter in layer.acp.known().values())


def _reports_failure(meta: dict[str, Any]) -> bool:
    return any(adapter.reports_failure(meta) for adapter in layer.acp.known().values() if adapter.reports_failure)


def choose(options: list[schema.PermissionOption], *kinds: str) -> str | None:
    """The id of the first option of the first of these kinds that is on offer."""
    return next((option.option_id for kind in kinds for option in options if option.kind == kind), None)


def refusal(options: list[schema.PermissionOption]) -> str | None:
    """An answer for always is the last resort, since the agent may store it in its user's settings."""
    return choose(options, "reject_once", "reject_always")


class Turn:
    def __init__(self, job: Job, *, may_write: bool) -> None:
        self._job, self._may_write = job, may_write
        self._chunks: list[str] = []
        self._message_id: str | None = None
        self._has_used_a_tool = False  # Since its last text, which then was not the final one.
        self._kinds: dict[str, str | None] = {}
        self._plan = ""
        self._has_failed = False
        self.was_just_refused = False  # And has said nothing since.

    def update(self, update: Any) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self._add_text(update.content.text, update.message_id)
        elif isinstance(update, schema.ToolCallStart):
            self._kinds[update.tool_call_id] = update.kind
            self._has_used_a_tool = self._has_used_a_tool or update.kind != "think"
        elif isinstance(update, schema.AgentPlanUpdate) and update.entries:
            if (plan := _plan_in_words(update.entries)) != self._plan:
                self._job.note_progress(plan)
            self._plan = plan
        elif isinstance(update, schema.SessionInfoUpdate):
            self._has_failed = self._has_failed or _reports_failure(update.field_meta or {})

    def _add_text(self, text: str, message_id: str | None) -> None:
        if not text or _is_adapters_notice(text):
            return
        # An agent that gives its messages ids sends the adapter's own notices without one.
        if text.strip() and (self._has_used_a_tool or (message_id and not self._message_id)):
            self._chunks, self._has_used_a_tool, self.was_just_refused = [], False, False
        elif message_id != self._message_id:
            self._chunks.append("\n\n")
        self._chunks.append(text)
        self._message_id = message_id

    def decide(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        """The id of the option to take, or None if none will do.

        Without `may_write` even reading is refused: a host asks only about what its user wants to be asked about.
        """
        if self._may_write and (option := choose(options, "allow_once", "allow_always")):
            return option
        kind = call.kind or self._kinds.get(call.tool_call_id)
        self._job.remarks.append(f"refused: {(call.title or kind or 'a tool')[:200]}")
        self.was_just_refused = self._has_used_a_tool = True
        return refusal(options)

    def finish(self, stop_reason: str) -> None:
        """Make its final text the job's output, or raise what became of it."""
        text = "".join(self._chunks).strip()
        if self._has_failed:
            error = text.rpartition("\n\n")[2]
            raise (jobs.Limited if jobs.is_about_quota(error) else jobs.Failed)(f"the agent failed: {error}")
        if stop_reason == "cancelled" and not self.was_just_refused:
            raise jobs.Failed("the agent cancelled its turn")
        remarks = [f"({line})" for line in dict.fromkeys(self._job.remarks)]
        if stop_reason != "end_turn":  # Another try would cost as much, and end the same way.
            lead = " ".join([f"The agent stopped short: {stop_reason}.", *remarks])
            raise jobs.Declined(f"{lead}\n\n{text}".strip())
        text = text or " ".join(["The agent ended its turn without a word.", *remarks])
        self._job.output.write(text.encode(errors="replace"))
