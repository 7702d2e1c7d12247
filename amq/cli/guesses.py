"""What people and models type when they guess, and the call that they are after."""

from __future__ import annotations

_READ_MAIL = "`amq recv` reads new mail, and `amq recv --peek` leaves it unread"
_SHOW = "`amq read ID` shows a message, and `amq thread ID` its conversation"
_APPROVE, _REQUEST_CHANGES = "`amq reply ID --approve`", '`amq reply ID --request-changes "TEXT"`'
_PROGRESS, _DECLINE = '`amq reply ID --progress "TEXT"`', '`amq reply ID --decline "TEXT"`'
_ANSWER = 'use `amq reply ID "TEXT"`'
_DELEGATE = 'use `amq send HANDLE --request "TEXT"`'

# Words that are no command.
COMMANDS = {
    **dict.fromkeys(("inbox", "mail", "messages", "receive", "check", "unread", "ls"), _READ_MAIL),
    **dict.fromkeys(("show", "get", "cat", "view"), _SHOW),
    **dict.fromkeys(("answer", "respond", "done", "complete"), _ANSWER),
    **dict.fromkeys(("request", "delegate", "assign", "task"), _DELEGATE),
    **dict.fromkeys(("patch", "attachment"), "`amq diff ID` prints a patch, and `amq read ID --save DIR` saves files"),
    **dict.fromkeys(("reject", "request-changes"), f"use {_REQUEST_CHANGES}"),
    **dict.fromkeys(("whoami", "me", "todo"), "use `amq brief`"),
    **dict.fromkeys(("log", "history"), "`amq tail` shows the latest mail, and `amq thread ID` a conversation"),
    "review": (
        'ask for one with `amq ask HANDLE --diff --head HEAD "TEXT"`. To give one, read `amq diff ID`, '
        f"then {_APPROVE} or {_REQUEST_CHANGES}"
    ),
    "approve": f"use {_APPROVE}",
    "progress": f"use {_PROGRESS}",
    "decline": f"use {_DECLINE}",
    "wait": "`amq recv --wait` waits for mail, and `amq ask --resume ID` for the answer to your request",
    "agents": "use `amq who`",
    "merge": "use `amq land HANDLE`",
    "release": "use `amq claim release PATH`",
}
# Flags that a command lacks. Most are the arguments of the tool with the same name.
FLAGS = {
    ("reply", "--verdict"): f"use {_APPROVE} or {_REQUEST_CHANGES}",
    ("reply", "--reject"): f"use {_REQUEST_CHANGES}",
    ("reply", "--outcome"): f'use {_PROGRESS}, {_DECLINE} or `amq reply ID --ask "TEXT"`',
    ("reply", "--done"): f"a plain reply ends the request: {_ANSWER}",
    ("reply", "--to"): 'a reply goes to the message\'s sender: use `amq reply ID "TEXT"`',
    ("reply", "--request"): "a reply with --diff asks for a review, and one with --ask for an answer",
    ("send", "--wait"): 'to wait for the answer, use `amq ask HANDLE "TEXT"`',
    ("send", "--timeout"): 'to wait for the answer, use `amq ask HANDLE "TEXT" --timeout 90s`',
    ("send", "--progress"): f"use {_PROGRESS}",
    ("send", "--reply-to"): _ANSWER,
    ("ask", "--request"): f"`amq ask` always expects an answer, and waits for it; to go on meanwhile, {_DELEGATE}",
    ("ask", "--wait"): "`amq ask` always waits; --timeout says how long",
    ("recv", "--id"): _SHOW,
    ("recv", "--sender"): "use `amq recv --from HANDLE`",
    ("status", "--wait"): "to wait for the answer to your request, use `amq ask --resume ID`",
}
# For a command that was given more words than it takes.
EXTRA_WORDS = {
    **dict.fromkeys(("send", "reply", "ask"), "put the text in quotes"),
    "recv": "`amq read ID` shows one message, and `amq recv --wait --timeout 90s` waits for mail",
}
