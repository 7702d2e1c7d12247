"""The person answers a host's dialog, by pressing one of its choices on the agent's screen."""

from __future__ import annotations

from amq.base.errors import AmqError, UsageError
from amq.hosts import peeking
from amq.hosts.wake import remote
from amq.queue import addressing, last_heard, layout, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.address import Address
    from amq.base.codec import Json
    from amq.hosts.wake.dialog import Choice, Dialog
    from amq.queue.roots import Root


class OpenDialog:
    """A dialog that was on an agent's screen a moment ago. `name` is what the caller's root calls the agent."""

    def __init__(self, agent: Address, name: str, mailbox_dir: str, dialog: Dialog) -> None:
        self.agent = agent
        self.name = name
        self.mailbox_dir = mailbox_dir
        self.dialog = dialog

    def is_unexpected(self) -> bool:
        """Whether a command has last shown the person another dialog of this agent's."""
        shown = last_heard.read(self.mailbox_dir, "shown")
        return shown is not None and shown.text != self.dialog.digest

    def stale(self) -> AmqError:
        """The error for a key that was meant for another dialog."""
        step = f"see the present one with `amq unblock {self.name}`"
        return remote.DialogChanged(f"no key was pressed, because {self.name} shows another dialog; {step}")

    def choice(self, key: str) -> Choice:
        """Raises UsageError if it has no choice with this key."""
        choices = self.dialog.choices
        if chosen := next((choice for choice in choices if choice.key == key.strip()), None):
            return chosen
        keys = ", ".join(choice.key for choice in choices)
        step = f"name one of {keys}" if keys else f"answer at the terminal that `amq peek {self.name}` names"
        raise remote.NoSuchChoice(f'no key was pressed, because the dialog has no choice "{key}"; {step}')


class Pressed:
    """The choice that was pressed, and whether the dialog was then seen to close."""

    def __init__(self, choice: Choice, has_closed: bool) -> None:
        self.key = choice.key
        self.label = choice.label
        self.has_closed = has_closed

    def to_json(self) -> Json:
        return {"key": self.key, "label": self.label, "has_closed": self.has_closed}


def require_person(root: Root) -> None:
    root.ctx.identity.require_person("answer an agent's dialog", "amq unblock")


def _no_screen(name: str, mailbox_dir: str) -> AmqError:
    if presence.activity(mailbox_dir).state == "gone":
        return remote.NoScreen(f"no key was pressed, because {name} is not running; `amq status` says what to do")
    step = "answer at its terminal, and next time start it with `amq launch` or `amq start`, or in tmux"
    return remote.NoScreen(f"no key was pressed, because amq has no screen of {name}; {step}")


def find(root: Root, agent: str) -> OpenDialog:
    """The dialog on an agent's screen. Raises AmqError if there is none, or amq has no screen of it."""
    require_person(root)
    address, *namesakes = peeking.agents_called(root, agent)
    if namesakes:
        names = " or ".join(
            each.written_in("", root.peers) if each.session else f"{each}@/" for each in (address, *namesakes)
        )
        step = f"name one, as {names}"
        raise UsageError(f"no key was pressed, because {agent} is in several sessions; {step}", "ambiguous_recipient")
    place, name = addressing.root_of(root, address), address.written_in(root.session, root.peers)
    mailbox_dir = layout.mailbox(place.path, address.handle)
    if not (shown := remote.look(place, address.handle)):
        raise _no_screen(name, mailbox_dir)
    if not shown.dialog:
        step = f"see its screen with `amq peek {name}`"
        raise AmqError(f"no key was pressed, because {name} shows no dialog; {step}", "no_dialog")
    return OpenDialog(address, name, mailbox_dir, shown.dialog)


def unblock(root: Root, agent: str, key: str, digest: str) -> Pressed:
    """Press the choice with this key, if the agent's screen still has the dialog with this digest."""
    found = find(root, agent)
    if digest != found.dialog.digest:
        raise found.stale()
    choice = found.choice(key)
    last_heard.forget(found.mailbox_dir, "asks")  # Before the key, since the next dialog may follow at once.
    place = addressing.root_of(root, found.agent)
    return Pressed(choice, remote.press(place, found.agent.handle, choice.key, digest))


def note_as_shown(mailbox_dir: str, dialog: Dialog) -> None:
    """Remember that a command has shown the person this dialog. A key that comes with no digest is meant for it."""
    last_heard.keep(mailbox_dir, "shown", dialog.digest)
