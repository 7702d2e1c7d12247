"""The rules of a request, on facts that are given and with no files."""

import ast
import inspect
import re

import pytest

from amq.base import clock
from amq.base.message import Message, mail_type
from amq.hosts import brake
from amq.mail import notices
from amq.queue.presence import Activity
from amq.requests import model

ACTIONS = ("progress", "ask_back", "decline", "forward", "cancel", "wait", "retry", "judge")
NOW = 1_800_000_000


def ago(seconds):
    return clock.stamp((NOW - seconds) * clock.SECOND)


def reply(seconds_ago=10, **header):
    return Message({"id": f"reply-{seconds_ago}", "created": ago(seconds_ago), "refs": ["r"]} | header, b"", "x.md", 0)


class Request(model.Request):
    delivery = agent = None

    def __init__(self, *replies, mark=None, delivery="done", agent=None, dealt_with=(), **header):
        super().__init__(
            Message({"id": "r", "expects_reply": True} | header, b"", "r.md", 0), "r", mark or {}, replies, NOW
        )
        self.delivery, self.agent, self.dealt_with = delivery, agent or Activity(), dealt_with

    def is_dealt_with(self, question):
        return question in self.dealt_with


def marked(fate, seconds_ago=5):
    return {"fate": fate, "at": ago(seconds_ago)}


@pytest.mark.parametrize(
    ("facts", "fate", "allowed"),
    [
        (Request(), "open", "progress ask_back decline forward cancel wait judge"),
        (Request(reply()), "answered", "wait judge"),
        (Request(mark=marked("answered")), "answered", "wait judge"),
        (Request(reply(outcome="declined")), "declined", "forward judge"),
        (Request(mark=marked("cancelled")), "cancelled", "cancel"),
        (Request(mark=marked("forwarded")), "forwarded", "cancel wait"),
        (Request(expires=ago(1)), "expired", "cancel"),
        (Request(delivery="dead"), "failed", "forward cancel retry"),
    ],
)
def test_each_fate_allows_its_own_actions(facts, fate, allowed):
    assert (facts.fate, facts.is_open) == (fate, fate == "open")
    assert [action for action in ACTIONS if facts.allows(action)] == allowed.split()


def test_the_list_of_fates_agrees_with_their_type():
    declared = re.search(r" Fate = Literal(\[.*?\])", inspect.getsource(model), re.DOTALL)[1]
    assert list(model.FATES) == ast.literal_eval(declared)


def test_only_an_open_or_failed_request_can_be_worked_on_again():
    assert [text for text in (*model.FATES, "timeout") if not model.is_final(text)] == ["open", "failed", "timeout"]


@pytest.mark.parametrize(
    ("facts", "fate"),
    [
        (Request(reply(), mark=marked("cancelled")), "cancelled"),
        (Request(reply(outcome="declined"), mark=marked("forwarded")), "forwarded"),
        (Request(reply(outcome="declined"), mark=marked("answered")), "declined"),
        (Request(reply(20, outcome="declined"), reply(10)), "declined"),
        (Request(reply(), delivery="dead"), "answered"),
        (Request(expires=ago(1), delivery="dead"), "expired"),
        (Request(reply(outcome="progress"), reply(outcome="question"), reply(answers="another")), "open"),
        (Request(mark=marked("of a later version")), "open"),
        (Request(expires=ago(0)), "open"),
        (Request(expires="soon"), "open"),
        (Request(reply(10), expires=ago(10)), "answered"),
        (Request(reply(9), expires=ago(10)), "expired"),
        (Request(mark=marked("cancelled", 9), expires=ago(10)), "expired"),
    ],
)
def test_which_fact_decides_the_fate(facts, fate):
    assert facts.fate == fate


def test_a_reply_that_does_not_count_still_leaves_nothing_to_cancel():
    assert not Request(reply(9), expires=ago(10)).allows("cancel")
    assert Request(reply(), mark=marked("cancelled")).allows("cancel")  # A cancel is safe to repeat.


def test_the_latest_question_back_stands_until_it_is_dealt_with():
    first, second = reply(20, outcome="question"), reply(10, outcome="question")
    assert Request(first, second).question is second
    assert Request(first, second, dealt_with=[second]).question is None


@pytest.mark.parametrize(
    ("facts", "problem"),
    [
        (Request(), None),
        (Request(agent=Activity("gone")), "gone"),
        (Request(agent=Activity("limited")), "limited"),
        (Request(reply(), agent=Activity("gone")), None),
        (Request(agent=Activity("blocked", ago(29))), None),
        (Request(agent=Activity("blocked", ago(30))), "blocked"),
        (Request(agent=Activity("idle", pause=brake.PAUSE), delivery="queued"), "paused"),
        (Request(agent=Activity("idle", pause=brake.PAUSE)), None),
        (Request(reply(30, outcome="progress"), mark={"unheeded": ago(20)}), "unheeded"),
        (Request(reply(10, outcome="progress"), mark={"unheeded": ago(20)}), None),
        (Request(reply(180, outcome="progress"), agent=Activity("idle", ago(180))), "quiet"),
        (Request(reply(179, outcome="progress"), agent=Activity("idle", ago(500))), None),
        (Request(reply(500, outcome="progress"), agent=Activity("idle", ago(179))), None),
        (
            Request(reply(500, outcome="progress"), reply(400, outcome="question"), agent=Activity("idle", ago(300))),
            None,
        ),
        (Request(delivery="dead"), "failed"),
        (Request(expires=ago(10)), "expired"),
        (Request(reply(9), expires=ago(10)), None),
        (Request(mark=marked("cancelled", 9), expires=ago(10)), None),
    ],
)
def test_what_holds_a_request_up(facts, problem):
    assert facts.problem == problem


def test_a_notice_is_never_a_request():
    question = {"kind": "question"}
    assert mail_type(question) == "request" and mail_type({"kind": "status"}) == "plain"
    assert mail_type(question | notices.CancelNotice("r").header_keys()) == "notice"
    assert mail_type(question | notices.MarkNotice("r", {}).header_keys()) == "notice"


def test_a_reply_is_told_from_a_question_back_and_from_a_forward():
    reply = {"refs": ["r"]}
    assert mail_type(reply) == "reply"
    assert mail_type(reply | {"expects_reply": True}) == "request"
    assert mail_type(reply | {"forwards": "r"}) == "plain"
