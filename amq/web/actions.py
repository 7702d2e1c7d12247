"""What the page's forms do. Each returns the page to go to, whose `done` names the notice to show."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import partial

from amq import layers
from amq.admin import steering
from amq.base import codec
from amq.base.errors import AmqError, UsageError
from amq.hosts import brake, unblocking
from amq.layer import Queue
from amq.mail.draft import Draft
from amq.mail.send.operations import Delivery
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.search.tree_view import TreeView
from amq.web.board import Board
from amq.web.forms import Form, url

NOTICES = layers.declared("NOTICES") | {
    "sent": "Sent.",
    "declined": "Declined.",
    "approved": "Approved.",
    "changes_requested": "Changes requested.",
    "read": "Marked as read.",
    "retried": "It is back in the inbox.",
    "retried_before": "It had been put back already.",
    "withdrawn": "It has been cancelled or passed on, or has expired, so it was not delivered again.",
    "dismissed": "Deleted.",
    "unblocked": "It counts as working again.",
    "pressed": "Pressed. The dialog has closed.",
    "still_shown": "Pressed, but the dialog has not closed yet.",
    "cancelled": "Cancelled.",
    "forwarded": "Forwarded.",
    "resumed": "Mail wakes it again.",
}

# By the error's code, in place of words that send the person to a command.
_NOT_PRESSED = {
    "dialog_changed": "Your choice was not pressed: the dialog has changed. Read what is asked now, and choose again.",
    "no_dialog": "Your choice was not pressed: the dialog has closed already.",
}


def _draft(form: Form, words: str) -> Draft:
    """The message that a form describes.

    Its idempotency key is made of the form's key and content, so a second click sends nothing more, but an edited
    draft is a new message.
    """
    if not (words.strip() or form.files):
        step = "say what should change" if form["verdict"] else "write something"
        raise UsageError(f"the message is empty; {step}")
    content = repr((sorted(form.items()), form.to, [(name, file.seek(0, 2)) for name, file in form.files]))
    key = form["key"] and f"page {hashlib.sha256(content.encode(errors='replace')).hexdigest()}"
    draft = Draft(subject=form["subject"], key=key, priority="urgent" if form["urgent"] else "")
    for name, file in form.files:
        draft.attach_open(codec.well_formed(os.path.basename(name)), file)
    return draft.with_body(codec.well_formed(words.replace("\r\n", "\n")).encode())  # Browsers send CRLF.


class Actions:
    def __init__(self, tree: TreeView, board: Callable[[], Board]) -> None:
        self._board = board
        self._place, self._queue = tree.place, layers.queue_of(tree.root)

    def _send_new(self, place: Root, form: Form, draft: Draft) -> Delivery:
        """Mail to everyone goes to the session's roster, less those who work elsewhere and are not ticked."""
        draft.thread = form["thread"].strip()
        if form["request"]:
            draft = draft.as_question()
        recipients = form.recipients()
        if form["all"]:
            directory = self._board().directory
            here = directory.here(place.session)
            if len(here) == len(directory.roster(place.session)) and set(recipients) <= set(here):
                return steering.broadcast(place, draft)
            recipients = [*here, *recipients]
        return steering.send(place, recipients, draft)

    def send(self, form: Form) -> str:
        place, declines = self._place(form["session"]), bool(form["reply"] and form["decline"])
        verdict = form["verdict"] if form["reply"] else ""
        usual_words = ""  # For an empty body.
        if declines:
            usual_words = "I will not answer this."
        elif verdict == "approved":
            usual_words = "Approved."
        draft = _draft(form, form["body"] if form["body"].strip() else usual_words)
        if form["reply"]:
            sent = steering.reply(place, form["reply"], draft, declines=declines, verdict=verdict, shown=form["patch"])
        else:
            delivery = self._send_new(place, form, draft)
            place, sent = delivery.source, delivery.sent
        return url(
            "thread",
            session=place.session,
            id=sent.thread,
            at=sent.id,
            done="declined" if declines else verdict or "sent",
        )

    def read(self, form: Form) -> str:
        agent = form.agent()
        steering.mark_read(self._place(agent.session), agent.handle or HUMAN, form["id"])
        return "needs?done=read"

    def retry(self, form: Form) -> str:
        agent = form.agent()
        done = steering.retry(self._place(agent.session), agent.handle, form["name"])
        if done.was_delivered_before:
            return "needs?done=retried_before"
        return "needs?done=withdrawn" if done.is_withdrawn else "needs?done=retried"

    def dismiss(self, form: Form) -> str:
        agent = form.agent()
        place = self._place(agent.session)
        steering.dismiss(place, agent.handle, form["name"], partial(layers.before_removal, place))
        return "needs?done=dismissed"

    def cancel(self, form: Form) -> str:
        """To break a circle, it may have several ids."""
        asker = form.agent()
        for id in form["id"].split() or [""]:
            steering.cancel(self._place(asker.session), asker.handle, id)
        return "needs?done=cancelled"

    def decline(self, form: Form) -> str:
        recipient = form.agent()
        steering.decline(self._place(recipient.session), recipient.handle, form["id"])
        return "needs?done=declined"

    def forward(self, form: Form) -> str:
        agent = form.agent()
        steering.forward(self._place(agent.session), agent.handle, form["id"], form.recipients())
        return "needs?done=forwarded"

    def unblock(self, form: Form) -> str:
        try:
            pressed = unblocking.unblock(self._place(""), form.agent_in_full(), form["key"], form["digest"])
        except AmqError as error:
            if error.code in _NOT_PRESSED:
                raise AmqError(_NOT_PRESSED[error.code], error.code) from error
            raise
        done = "pressed" if pressed.has_closed else "still_shown"
        return url("peek", handle=form["handle"], session=form["session"], done=done)

    def unblocked(self, form: Form) -> str:
        agent = form.agent()
        steering.note_as_unblocked(self._place(agent.session), agent.handle)
        return "needs?done=unblocked"

    def resume(self, form: Form) -> str:
        agent = form.agent()
        brake.lift(self._place(agent.session), agent.handle)
        return "needs?done=resumed"

    def _of_a_layer(self, action: Callable[[Queue, Form], str], page: str) -> Callable[[Form], str]:
        return lambda form: url(page, done=action(self._queue, form))

    def by_path(self) -> dict[str, Callable[[Form], str]]:
        """A layer's action leads back to the layer's page of the same path, if there is one."""
        for_mail = (self.send, self.read, self.retry, self.dismiss, self.cancel, self.decline, self.forward)
        own = (*for_mail, self.unblock, self.unblocked, self.resume)
        by_path: dict[str, Callable[[Form], str]] = {action.__name__: action for action in own}
        layer_pages = {page.path for pages in layers.offered("pages") for page in pages}
        for actions in layers.offered("actions"):
            for path, action in actions.items():
                by_path.setdefault(path, self._of_a_layer(action, path if path in layer_pages else "needs"))
        return by_path
