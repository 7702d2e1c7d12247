"""The person's window on the agents: what each is doing, shows and last said, and what it owes and has finished."""

from __future__ import annotations

from amq.base import clock
from amq.base.address import Address
from amq.base.errors import NotFoundError, UsageError
from amq.hosts.wake import remote
from amq.queue import addressing, config, last_heard, layout, tree, whereabouts
from amq.requests import finished
from amq.requests import operations as requests
from amq.search.operations import instant_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.hosts.wake.dialog import Dialog
    from amq.queue.roots import Root
    from amq.requests.records import AgentSummary, Finished, Overview, RequestSummary


class AgentView:
    """One agent, as `amq peek` shows it. Its texts are as the agent or its host gave them, so escape them."""

    def __init__(self, agent: AgentSummary, mailbox_dir: str) -> None:
        self.address = agent.address
        self.mailbox_dir = mailbox_dir
        self.state = agent.state
        self.since = agent.since
        self.detail = agent.detail
        self.screen: str | None = None
        self.terminal = ""  # How the person gets to that screen.
        self.dialog: Dialog | None = None  # The one on its screen.
        self.asks = ""  # If amq sees none there: what the dialog at which it waits asks, by its host's hook.
        self.said: str | None = None
        self.said_at = ""
        self.tokens: int | None = None  # The size of its conversation when it said that.
        self.owes: list[RequestSummary] = []
        self.finished: list[Finished] = []
        # The core knows no branches. A front end has a layer fill these in, by `layers.add_work`.
        self.work: Json | None = None
        self.work_lines: list[str] = []

    def _dialog_json(self) -> Json | None:
        if self.dialog:
            return self.dialog.to_json()
        return {"text": self.asks, "choices": [], "digest": None} if self.asks else None

    def to_json(self) -> Json:
        return {
            "handle": self.address.handle,
            "session": self.address.session,
            "state": self.state,
            "since": self.since or None,
            "detail": self.detail or None,
            "screen": self.screen,
            "dialog": self._dialog_json(),
            "said": self.said,
            "said_at": self.said_at or None,
            "owes": [request.to_json() for request in self.owes],
            "finished": [request.to_json() for request in self.finished],
            "tokens": self.tokens,
            "work": self.work,
            "terminal": self.terminal or None,
        }


def agents_called(root: Root, typed: str) -> list[Address]:
    """Whom the person means by `bob` or `bob@qa`. Raises AmqError if nobody.

    A plain handle means the agent in this root, if it runs here. Otherwise it means each that runs in the tree or, if
    none does, each that has been seen there. A terminal in a session looks no further if the agent has been seen in it.
    """
    address = addressing.read(root, typed, "agent")
    handle = address.handle
    if handle == layout.HUMAN:
        raise UsageError('"user" is you; name an agent, or see what waits for you with `amq status`')
    places = [addressing.root_of(root, address)] if "@" in typed else tree.places(root)
    places = [place for place in places if handle in layout.handles(place.path)]
    if not places:
        raise NotFoundError(f'there is no agent "{typed.strip()}"; `amq peek` lists them')
    running = [place.session for place in places if whereabouts.runs_in(place.path, handle)]
    seen = [place.session for place in places if whereabouts.has_been_seen_in(place.path, handle)]
    if root.session in (seen if root.session else running):
        return [Address(handle, session=root.session)]
    return [Address(handle, session=session) for session in running or seen or [places[0].session]]


def _is_since(moment: str, earliest: str) -> bool:
    """What is no time counts as long ago."""
    return (clock.instant(moment) or 0) >= (clock.instant(earliest) or 0)


def _note_since(mailbox_dir: str, topic: last_heard.Topic, earliest: str) -> last_heard.Note | None:
    note = last_heard.read(mailbox_dir, topic)
    return note if note and _is_since(note.at, earliest) else None


def _question_by_hook(view: AgentView) -> str:
    """What the dialog asks that has put an agent into its state, or "". An earlier question has been answered."""
    note = _note_since(view.mailbox_dir, "asks", view.since) if view.state == "blocked" else None
    return note.text if note else ""


def _owed_by(agent: Address, overview: Overview) -> list[RequestSummary]:
    return [request for request in (*overview.requests, *overview.from_other_projects) if agent in request.recipients]


def _require_person(root: Root) -> None:
    root.ctx.identity.require_person("look at the agents' screens and last words", "amq peek")


def _at_its_screen(place: Root, agent: AgentSummary) -> AgentView:
    view = AgentView(agent, layout.mailbox(place.path, agent.address.handle))
    if shown := remote.look(place, agent.address.handle):
        view.screen, view.dialog, view.terminal = shown.screen, shown.dialog, shown.where
    if not view.dialog:  # A host may have queued several questions, and the hook's may not be the one on show.
        view.asks = _question_by_hook(view)
    return view


def glance(root: Root, agent: AgentSummary) -> AgentView:
    """Only an agent's screen and what it asks, for which no mail is read."""
    _require_person(root)
    return _at_its_screen(addressing.root_of(root, agent.address), agent)


def _agents_to_show(root: Root, typed: str, overview: Overview) -> tuple[set[Address], set[Address]]:
    """Those that are shown in any case, and the workers in sessions, which are shown where they have had work."""
    guests = {summary.address for summary in overview.agents if summary.is_guest}
    if not typed:
        listed, _ = requests.agents_worth_showing(overview.agents)
        return {summary.address for summary in listed if summary.address.handle != layout.HUMAN}, guests
    named = agents_called(root, typed)
    return set(named), set() if "@" in typed else {guest for guest in guests if guest.handle == named[0].handle}


def peek(root: Root, agent: str = "", since: str | float = "8h", overview: Overview | None = None) -> list[AgentView]:
    """The agent, or with "" all that `amq status` lists. `since` bounds what they have finished. No mail is marked.

    A caller that has a recent `overview` of the tree saves the making of another.
    """
    _require_person(root)
    earliest = clock.stamp(max(0, instant_of(since)))
    overview = overview or requests.overview(root)
    wanted, in_case = _agents_to_show(root, agent, overview)
    # A queue that was deleted and made again may have got the same inodes, by which the notes are found.
    queue_made = str(config.read_or_empty(f"{root.base}/meta/config.json").get("created_utc", ""))

    views = []
    for summary in overview.agents:
        address = summary.address
        if address not in wanted and address not in in_case:
            continue
        place = addressing.root_of(root, address)
        view = _at_its_screen(place, summary)
        if summary.seen and (said := _note_since(view.mailbox_dir, "said", queue_made)):
            view.said, view.said_at, view.tokens = said.text, said.at, said.tokens
        view.owes = _owed_by(address, overview)
        view.finished = finished.since(place, address.handle, earliest)
        if address in wanted or view.owes or view.finished or _is_since(view.said_at, earliest):
            views.append(view)
    return views
