"""The client's side of one ACP prompt: what the agent says and plans, and what it is allowed."""

from __future__ import annotations

from typing import Any

from acp import schema

from amq import layer
from amq.layers.team.workers import jobs, quota
from amq.layers.team.workers.jobs import Job

_TICKS = {"completed": "[x]", "in_progress": "[>]", "pending": "[ ]"}
# An agent may write without end, so whatever is kept of a turn has a limit.
_MOST_PLANS = 200
_LONGEST_PLAN = 20_000
_MOST_TOOL_CALLS = 1000
_LONGEST_GAP = 1000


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
    """All that the agent says goes to the job's output, since a warning may come before its last tool call."""

    def __init__(self, job: Job, *, may_write: bool) -> None:
        self._job, self._may_write = job, may_write
        self._gap = ""  # White space that is written only if more text follows.
        self._message_id: str | None = None
        self._has_seen_an_id = False
        self._has_used_a_tool = False
        self._starts_a_paragraph = False
        self._kinds: dict[int, str | None] = {}  # Of the latest tool calls, by the hash of an id of any length.
        self._plan, self._plans = "", 0
        self._has_failed = False
        self.was_just_refused = False  # And has said nothing since.

    def update(self, update: Any) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self._add_text(update.content.text, update.message_id)
        elif isinstance(update, schema.ToolCallStart):
            self._note_tool_call(update)
        elif isinstance(update, schema.AgentPlanUpdate) and update.entries:
            plan = _plan_in_words(update.entries)[:_LONGEST_PLAN]
            if plan != self._plan and self._plans < _MOST_PLANS:
                self._job.note_progress(plan)
                self._plan, self._plans = plan, self._plans + 1
        elif isinstance(update, schema.SessionInfoUpdate):
            self._has_failed = self._has_failed or _reports_failure(update.field_meta or {})

    def _note_tool_call(self, call: schema.ToolCallStart) -> None:
        self._kinds[hash(call.tool_call_id)] = call.kind
        if len(self._kinds) > _MOST_TOOL_CALLS:
            del self._kinds[next(iter(self._kinds))]
        if call.kind != "think":
            self._has_used_a_tool = self._starts_a_paragraph = True

    def _add_text(self, text: str, message_id: str | None) -> None:
        if not text or _is_adapters_notice(text):
            return
        output, words = self._job.output, text.rstrip()
        if not words:
            self._gap = (self._gap + text)[-_LONGEST_GAP:]
            return
        if message_id and not self._has_seen_an_id:
            # An agent that gives its messages ids sends the adapter's own notices without one.
            self._has_seen_an_id = True
            output.clear()
        if not output.size:
            addition = words.lstrip()
        elif self._starts_a_paragraph or message_id != self._message_id:
            addition = "\n\n" + words.lstrip("\n")
        else:
            addition = self._gap + words
        output.write(addition.encode(errors="replace"))
        self._gap, self._message_id = text[len(words) :], message_id
        self._starts_a_paragraph = self.was_just_refused = False

    def decide(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        """The id of the option to take, or None if none will do.

        Without `may_write` even reading is refused: a host asks only about what its user wants to be asked about.
        """
        if self._may_write and (option := choose(options, "allow_once", "allow_always")):
            return option
        kind = call.kind or self._kinds.get(hash(call.tool_call_id))
        self._job.remark(f"refused: {(call.title or kind or 'a tool')[:200]}")
        self.was_just_refused = self._has_used_a_tool = self._starts_a_paragraph = True
        return refusal(options)

    def finish(self, stop_reason: str, stderr: str) -> None:
        """Raise what became of the turn, unless the job's output is its answer."""
        said = str(self._job.output.tail)
        if self._has_failed:  # The adapter has given the error as the turn's last paragraph.
            error = " ".join(said.rpartition("\n\n")[2].split())
            raise jobs.Failed("the agent failed", said, stderr, speaks_of_quota=quota.is_spoken_of(error))
        if stop_reason == "cancelled" and not self.was_just_refused:
            raise jobs.Failed("the agent cancelled its turn", said, stderr)
        remarks = [f"({line})" for line in dict.fromkeys(self._job.remarks)]
        if stop_reason != "end_turn":  # Another try would cost as much, and end the same way.
            raise jobs.Declined(" ".join([f"The agent stopped short: {stop_reason}.", *remarks]))
        if said:
            return
        if self._has_used_a_tool:  # Another try would do its work again.
            raise jobs.Declined(" ".join(["The agent used its tools, and ended its turn without a word.", *remarks]))
        speaks_of_quota = quota.is_spoken_of(stderr)
        raise jobs.Failed("the agent ended its turn without a word", "", stderr, speaks_of_quota=speaks_of_quota)
