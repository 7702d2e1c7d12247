"""The pages that only look: each asks the `TreeView`, and renders a template."""

from __future__ import annotations

import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse

from amq import layers
from amq.base import clock, codec, message, text
from amq.base.address import Address
from amq.base.cache import TimeBudget
from amq.base.errors import AmqError, NotFoundError
from amq.base.message import Message
from amq.hosts import peeking
from amq.layer import Page, Section
from amq.queue.layout import HUMAN
from amq.search import operations as searching
from amq.search.conversation import Conversation
from amq.search.tree_view import TreeView
from amq.toolkit import output
from amq.web import bodies, diffs, forms, markup, whole_patches
from amq.web.actions import NOTICES
from amq.web.board import Board, rank_of_state
from amq.web.forms import Form
from amq.web.reviews import Reviews

_BOARD_LIFETIME = 2.0  # Seconds for which a board is reused. Leases run out and agents die without any file changing.
_FIRST_SLICE, _SLICE = 0.2, 0.8  # Seconds for which a page reads old mail that no cache has yet.
_PERIODS = {"1h": "1 h", "8h": "8 h", "1d": "1 day", "7d": "7 days"}  # For which Peek lists what was finished.
_USUAL_PERIOD = "8h"
_LONGEST_LIVE_THREAD = 400  # Messages to which an open thread grows. Those after them are behind a link.


@dataclass
class _KeptBoard:
    board: Board
    version: str  # Of the tree, when it was made.
    good_until: float  # By the monotonic clock.


@dataclass
class SearchResult:
    session: str
    mail: Message
    excerpt: str


def _template_failure(template: str, error: Exception) -> str:
    return f"the template {template} has failed ({error!r}); tell its layer's author"


class Pages:
    def __init__(self, tree: TreeView) -> None:
        self._tree, self._queue = tree, layers.queue_of(tree.root)
        self._reviews = Reviews(tree)
        self._last_board: _KeptBoard | None = None
        self._making_board, self._using_index = threading.Lock(), threading.Lock()
        self.board_cost = 0.0  # Seconds of processor time.
        self.is_catching_up = False
        of_layers = {name: jinja2.FileSystemLoader(folder) for name, folder in layers.template_folders().items()}
        own = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
        loader = jinja2.ChoiceLoader([own, jinja2.PrefixLoader(of_layers)])
        self._layer_pages = self._pages_of_layers()
        self._templates = jinja2.Environment(loader=loader, autoescape=True)
        self._templates.filters |= {name: getattr(bodies, name) for name in ("body", "plain", "marked", "excerpt")}
        self._templates.filters |= {"diff": diffs.diff, "is_patch": diffs.is_patch}
        self._templates.filters |= {name: getattr(markup, name) for name in ("subject", "topic", "age", "ago", "graph")}
        self._templates.filters |= {"name_in": markup.name_in, "options": markup.options, "field_in": forms.field_in}
        self._templates.filters |= {"span": clock.span, "short": message.short, "inert": text.inert}
        self._templates.filters |= {
            name: getattr(message, name) for name in ("author", "byline", "verdict_in_words", "worktree_of")
        }
        self._templates.globals |= {
            "url": forms.url,
            "project": self._queue.project or Path(self._queue.project_dir).name,
            "queue_mark": f"{zlib.crc32(self._queue.base.encode(errors='replace')):x}",
            "most_rows": forms.MOST_ROWS,
            "new_key": secrets.token_hex,
            "layer_pages": self._layer_pages,
            "layer_part": self._layer_part,
            "agent_forms": list(layers.offered("agent_form")),
        }

    def _seconds_for_old_mail(self) -> float:
        """The first page comes quickly. Those that follow do more of the catching up."""
        return _SLICE if self.is_catching_up else _FIRST_SLICE

    def board(self) -> Board:
        """Every page needs one, so it is kept while nothing changes. A costly one is kept for longer."""
        with self._making_board:
            version, last = self._tree.version(), self._last_board
            if not last or last.version != version or time.monotonic() > last.good_until:
                began = time.thread_time()
                board = Board(self._tree, self._seconds_for_old_mail())
                self.board_cost = time.thread_time() - began
                lifetime = max(_BOARD_LIFETIME, 10 * self.board_cost) if board.is_whole else 0
                self._last_board = last = _KeptBoard(board, version, time.monotonic() + lifetime)
            return last.board

    @contextmanager
    def _searching(self) -> Iterator[tuple[Board, TimeBudget]]:
        """One page at a time, since a second would find the cache locked, and read every file instead."""
        board = self.board()
        with self._using_index:
            yield board, TimeBudget(self._seconds_for_old_mail())

    def forget(self) -> None:
        """Drop what is kept, after an action. File times may be too coarse to show that it has changed something."""
        self._last_board = None
        self._reviews.forget()
        self._tree.look_again()

    def _explainer(self) -> Callable[[Message], str]:
        """A message's text: in words, if it is mail that a layer writes for programs."""
        explainers = layers.call("explain", self._tree.root)
        return lambda mail: next(filter(None, (explain(mail) for explain in explainers)), "") or mail.body

    def _render(
        self,
        view: str,
        form: Form,
        status: int = 200,
        *,
        board: Board | None = None,
        budget: TimeBudget | None = None,
        **values: object,
    ) -> Response:
        common: dict[str, object] = {"view": view, "form": form, "notice": NOTICES.get(form["done"])}
        if view != "problem":  # Which may be about a queue that cannot be read.
            board = board or self.board()
            self.is_catching_up = not board.is_whole or bool(budget and budget.ran_out)
            common |= {"board": board, "words": self._explainer(), "is_catching_up": self.is_catching_up}
        html = self._templates.get_template(f"{view}.html").render(common | values)
        return HTMLResponse(codec.well_formed(html), status)

    def _sections(self, view: str) -> list[tuple[Section, Mapping[str, object]]]:
        """What the layers add to a page, each with its facts. A layer that fails gets one line with its error."""
        shown = []
        for section in (section for offered in layers.offered("sections") for section in offered):
            if section.page == view:
                try:
                    shown.append((section, section.facts(self._queue)))
                except AmqError as error:
                    shown.append((section, {"problem": str(error)}))
        return shown

    def _layer_part(self, template: str, **values: object) -> Markup:
        """A layer's template, for one of amq's own pages. One that fails is a banner there."""
        try:
            return Markup(self._templates.get_template(template).render(values))
        except Exception as error:  # noqa: BLE001 - A template can fail in any way that code can.
            return Markup('<p class="banner bad">{}</p>').format(_template_failure(template, error))

    def problem(self, status: int, words: str) -> Response:
        return self._render("problem", Form(), status, problem=words)

    def overview(self, form: Form) -> Response:
        with self._searching() as (board, budget):
            mail = self._tree.latest_mail(form.limit(), budget)
        return self._render("overview", form, board=board, budget=budget, mail=mail)

    def needs(self, form: Form) -> Response:
        warnings: list[str] = []
        board = self.board()
        owed = [
            (card.address.session, card.id) for card in board.cards if card.kind == "mail" and card.address and card.id
        ]
        letters = self._tree.mail_for_user(owed, board.is_covered, form.limit(), warnings.append)
        dead = self._tree.dead_letters(form.limit(), warnings.append)
        blocked = [
            (card, peeking.glance(self._tree.root, board.directory.agent(card.address)))
            for card in board.cards
            if card.kind == "blocked" and card.address
        ]
        return self._render(
            "needs",
            form,
            board=board,
            blocked=blocked[: form.limit()],
            letters=letters,
            dead=dead,
            sections=self._sections("needs"),
            warnings=warnings[:10],
        )

    def peek(self, form: Form, problem: str = "", status: int = 200) -> Response:
        """All agents, or the one that the form names. If answering its dialog has failed, `problem` says why."""
        name, since = form.agent_in_full() if form["handle"] else "", form["since"] or _USUAL_PERIOD
        if since not in _PERIODS:
            raise NotFoundError(f"the page has no such period; choose one of {', '.join(_PERIODS)}")
        self._tree.look_again_at(form["session"])
        board = self.board()
        agents = peeking.peek(self._tree.root, name, since, board.overview)
        self._reviews.add_work(agents)
        if not name:
            agents.sort(key=lambda agent: (not agent.dialog, rank_of_state(agent.state)))
            return self._render("peek", form, board=board, agents=agents, periods=_PERIODS, since=since)
        if not agents:
            raise NotFoundError(f"nothing is known of {form.agent()} yet; try again in a moment")
        return self._render(
            "agent",
            form,
            status,
            board=board,
            agent=agents[0],
            periods=_PERIODS,
            since=since,
            source=forms.url("peek", handle=form["handle"], session=form["session"], since=since),
            problem=problem,
        )

    def agents(self, form: Form) -> Response:
        return self._render("agents", form)

    def threads(self, form: Form) -> Response:
        root, anything = self._tree.root, searching.Criteria()
        with self._searching() as (board, budget):
            summaries = searching.threads(root, anything, form.limit(), all_sessions=True, budget=budget)
        threads = [
            (summary, summary.last.load_for(root, self._tree.place(summary.last.session))) for summary in summaries
        ]
        return self._render("threads", form, board=board, budget=budget, threads=threads, own_project=root.project)

    def thread(self, form: Form) -> Response:
        self._tree.look_again_at(form["session"])
        place = self._tree.place(form["session"])
        with self._searching() as (board, budget):
            thread = Conversation(place, form["id"], form["at"], form.limit(), budget, first=form["first"])
        # Updates keep the messages that are shown, since the person may be reading or answering any of them.
        limit = form.limit() if thread.later else max(form.limit(), _LONGEST_LIVE_THREAD)
        kept = {key: form[key] for key in ("session", "id", "at", "q")}
        source = "" if budget.ran_out else forms.url("thread", **kept, first=thread.first, limit=limit)
        query = searching.parse_query(place, form["q"]) if form["q"].strip() else None
        verdicts = self._reviews.verdicts_on(thread.letters)
        return self._render(
            "thread", form, board=board, budget=budget, thread=thread, source=source, query=query, verdicts=verdicts
        )

    def patch(self, form: Form) -> Response:
        patch = None if form["update"] else whole_patches.of_message(self._tree, form)
        title = f"Patch of {message.short(message.id_of(form['id']))}"
        return self._render("patch", form, title=title, patch=patch, source=forms.url("patch", id=form["id"], update=1))

    def changes(self, form: Form) -> Response:
        patch = None if form["update"] else whole_patches.of_agent(self._tree, form)
        source = forms.url("changes", handle=form["handle"], session=form["session"], update=1)
        return self._render("patch", form, title=f"Changes of {form.agent()}", patch=patch, source=source)

    def search(self, form: Form) -> Response:
        if not form["q"].strip():
            return self._render("search", form, results=[])
        root, results = self._tree.root, []
        query, words = searching.parse_query(root, form["q"]), self._explainer()
        with self._searching() as (board, budget):
            hits = searching.search(root, query, searching.Criteria(), form.limit(), all_sessions=True, budget=budget)
        for hit in hits:
            if mail := hit.load():
                explained = words(mail)
                excerpt = hit.snippet if explained == mail.body else explained
                results.append(SearchResult(hit.root.session, mail, excerpt))
        return self._render("search", form, board=board, budget=budget, results=results, query=query)

    def record(self, form: Form) -> Response:
        return self._render("record", form, sections=self._sections("record"))

    def compose(self, form: Form, problem: str = "") -> Response:
        """The form for new mail. If sending has failed with a `problem`, it is shown again with the draft in it."""
        board, sessions = self.board(), self._tree.sessions()
        session = form["session"] if "session" in form and form["session"] in sessions else board.busiest_session()
        # Updates must be of this session, whichever is the busiest by then: the form names its agents from there.
        query = {"session": session, "to": ",".join(form.to), "thread": form["thread"], "reply": form["reply"]}
        return self._render(
            "compose",
            form,
            400 if problem else 200,
            board=board,
            sessions=sessions,
            session=session,
            source=f"compose?{urlencode(query, errors='replace')}",
            problem=problem,
            named=form.recipients(),
            letter=self._tree.letter(Address(HUMAN, session=form["session"]), form["reply"]) if form["reply"] else None,
        )

    def raw(self, form: Form) -> Response:
        _, mail = self._tree.fetch(form.agent(), form["id"])
        return PlainTextResponse(mail.body_bytes)

    def attachment(self, form: Form) -> Response:
        name, size, chunks = self._tree.attachment(form.agent(), form["id"], form.number("n", 0))
        headers = {
            "content-disposition": f"attachment; filename*=UTF-8''{quote(name, '')}",
            "content-length": str(size),
        }
        return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")

    def _pages_of_layers(self) -> list[Page]:
        taken, pages = {*self._own_pages(), "overview", "problem", "events", "static"}, []
        for offered in layers.offered("pages"):
            for page in offered:
                if page.path in taken:
                    output.warn(f"a layer's page /{page.path} is left out, since another page has that path")
                else:
                    taken.add(page.path)
                    pages.append(page)
        return pages

    def _layer_page(self, page: Page, form: Form) -> Response:
        facts = page.facts(self._queue)
        try:
            content = self._templates.get_template(page.template).render(facts=facts, form=form)
        except Exception as error:  # A template can fail in any way that code can.
            raise AmqError(_template_failure(page.template, error)) from error
        return self._render("layer", form, page=page, content=content)

    def by_path(self) -> dict[str, Callable[[Form], Response]]:
        return self._own_pages() | {page.path: partial(self._layer_page, page) for page in self._layer_pages}

    def _own_pages(self) -> dict[str, Callable[[Form], Response]]:
        pages = (self.needs, self.peek, self.agents, self.threads, self.thread, self.search, self.record, self.compose)
        return {"": self.overview} | {
            page.__name__: page for page in (*pages, self.patch, self.changes, self.raw, self.attachment)
        }
