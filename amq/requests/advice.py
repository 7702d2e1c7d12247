"""Keep advice to what its reader may do. An agent is not told to act as the person, or as another agent."""

from __future__ import annotations

from amq.base import message, text
from amq.base.text import HUMAN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.caller import Caller

_PERSONS_COMMANDS = ("audit init", "launch", "notify", "peek", "trust", "ui", "unblock", "wake resume")


def is_an_agent(caller: Caller) -> bool:
    """Whether it has a handle other than the person's, or is run by an agent or a job."""
    return caller.me_if_known() not in ("", HUMAN) or bool(caller.ctx.identity.sign_of_an_agent())


def _in_whose_name(command: str) -> str:
    """The handle after --me, or "". A handle has no character that would be quoted."""
    return command.partition(" --me ")[2].partition(" ")[0]


def is_the_persons(command: str) -> bool:
    """Whether only the person should run this line of shell."""
    return _in_whose_name(command) == HUMAN or any(f" amq {name} " in f" {command} " for name in _PERSONS_COMMANDS)


def _may_run(need: Json, me: str, session: str) -> bool:
    if need["kind"] == "blocked" or is_the_persons(need["command"]):
        return False
    if not (handle := _in_whose_name(need["command"])):
        return True
    # At the base root a handle stands for that agent in any session.
    return handle == me and session in ("", need.get("session", session))


def _text_for_an_onlooker(need: Json) -> str:
    """The text of a need, for a reader who is not the "you" that it speaks to."""
    where = f" in session {need['session']}" if need.get("session") else ""
    if need["kind"] == "blocked" and "handle" in need:
        return f"{need['handle']} is blocked{where}, and waits for the person"
    if need["kind"] == "mail" and "id" in need:
        return f"{HUMAN} has not answered {message.short(need['id'])}{where}"
    if need["kind"] == "mail" and "count" in need:
        return f"{HUMAN} has {text.count(need['count'], 'unread message')}{where}"
    # What follows a semicolon in a need of this kind explains its command.
    return str(need["text"].partition(";")[0] if need["kind"] == "dead_letter" else need["text"])


def for_an_agent(needs: list[Json], me: str, session: str) -> list[Json]:
    """The needs of `status`. One that the person or another agent must end has an empty `command`."""
    return [
        need if _may_run(need, me, session) else need | {"text": _text_for_an_onlooker(need), "command": ""}
        for need in needs
    ]
