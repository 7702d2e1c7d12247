"""The needs of `amq status`: one for each thing that holds up a tree's mail, with the command that ends it."""

from __future__ import annotations

from amq.base import codec, message, text
from amq.base.address import Address
from amq.queue import pin
from amq.queue.layout import HUMAN
from amq.requests import wording
from amq.requests.records import Need

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.mail.mailbox.dlq import DeadLetter
    from amq.queue.context import Pause
    from amq.queue.presence import Activity
    from amq.queue.roots import Root
    from amq.requests.correspondence import Correspondence
    from amq.requests.model import NeedKind
    from amq.requests.records import Overview
    from amq.requests.store import StoredRequest

_FAILED_IN_THE_WORK = ("rejected", "max_attempts")  # Any other dead letter could not be read as mail.
_DECLINE = "This will not be answered"


def _named(mail: Correspondence, sent: Message) -> str:
    return f"{message.short(sent.id)} {codec.quote(sent.subject[:60] or mail.opening(sent, 60))}"


def _in_session(place: Root) -> str:
    return f" in session {place.session}" if place.session else ""


class Needs:
    """Collects findings while the mailboxes are read. `result` then weighs them against each other.

    `root` is that of the terminal for which the commands are written.
    """

    def __init__(self, root: Root, overview: Overview) -> None:
        self._root = root
        self._overview = overview
        self._needs: list[Need] = []
        self._waiting_for_the_person: set[Address] = set()  # Agents that are blocked or paused.
        self._lapsed: dict[tuple[Address, str], tuple[Correspondence, Message]] = {}  # By the holder and the file name.
        self._sent: list[list[StoredRequest]] = []  # The open copies of each request.
        self._received: list[StoredRequest] = []
        self._to_be_moved: set[tuple[Address, str]] = set()  # The recipient and the id of each request with a need.
        self._able: dict[str, list[Address]] = {}  # By session: who could take a request on, the idle first.

    def _command(self, agent: Address, *words: str) -> str:
        """A command in an agent's name. It names the root, unless the terminal would find that by itself."""
        root, flags = self._root, ["--me", agent.handle]
        path = f"{root.base}/{agent.session}" if agent.session else root.base
        finds_it_anywhere = agent.handle == HUMAN and words[0] in ("recv", "reply") and pin.is_free(root)
        if (path != root.path or root.explicit) and not finds_it_anywhere:
            flags += ["--root", path]
            if pin.current(root.ctx) and words[0] != "presence":  # The pin does not apply to that command.
                flags.append("--ignore-session-pin")
        return text.command("amq", *words, *flags)

    def _add_for_agent(self, kind: NeedKind, place: Root, handle: str, words: str, *command: str) -> Need:
        agent = Address(handle, session=place.session)
        need = Need(kind, agent, words + _in_session(place), self._command(agent, *command))
        need.about = None if handle == HUMAN else agent
        self._needs.append(need)
        return need

    def add_persons_mail(self, mail: Correspondence, owed: list[StoredRequest], other_unread: int) -> None:
        """Each open request to the person is a need of its own, read or not. Other unread mail is one more."""
        for request in owed:
            words = f"{message.byline(request.message.header)} waits for your answer to {_named(mail, request.message)}"
            need = self._add_for_agent("mail", mail.root, HUMAN, words, "reply", message.short(request.id), "TEXT")
            need.id = request.id
        if other_unread:
            words = f"You have {text.count(other_unread, 'unread message')}"
            command = ("recv", "--limit", "0", "--max-bytes", "0") if other_unread > 1 else ("recv",)
            self._add_for_agent("mail", mail.root, HUMAN, words, *command).count = other_unread

    def add_blocked(self, place: Root, handle: str, activity: Activity) -> None:
        """Only the person may see a dialog or answer it, so only the person is told how.

        Where amq cannot answer it, the command is for afterwards: some hosts do not say that it has been answered.
        """
        ctx, agent = self._root.ctx, Address(handle, session=place.session)
        words = f"{handle} is {activity}, and waits for "
        has_been_answered = ("presence", "set", "--state", "working")
        if ctx.identity.sign_of_an_agent():
            need = self._add_for_agent("blocked", place, handle, f"{words}the person", *has_been_answered)
            need.text += "; if this stays once they have answered at its terminal, tell amq so"
        elif ctx.identity.can_unblock(ctx, place.base, agent):
            need = self._add_for_agent("blocked", place, handle, f"{words}you", "unblock")
            need.command = self._persons_command("unblock", agent)
        else:
            need = self._add_for_agent("blocked", place, handle, f"{words}you at its terminal", *has_been_answered)
            need.text += f"; `{self._persons_command('peek', agent)}` shows more. "
            need.text += "If this stays once you have answered there, tell amq so"
        self._waiting_for_the_person.add(agent)

    def _persons_command(self, name: str, about: Address) -> str:
        root = self._root
        flags = ("--root", root.path) if root.explicit else ()
        return text.command("amq", name, about.written_in(root.session, root.peers), *flags)

    def add_pause(self, place: Root, handle: str, pause: Pause) -> None:
        words = f"Mail no longer wakes {handle}, which {pause.cause}"
        need = self._add_for_agent("pause", place, handle, words, *pause.remedy)
        need.name = pause.name
        self._waiting_for_the_person.add(need.address)

    def add_dead_letters(self, place: Root, handle: str, letters: list[DeadLetter]) -> None:
        words = f"{handle} has {text.count(len(letters), 'dead letter')}"
        if any(letter.fields["failure_reason"] in _FAILED_IN_THE_WORK for letter in letters):
            need = self._add_for_agent("dead_letter", place, handle, words, "dlq", "retry", "--all", "--force")
        else:
            need = self._add_for_agent("dead_letter", place, handle, words, "dlq", "purge", "--yes")
            listing = self._command(need.address, "dlq", "list")
            need.text += f", which no retry can make readable; `{listing}` says why, and the command deletes for good"
        need.count = len(letters)

    def add_lapsed(self, mail: Correspondence, lapsed: Message) -> None:
        self._lapsed[Address(mail.me, session=mail.root.session), lapsed._name] = mail, lapsed

    def add_sent(self, open_copies: list[StoredRequest]) -> None:
        """A request that was sent in this tree. Its copies must have been judged by a `Survey`."""
        self._sent.append(open_copies)

    def add_received(self, request: StoredRequest) -> None:
        """As `add_sent`, for a request from another project."""
        self._received.append(request)

    def result(self) -> list[Need]:
        """The person's own mail comes first."""
        running = [agent for agent in self._overview.agents if agent.state in ("idle", "working")]
        for agent in sorted(running, key=lambda agent: agent.state != "idle"):
            if agent.address not in self._waiting_for_the_person and agent.address.handle != HUMAN:
                self._able.setdefault(agent.address.session, []).append(agent.address)
        in_circles = {(wait.on, wait.message.id) for wait in self._overview.waits if wait.circle}
        for copies in self._sent:
            stuck = [copy for copy in copies if self._is_stuck(copy, (copy.recipient, copy.message.id) in in_circles)]
            self._add_for_sent(copies, stuck)
        for request in self._received:
            if self._is_stuck(request, False):
                self._add_for_request([request], by_the_asker=False)
        self._add_circles()
        for mail, lapsed in self._lapsed.values():
            self._add_lease(mail, lapsed)
        return sorted(self._needs, key=lambda need: need.kind != "mail")

    def _is_stuck(self, request: StoredRequest, is_in_a_circle: bool) -> bool:
        """Whether it needs a need of its own. A stall does not, if its cause has one."""
        if request.handle == HUMAN and not request.recipient.project:
            return False  # It is among the person's mail.
        if request.cannot_answer:
            return True
        recipient = request.recipient
        has_a_cause = recipient in self._waiting_for_the_person or (recipient, request.name) in self._lapsed
        return request.stall is not None and not (has_a_cause or is_in_a_circle)

    def _add_for_sent(self, copies: list[StoredRequest], stuck: list[StoredRequest]) -> None:
        """The asker's command acts on all the recipients. Where that would be too much, each has a need of its own."""
        is_one_case = len(copies) == 1 or not any(copy.runs_only_as for copy in stuck)
        if len(stuck) == len(copies) and is_one_case:
            self._add_for_request(stuck, by_the_asker=True)
            return
        for copy in stuck:  # Nothing is advised in the name of another project's agent.
            self._add_for_request([copy], by_the_asker=bool(copy.recipient.project))

    def _heir(self, recipient: Address, sent: Message) -> Address | None:
        """An agent that runs beside the recipient, and has no part in the request yet."""
        if recipient.project:
            return None
        involved = {recipient.handle, sent.sender, *sent.to}
        return next((agent for agent in self._able.get(recipient.session, ()) if agent.handle not in involved), None)

    def _to_move(self, actor: Address, id: str, target: Address | None, *, by_the_asker: bool) -> str:
        """The command that passes a request on or, with no target, closes it."""
        if target:
            return self._command(
                actor, "forward", message.short(id), "--to", target.written_in(actor.session, self._root.peers)
            )
        if by_the_asker:
            return self._command(actor, "cancel", message.short(id))
        return self._command(actor, "reply", message.short(id), _DECLINE, "--decline")

    def _add_for_request(self, stuck: list[StoredRequest], *, by_the_asker: bool) -> None:
        first = next((copy for copy in stuck if copy.cannot_answer), stuck[0])
        mail, sent = first.mail, first.message
        asker = Address(sent.sender, session=mail.root.session)
        target = next((there for there in first.runs_only_as if there != asker), None)
        target = target or self._heir(first.recipient, sent)
        actor, id = (asker, sent.id) if by_the_asker else (first.recipient, first.id)
        reasons = "; ".join(map(wording.holdup, stuck[:10]))
        who = message.byline(sent.header).removesuffix(f"@{mail.root.project}")  # Mail that leaves names our project.
        words = f"{reasons}, and {who} waits for {_named(mail, sent)}{_in_session(mail.root)}"
        kind: NeedKind = "request" if first.cannot_answer and not first.runs_only_as else "stalled"
        need = Need(kind, actor, words, self._to_move(actor, id, target, by_the_asker=by_the_asker), id=id)
        need.about, need.move_to = first.recipient, target
        self._needs.append(need)
        for copy in stuck:
            self._to_be_moved.add((copy.recipient, sent.id))
            self._lapsed.pop((copy.recipient, copy.name), None)

    def _add_circles(self) -> None:
        """The command cancels all that one of the agents awaits from the others, which takes it out of the circle."""
        for circle in self._overview.circles:
            waits = [wait for wait in self._overview.waits if wait.circle == circle]
            if any((wait.on, wait.message.id) in self._to_be_moved for wait in waits):
                continue  # The need of that request is the cause, and its command breaks the circle.
            if any(wait.on.handle == HUMAN and not wait.on.project for wait in waits):
                continue  # The person's answer breaks it, and that is a need already.
            ids_by_waiter: dict[Address, list[str]] = {}
            for wait in waits:
                ids_by_waiter.setdefault(wait.waiter, []).append(wait.message.id)
            waiter = min(ids_by_waiter, key=lambda agent: len(ids_by_waiter[agent]))
            ids = list(dict.fromkeys(ids_by_waiter[waiter]))
            words = f"{', '.join(map(str, circle))} wait on each other; one of them must answer or cancel"
            words += f" in session {waiter.session}" if waiter.session else ""
            command = " && ".join(self._command(waiter, "cancel", message.short(id)) for id in ids)
            self._needs.append(Need("circle", waiter, words, command, id=ids[0]))

    def _add_lease(self, mail: Correspondence, lapsed: Message) -> None:
        words = f"{mail.me} took {_named(mail, lapsed)} on lease, and let that run out"
        need = self._add_for_agent("lease", mail.root, mail.me, words, "read", message.short(lapsed.id))
        need.id = lapsed.id
        if lapsed.mail_type == "request":
            need.move_to = self._heir(need.address, lapsed)
            need.command = self._to_move(need.address, lapsed.id, need.move_to, by_the_asker=False)
