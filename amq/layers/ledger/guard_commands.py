"""`claim guard`: set the guard up, and be it."""

from __future__ import annotations

import os

import amq
from amq import layer
from amq.layers.ledger.commands import open_store, renew_guard, show, this_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.layers.ledger.records import GuardChange, LiveClaim, Problem
    from amq.layers.ledger.store import Store


@layer.command()
def guard(call: layer.Call, action: str) -> int:
    """Have `git commit` refuse staged files that someone else has claimed. An existing hook is kept.

    It also refuses if it cannot check. `git commit --no-verify` skips it.

    Flags:
        action: install or remove. The hook itself calls `run`.

    Example:
        amq claim guard install
    """
    if action == "run":
        return _check_commit(call)
    if action not in ("install", "remove"):
        raise amq.UsageError("use `amq claim guard install` or `amq claim guard remove`")
    from amq.layers.ledger import guard

    done = _install_guard(call) if action == "install" else guard.remove()
    state = "is in" if action == "install" else "is not in"
    remark = "" if done["changed"] else " (no change)"
    show(call, done, [f"The guard {state} {done['hook']}{remark}"])
    return 0


def _install_guard(call: layer.Call) -> GuardChange:
    from amq.layers.ledger import guard

    try:
        store = open_store(call)
    except amq.AmqError:  # The queue may come later. Until then, nothing can be claimed.
        return guard.install(this_program(), "")
    done = guard.install(this_program(), store.queue.base)
    store.create()  # `doctor` asks only the layers that are in use.
    return done


def _store_of(caller: layer.Call) -> Store:
    from amq.layers.ledger.store import Store

    queue = caller.queue()
    try:
        return Store(queue, caller.me_if_known())
    except amq.UsageError as error:
        layer.warn(f"every claim counts as someone else's, since {error}")
        return Store(queue)


def _stores_for(call: layer.Call, files: Sequence[str], recorded: str) -> list[Store]:
    """The caller's ledger and those of the projects that hold the files."""

    callers = [call if call.has_root() else None]
    callers += [call.in_project_of(folder) for folder in dict.fromkeys(map(os.path.dirname, files))]
    if recorded:
        callers.append(call.at_root(recorded))
    stores: dict[str, Store] = {}
    for caller in filter(None, callers):
        base = os.path.realpath(caller.place().base)
        # A clone has the project's settings but no queue, and so no claims.
        if base not in stores and os.path.lexists(base):
            stores[base] = _store_of(caller)
    # A project that has moved is found by its files.
    is_found = any(store.exactly(files, follow_links=False) for store in stores.values())
    if recorded and files and not (is_found or os.path.lexists(recorded)):
        step = "put it back, or run `amq claim guard install` where it is now, or `amq claim guard remove`"
        raise amq.AmqError(f"the queue at {recorded} is gone; {step}")
    return list(stores.values())


def _check_commit(call: layer.Call) -> int:
    from amq.layers.ledger import claims, git, guard

    held: list[LiveClaim] = []
    warnings: list[Problem] = []
    try:
        checkout = git.Checkout(in_hook=True)
        files = checkout.own_changes()
        stores = _stores_for(call, files, checkout.setting(guard.QUEUE, "--local"))
        for store in stores:
            verdict = claims.check(store, store.exactly(files, follow_links=False), way_on="")
            held += verdict["conflicts"]
            warnings += verdict["warnings"]
    except amq.AmqError as error:
        cause = str(error).removesuffix(".")
        problem = (
            f"this commit is refused, since claims cannot be checked: {cause}. To commit unchecked, add --no-verify"
        )
        raise amq.AmqError(problem, error.code) from None
    lines = list(map(claims.describe, held))
    if held:
        lines.append(
            "amq refused this commit. Ask the holder or wait; if the claim is yours, commit with AM_ME=your-handle."
        )
    if stores:
        show(call, {"free": not held, "conflicts": held, "warnings": warnings}, lines)
    renew_guard(checkout.top)
    return 1 if held else 0
