"""Find the root that a call means, where its terminal does not say."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError, NotFoundError, Step, UsageError
from amq.mail.mailbox import boxes
from amq.queue import layout, pin, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.mail.caller import Caller
    from amq.queue.roots import Root


def _is_tied(caller: Caller) -> bool:
    """Whether a flag or a variable ties the call to one root."""
    return caller.given_root is not None or any(name in caller.ctx.env for name in pin.TYING_VARIABLES)


def free_root(caller: Caller) -> Root | None:
    """The base root, if it has sessions and nothing ties the call to one root."""
    if _is_tied(caller):
        return None
    root = caller.root()
    return root if pin.is_free(root) and layout.has_sessions(root.path) else None


def _whole_id(root: Root, handle: str, id: str, places: Sequence[str], *, by_header: bool = False) -> str:
    """The whole id of a message that is in one of these boxes, or else "".

    Only `by_header` finds a file that is not named after its id. That takes a listing of each box, so it comes last.
    """
    mailbox_dir = layout.mailbox(root.path, handle)
    try:
        # Leased mail is the usual case, and finding it saves listing a long history.
        typed = boxes.file_name(id)
        name = boxes.expand(mailbox_dir, typed, ("held",)) if "held" in places else ""
        if by_header:
            name = name or boxes.resolve(mailbox_dir, id, places)
        else:
            name = name or boxes.expand(mailbox_dir, typed, places) or typed
        return message.id_of(name) if boxes.locate(mailbox_dir, name, places) else ""
    except UsageError as error:
        return id if error.code == "ambiguous_id" else ""  # The command goes on to say so.
    except (AmqError, OSError):
        return ""  # A fault in one session must not hide the mail in the others.


def holder(root: Root, id: str, places: Sequence[str] = boxes.ALL_AND_WITHDRAWN, *, by_header: bool = False) -> str:
    """The first handle that has the message in one of these boxes, or ""."""
    handles = layout.handles(root.path)
    return next((handle for handle in handles if _whole_id(root, handle, id, places, by_header=by_header)), "")


def move_to(caller: Caller, find: Callable[[Root], str], what: str) -> str:
    """Have the call act in the one session for which `find` gives something, and return what it gave.

    The call stays where it is if `find` gives something for the base root, or if the terminal is pinned.
    """
    if not (base := free_root(caller)):
        return ""
    if at_base := find(base):
        return at_base
    places = map(base.in_session, layout.sessions(base.path))
    by_root = {place.path: there for place in places if (there := find(place))}
    if len(by_root) > 1:
        ways = " or ".join(f"--root {path}" for path in list(by_root)[:5])
        raise UsageError(f"{what} is in several sessions; add {ways}", "ambiguous_id")
    if not by_root:
        return ""
    caller.given_root, there = by_root.popitem()
    return there


def follow_mail(caller: Caller, id: str, places: Sequence[str] = ("new", "held", "cur")) -> str:
    """Move the call to the session in which the caller has this message. Returns the id, whole if it was sought."""
    me = caller.me()
    if _is_tied(caller):
        return id
    caller.usual_root = caller.root()
    by_name = move_to(caller, lambda place: _whole_id(place, me, id, places), id)
    return by_name or move_to(caller, lambda place: _whole_id(place, me, id, places, by_header=True), id) or id


def refuse_others_mail(caller: Caller, id: str) -> None:
    """Raise if the id is that of another's mail. The person sees everyone's ids, and may take one for their own."""
    root = caller.root()
    if _whole_id(root, caller.me(), id, boxes.ALL_AND_WITHDRAWN, by_header=True):
        return
    for place in (root, *map(root.in_session, layout.sessions(root.path))):
        if sender := holder(place, id, ("sent",)):
            step = Step(
                f"`amq thread {id}` shows it; to act for its sender, add --me {sender}", f'thread(id="{id}") shows it'
            )
            raise NotFoundError(f"{id} is {sender}'s mail, and not yours", remedy=[step])


def root_for_agent(caller: Caller, session: str | None, agree: Callable[[str], bool]) -> Root:
    """The root that an agent started here would find by itself. A missing queue is made if the person agrees."""
    from amq.queue import operations as queues
    from amq.queue import setup

    usual = roots.locate(caller.ctx, caller.given_root)
    base = usual.base if usual else setup.default_root(caller.ctx)
    if not layout.is_initialized(base):
        if not agree(f"There is no queue at {base}. Create it?"):
            raise NotFoundError(f"there is no queue at {base}, so nothing was started; run `amq init --agents LIST`")
        queues.init(caller.ctx, caller.given_root, [layout.HUMAN])
    root = caller.own_root(session)
    root.require()
    return root
