"""Find the reviews of some branches in a whole tree, without reading its other mail.

A verdict is looked for in its writer's outbox or, if it came from a linked project, in its reader's inbox. A memo lists
those of each mailbox, for as long as that is unchanged. It only names candidates, whose files are then checked.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from amq.base import cache, clock, message, text
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail import outbox
from amq.mail.mailbox import tracking
from amq.queue import layout, presence, tree
from amq.queue.context import user_dir
from amq.requests import kept_objections, verdicts
from amq.requests.correspondence import RECEIVED, SENT
from amq.requests.reply_index import IndexedMail

if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.verdicts import Review

    # A mailbox's stamp, and the fields of each of its candidates, as the plain types that a memo can hold.
    _Stored = tuple[cache.Stamp, list[tuple[str, str, str, str, str, bool]]]


class _Candidate(NamedTuple):
    """A file that has a verdict. `stranger` is its writer's address if that is in a linked project, or else ""."""

    name: str
    stranger: str
    branch: str
    head: str
    rank: str  # Sorts one reviewer's verdicts in the order in which they were given.
    is_after_a_forward: bool


class _Located(NamedTuple):
    """A candidate in the mailbox of `handle`, in the root `place`."""

    place: Root
    handle: str
    candidate: _Candidate

    def load(self) -> Message | None:
        return IndexedMail(self.place, self.handle).find(
            self.candidate.name, RECEIVED if self.candidate.stranger else SENT
        )


def _candidate(mail: Message, stranger: str) -> _Candidate:
    named = verdicts.reviewed_key(mail.header)
    rank = clock.sortable(mail.created)
    return _Candidate(mail._name, stranger, named["branch"], named["head"], rank, bool(named["copy"]))


def _in_the_order_sent(mailbox_dir: str, given: list[_Candidate]) -> list[_Candidate]:
    """A verdict ranks after all that its writer gave before, even if the clock was set back in between."""
    by_name, latest = {candidate.name: candidate for candidate in given}, ""
    ranked: list[_Candidate] = []
    for name in outbox.names_as_sent(mailbox_dir):
        if candidate := by_name.pop(name, None):
            latest = max(latest, candidate.rank)
            ranked.append(candidate._replace(rank=f"{latest}{len(ranked):09}"))
    return [*ranked, *by_name.values()]


def _read_candidates(place: Root, handle: str, known: list[_Candidate]) -> list[_Candidate]:
    """`known` are those that the mailbox had before. A name that amq made always means the same message."""
    mail = IndexedMail(place, handle)
    reusable = {old.name: old for old in known if not old.stranger and message.is_own_id(message.id_of(old.name))}
    given = []
    for name in mail.names_of_verdicts(SENT):
        if name in reusable:
            given.append(reusable[name])
        elif sent := mail.find(name, SENT):
            given.append(_candidate(sent, ""))
    if any(candidate.name not in reusable for candidate in given):
        given = _in_the_order_sent(mail.mailbox_dir, given)
    for name in mail.names_of_verdicts(RECEIVED) if place.peers else ():
        received = mail.find(name, RECEIVED)
        if received and (writer := Address.for_reply(received.header)) and writer.project:
            given.append(_candidate(received, str(writer)))
    return given


def _all_candidates(root: Root) -> Iterator[_Located]:
    memo = cache.Memo(user_dir("cache"), "reviews", root.base)
    kept: dict[str, _Stored] = memo.load() or {}
    current: dict[str, _Stored] = {}
    parts = ("/outbox/sent", "/inbox/new", "/inbox/cur") if root.peers else ("/outbox/sent",)
    for place in tree.places(root):
        for handle, stamp in cache.stamps_below(f"{place.path}/agents", layout.handles(place.path), parts).items():
            if stamp == 0:
                continue  # It has none of these boxes.
            key = f"{place.session}/{handle}"
            kept_stamp, rows = kept.get(key, (None, []))
            candidates = list(map(_Candidate._make, rows))
            if not cache.holds(kept_stamp, stamp):
                candidates = _read_candidates(place, handle, candidates)
                rows = [candidate[:] for candidate in candidates]  # A slice is a plain tuple, which a memo can hold.
            current[key] = (stamp, rows)
            for candidate in candidates:
                yield _Located(place, handle, candidate)
    if current != kept:
        memo.save(current)


def _checked(located: _Located) -> Review | None:
    place, owner = located.place, Address(located.handle, session=located.place.session)
    if not (mail := located.load()):
        return None
    if located.candidate.stranger:
        reviewer = Address.parse(located.candidate.stranger)
        is_usable = text.is_handle(reviewer.handle) and (not reviewer.session or text.is_name(reviewer.session))
        return verdicts.review_of(mail, reviewer, owner, place) if is_usable else None
    if mail.header.get("to_project"):
        return None  # It is about another project's work.
    try:
        askers_root = tracking.delivery_root(place, mail, mail.to[0])
    except AmqError:
        return None  # Its header names no usable session, so amq has not written it.
    session = "" if askers_root == place.base else askers_root.rpartition("/")[2]
    return verdicts.review_of(mail, owner, Address(mail.to[0], session=session), place)


def _by_reviewer(bearing: list[_Located]) -> list[list[_Located]]:
    """The person, and a worker that serves every session, are each one reviewer with several mailboxes."""
    by_mailbox: dict[tuple[str, str, str], list[_Located]] = {}
    for located in bearing:
        by_mailbox.setdefault((located.place.path, located.handle, located.candidate.stranger), []).append(located)
    by_name: dict[str, list[_Located]] = {}
    for (path, handle, stranger), given in by_mailbox.items():
        is_everywhere = handle == layout.HUMAN or presence.stored(layout.mailbox(path, handle)).is_guest
        name = stranger or str(Address(handle, session="" if is_everywhere else given[0].place.session))
        by_name.setdefault(name, []).extend(given)
    return list(by_name.values())


def _has_been_taken_over(review: Review, bearing: list[_Located], home: Root) -> bool:
    """Whether its reviewer has left a later round to another agent, who has given a verdict in its place."""
    given_at = clock.sortable(review.at)
    for located in bearing:
        if located.candidate.is_after_a_forward and located.candidate.rank > given_at:
            later, mail = _checked(located), located.load()
            if later and mail and later.by != review.by and verdicts.was_left_to_its_writer(mail, review.by, home):
                return True
    return False


def _standing(bearing: list[_Located], home: Root) -> list[Review]:
    reviews = []
    for given in _by_reviewer(bearing):
        newest_first = sorted(given, key=lambda located: located.candidate.rank, reverse=True)
        reviews += verdicts.standing(filter(None, map(_checked, newest_first)))
    reviews = [review for review in reviews if not _has_been_taken_over(review, bearing, home)]
    return sorted(reviews, key=lambda review: clock.sortable(review.at))


def of_branches(root: Root, branches: Mapping[str, Collection[str]]) -> dict[str, list[Review]]:
    """For each branch, the reviews that stand, oldest first. A patch is of a branch if it names it or its commits."""
    bearing: dict[str, list[_Located]] = {branch: [] for branch in branches}
    for located in _all_candidates(root):
        for branch, commits in branches.items():
            if located.candidate.branch == branch or (located.candidate.head and located.candidate.head in commits):
                bearing[branch].append(located)
    standing = {branch: _standing(candidates, root) for branch, candidates in bearing.items()}
    for kept in kept_objections.all_in(root):
        for branch, reviews in standing.items():
            # Its commit is the surer sign, since a removed session's branch may be made anew under the same name.
            bears_on_it = kept.head in branches[branch] if kept.head else kept.branch == branch
            is_listed = any(review.id == kept.id for review in reviews)
            if bears_on_it and not (is_listed or kept_objections.is_lifted(kept, reviews, root)):
                reviews.append(kept)
                reviews.sort(key=lambda review: clock.sortable(review.at))
    return standing


def keep_objections(root: Root, leaving: Collection[str]) -> None:
    """Before the mail with these ids leaves the queue, record the requests for changes that rest on it."""
    bearing: dict[str, list[_Located]] = {}
    for located in _all_candidates(root):
        if work := located.candidate.branch or located.candidate.head:
            bearing.setdefault(work, []).append(located)
    standing = {work: _standing(candidates, root) for work, candidates in bearing.items()}
    for kept in kept_objections.all_in(root):  # The verdict that has lifted one may be leaving too.
        if kept_objections.is_lifted(kept, standing.get(kept.branch or kept.head, ()), root):
            kept_objections.forget(root, kept)
    for reviews in standing.values():
        for review in reviews:
            if review.verdict != "approved" and (review.id in leaving or review.request_id in leaving):
                kept_objections.keep(root, review)
