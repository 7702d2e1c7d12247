"""Answer an agent host's hook events. A hook tells of mail; it never takes any."""

from __future__ import annotations

import os
import time

from amq import hosts
from amq.hosts import brake, catalog, identity, notice, registration, state
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader
from amq.queue import pin, presence, roots
from amq.queue.context import Context, current_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.hosts.catalog import Host
    from amq.hosts.identity import AgentRecord


def sender_of(host: Host, event: Json) -> Host:
    """The host that has sent an event to this host's hook. Some run another's hooks unasked."""
    by_key = [listed.name for listed in hosts.LIST if listed.event_key and listed.event_key in event]
    sender = catalog.named(by_key[0] if by_key else registration.real_host(host.name))
    return sender if sender.runs_hooks_of == host.name else host


def _has_queue(ctx: Context) -> bool:
    return bool(ctx.nearest(".amqrc") or ctx.nearest(".agent-mail") or roots.main_checkout(ctx))


def _place(host: Host, agent: AgentRecord, event: Json) -> Context:
    """Where the agent was started, if its host says. Its MCP server stays there, so hooks must use that queue too."""
    workspace = event.get("workspace_roots")
    places = [os.environ.get(f"{host.name.upper()}_PROJECT_DIR"), event.get("cwd")]
    places += workspace if isinstance(workspace, list) else []
    for place in places:
        if isinstance(place, str) and os.path.isabs(place) and os.path.isdir(place):
            ctx = registration.context(agent, os.path.normpath(place))
            if ctx.var("AM_ROOT") or _has_queue(ctx):
                return ctx
    return registration.context(agent)


class Hook:
    """One event, with the agent that it is about. `host` is whose hook this is, and `sender` who has run it."""

    def __init__(self, host: Host, sender: Host, event: Json, me: str | None, root: str | None) -> None:
        self.host, self.sender, self.event = host, sender, event
        self.name = str(event.get("hook_event_name"))
        self.is_after_a_tool = self.name in (*host.after_tool_events, *sender.after_tool_events)
        self.ends_the_session = self.name in (host.session_end_event, sender.session_end_event)
        # Then the hook can tell the model something only by stopping the tool.
        self._must_stop_to_speak = self.name == host.edit_event and not host.can_speak_before_a_tool
        self.conversation = str(event.get("session_id") or event.get("conversation_id") or "")[:200]
        self.is_in_a_job = identity.JOB in os.environ
        self.agent = registration.find(host, self.conversation)
        ctx = _place(host, self.agent, event)
        if root is None and ctx.var("AM_ROOT"):
            root = ctx.var("AM_ROOT")  # A pinned agent keeps its mailbox in another project's directory.
        own_root = pin.own_root(ctx, root, None)
        self.inbox = Inbox(own_root, registration.register(self.agent, own_root, me, self.conversation))
        self.inbox.patience = 1  # The agent is waiting, and the next hook can do what this one could not.

    def edit_record(self) -> state.RecordEdit:
        return state.RecordEdit(self.inbox, self.host.name, self.conversation)

    def respond(
        self, more_brief: Callable[[Inbox], list[str]], edit_notes: Callable[[Inbox, Sequence[str]], dict[str, str]]
    ) -> Json | None:
        """What to print, or None. The two functions bring in what layers have to say."""
        moment = self.host.moments.get(self.name)
        # Whether a person is at this agent. A worker reports the state of its own jobs.
        is_watched = not (self.agent.has_lost_its_window() or self.is_in_a_job)
        # A subagent's mail is its parent's, and mail read behind a closed window would be lost to the person.
        may_tell_of_mail = is_watched and not self.event.get("agent_id")
        if is_watched and moment == "dialog":
            self._report_the_dialog()
        elif is_watched and moment in (None, "working"):
            self.report("working")
        said = self._about_the_edit(edit_notes)
        if self._must_stop_to_speak and said:
            reason = "\n".join([*said, "A claim is advice: the same edit will now go through."])
            return self.host.stop_tool(reason)
        if may_tell_of_mail and moment == "start":
            said += self._at_start(more_brief)
        elif may_tell_of_mail and moment == "working":
            said += self._during_a_turn(more_brief, is_work=not brake.is_own_tool(self.event, self.host))
        elif may_tell_of_mail and moment in ("prompt", "end", "cut"):
            from amq.hosts import turns

            if moment == "prompt":
                said += self._during_a_turn(more_brief) + turns.begin(self)
            elif moment == "cut":
                turns.cut_short(self)
            elif words := turns.end(self):
                return self.host.go_on(words)
        return self.host.tell(self.name, "\n".join(said)) if said else None

    def is_between_turns(self) -> bool:
        """Whether no turn is under way. An interrupted one may have no event at its end, so the next prompt counts."""
        return self.ends_the_session or self.host.moments.get(self.name) in ("start", "prompt", "end", "cut")

    def about_the_conversation(self) -> Json | None:
        """For layers, at a start, a prompt or a turn's end. The conversation `is_empty` until it has had a prompt."""
        moment = self.host.moments.get(self.name)
        if moment not in ("start", "prompt", "end") or self.is_in_a_job or self.event.get("agent_id"):
            return None
        is_empty = moment == "start" and self.event.get("source") not in ("resume", "compact")
        return {"host": self.host.name, "pid": self.agent.pid, "id": self.conversation, "is_empty": is_empty}

    def report(self, doing: str, detail: str = "", *, unless: str = "") -> None:
        """Set the agent's state, `unless` it is that other one."""
        presence.report(self.inbox.mailbox_dir, doing, detail, unless=unless)

    def _report_the_dialog(self) -> None:
        """The state names only the tool. Every agent can read it, alerts quote it, and a command may hold secrets."""
        if (tool := self.host.tool_in_dialog(self.event)) is None:
            return
        from amq.queue import last_heard

        self.report("blocked", f"a permission dialog for {tool}" if tool else "a permission dialog")
        last_heard.keep(self.inbox.mailbox_dir, "asks", self.host.question_in_dialog(self.event))

    def note_activity(self, record: state.HookRecord, *, busy: bool) -> None:
        record |= {"busy": busy, "at": int(time.time()), "pid": self.agent.pid}
        if self.host.needs_transcript:
            record["transcript"] = str(self.event.get("transcript_path") or "")[:4096]

    def _brief(self, more_brief: Callable[[Inbox], list[str]]) -> list[str]:
        from amq.hosts import brief

        # A host may show this long afterwards, and after the notice of mail that has come since.
        lines = [line for line in brief.Brief(self.inbox).lines() if line != brief.NO_MAIL]
        return lines + more_brief(self.inbox)

    def _at_start(self, more_brief: Callable[[Inbox], list[str]]) -> list[str]:
        """The brief, unless this host must have it with the first prompt."""
        unread, source = notice.waiting(Reader(self.inbox)), self.event.get("source")
        later = source in self.host.brief_waits_after
        if source == "resume":
            state.note_interruption(self.inbox.mailbox_dir)
        elif source not in ("clear", "compact"):
            state.note_start(self.inbox.mailbox_dir)
        with self.edit_record() as record:
            self.note_activity(record, busy=source == "compact" and bool(record.get("busy")))
            record |= {"told": unread, "noted": [], "brief_due": later}
        presence.report(self.inbox.mailbox_dir, "working" if record["busy"] else "idle", arrives=True)
        return [] if later else self._brief(more_brief)

    def _during_a_turn(self, more_brief: Callable[[Inbox], list[str]], *, is_work: bool = False) -> list[str]:
        """A brief that is due, or a notice of new mail. `is_work` means that the turn has done more than mail."""
        reader = Reader(self.inbox)
        unread = notice.waiting(reader)
        with self.edit_record() as record:
            has_news = any(name not in record["told"] for name in unread)
            has_read = any(name not in unread for name in record["told"])
            brief_due = record.pop("brief_due", False)
            self.note_activity(record, busy=True)
            record["told"] = unread
            if is_work:
                brake.note_turn(record, by_mail=False)
        if has_read:
            from amq.mail.mailbox import by_person

            by_person.catch_up(self.inbox.mailbox_dir)
        if brief_due:
            return self._brief(more_brief)
        return [notice.wording(reader, unread)] if has_news else []

    def _about_the_edit(self, edit_notes: Callable[[Inbox, Sequence[str]], dict[str, str]]) -> list[str]:
        """The notes on the edited files that this agent has not had since it started or last compacted."""
        # A host that lets a hook say nothing before the tool gets the notes after it.
        is_overdue = self.is_after_a_tool and not self.host.can_speak_before_a_tool
        if not (self.name == self.host.edit_event or is_overdue) or not (paths := _edited(self.host, self.event)):
            return []
        notes = edit_notes(self.inbox, paths)
        # Only a claim is worth stopping the tool for.
        if self._must_stop_to_speak:
            notes = {name: line for name, line in notes.items() if name.startswith("claim ")}
        if not notes:
            return []
        keyed = {f"{name} {self.event.get('agent_id', '')}": line for name, line in notes.items()}
        with (edit := self.edit_record()) as record:
            noted = record["noted"] if isinstance(record.get("noted"), list) else []
            fresh = {key: line for key, line in keyed.items() if key not in noted}
            record["noted"] = [*noted, *fresh][-notice.REMEMBERED :]
        if self._must_stop_to_speak and not edit.was_kept:
            return []  # Or the edit would be stopped at every try. The note comes after it instead.
        return [f"amq ledger: {line}" for line in fresh.values()]


def _edited(host: Host, event: Json) -> list[str]:
    """The files that a tool changes."""
    given = event.get("tool_input")
    if event.get("tool_name") not in host.editors or not isinstance(given, dict):
        return []
    paths = host.edited_files(given)
    here = str(event.get("cwd") or current_directory())
    return [os.path.normpath(os.path.join(here, path)) for path in paths if path and isinstance(path, str)][:100]
