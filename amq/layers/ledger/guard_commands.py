"""`claim guard`: set the guard up, and be it."""

from __future__ import annotations

import os
import sys

from amq.errors import AmqError, UsageError
from amq.layers.ledger.commands import open_store, show
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.codec import Json
    from amq.layers.ledger.store import Store
    from amq.ops.caller import Caller
    from amq.toolkit.call import Call


@command(ours=True)
def guard(call: Call, action: str) -> int:
    """Have `git commit` refuse staged files that someone else has claimed. An existing hook is kept.

    Flags:
        action: install or remove. The hook itself calls `run`.

    Example:
        amq claim guard install
    """
    if action == "run":
        return _check_commit(call)
    if action not in ("install", "remove"):
        raise UsageError("use `amq claim guard install` or `amq claim guard remove`")
    from amq.layers.ledger import guard

    done = _install_guard(call) if action == "install" else guard.remove()
    state = "is in" if action == "install" else "is not in"
    remark = "" if done["changed"] else " (no change)"
    show(call, done, [f"The guard {state} {done['hook']}{remark}"])
    return 0


def _install_guard(call: Call) -> Json:
    from amq.layers.ledger import guard

    program = os.path.join(os.path.dirname(sys.executable), "amq") if sys.argv[0].endswith(".py") else sys.argv[0]
    try:
        store = open_store(call)
    except AmqError:  # The queue may come later. Until then, each commit says that it was not checked.
        return guard.install(os.path.abspath(program), "")
    done = guard.install(os.path.abspath(program), store.queue.base)
    store.create()  # `doctor` asks only the layers that are in use.
    return done


def _stores_for(call: Call, files: Sequence[str], recorded: str) -> tuple[list[Store], list[str]]:
    """The caller's ledger and those of the projects that hold the files, with what kept any from being opened."""
    from amq.layer import Queue
    from amq.layers.ledger.store import Store
    from amq.ops import places

    stores: dict[str, Store] = {}
    problems = []

    def add(find: Callable[[Caller, str], Caller | None], place: str, *, must_open: bool = True) -> None:
        try:
            if (caller := find(call, place)) and (base := os.path.realpath((root := caller.root()).base)) not in stores:
                stores[base] = Store(Queue._of(root), caller.me_if_known())
        except AmqError as error:
            if must_open:
                problems.append(str(error))

    add(places.at_root, "")
    for folder in dict.fromkeys(map(os.path.dirname, files)):
        add(places.in_directory, folder)
    if recorded:
        add(places.at_root, recorded, must_open=not stores)  # A project that has moved is found by its files.
    return list(stores.values()), list(dict.fromkeys(problems))


def _check_commit(call: Call) -> int:
    """What cannot be checked is said, and does not stop the commit."""
    from amq.layers.ledger import claims, git, guard

    found: Json = {"free": True, "conflicts": [], "warnings": []}
    try:
        checkout = git.Checkout()
        files = checkout.own_changes()
        stores, problems = _stores_for(call, files, checkout.setting(guard.QUEUE, "--local"))
        if not (stores or problems) and guard.is_expected(checkout):
            problems.append(f"there is no queue in {checkout.top}; run `amq init`, or `amq claim guard remove`")
    except AmqError as error:
        files, stores, problems = [], [], [str(error)]
    for store in stores:
        try:
            one = claims.check(store, store.exactly(files, follow_links=False))
        except AmqError as error:
            problems.append(str(error))
        else:
            found = {key: found[key] + one[key] for key in ("conflicts", "warnings")}
    for problem in problems:
        output.warn(f"claims were not checked: {problem}")
    held = list(map(claims.describe, found["conflicts"]))
    advice = "amq refused this commit. Ask the holder or wait; if the claim is yours, commit with AM_ME=your-handle."
    if stores:
        show(call, {"free": not held} | found, [*held, advice] if held else [])
    return 1 if held else 0
