"""`status`: what has become of a message, or what everyone is doing."""

from __future__ import annotations

import time

from amq.base import clock, message, text
from amq.base.errors import UsageError
from amq.requests import operations as requests
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.address import Address
    from amq.base.codec import Json
    from amq.queue.roots import Root
    from amq.requests.records import AgentSummary, Overview, Remark
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name


def _name(agent: Address, root: Root) -> str:
    """As it is typed at the base root, where a linked project may have the name of a session."""
    return agent.written_in("", root.peers)


def _agents(overview: Overview, root: Root) -> str:
    from amq.toolkit import tables

    def mail(agent: AgentSummary) -> str:
        counts = {"unread": agent.unread, "leased": agent.leased, "lapsed": agent.lapsed}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    def detail(agent: AgentSummary) -> str:
        """Of an agent whose host reports nothing, all that is known is when it last ran a command."""
        if agent.state != "unknown" or agent.address.handle == text.HUMAN:
            return agent.detail or agent.note
        seen = f"seen {clock.ago(agent.seen)}" if agent.seen else "never seen"
        return f"{seen}; {agent.note}" if agent.note else seen

    shown, silent = requests.agents_worth_showing(overview.agents)
    rows = [
        (
            (_name(agent.address, root), "cyan"),
            tables.agent_state("human" if agent.address.handle == text.HUMAN else agent.state),
            clock.ago(agent.since),
            mail(agent),
            detail(agent),
        )
        for agent in shown
    ]
    table = tables.render(("Agent", "State", "Since", "Mail", "Detail"), rows, "Nobody is here.")
    if silent:
        table += f"In sessions, {silent:,} more have been silent for over a week; `amq status --json` has all.\n"
    return table


def _requests(overview: Overview, root: Root) -> str:
    from amq.toolkit import tables

    short = message.short_ids(request.message.id for request in overview.requests)
    rows = [
        (
            (short[request.message.id], "dim"),
            (_name(request.asker, root), "cyan"),
            text.first_few([_name(recipient, root) for recipient in request.recipients], 3),
            clock.ago(request.message.created),
            (" — ".join(filter(None, (request.about[:60], request.problem))), "yellow" if request.problem else ""),
        )
        for request in overview.requests
    ]
    heading = "Open requests:\n" if rows else "No request is open.\n"
    return heading + tables.render(("ID", "From", "To", "Asked", "About"), rows)


def needs_text(overview: Overview, tree: Json) -> str:
    """A need without a command is one that the caller, an agent, cannot end."""
    from amq.toolkit import tables

    own = [need for need in tree["needs_you"] if need["command"]]
    if own:
        lines = ["Needs you:"]
    elif overview.has_gaps:
        lines = ["Some mail could not be read, so something may need you. The warnings of `amq status` say which."]
    else:
        lines = ["Nothing needs you."]
    for need in own:
        words = need["text"]
        if need["kind"] == "mail" and "id" in need:
            words += "; put it in place of TEXT"
        lines += [f"- {tables.paint(text.one_line(words), 33)}", f"    {text.one_line(need['command'])}"]
    if others := [f"- {text.one_line(need['text'])}" for need in tree["needs_you"] if not need["command"]]:
        lines += ["For the person or another agent to settle:", *others]
    return "".join(f"{line}\n" for line in lines)


def read_tree(call: Call, root: Root) -> tuple[Overview, Json]:
    """The overview, and its JSON, to which the layers have added their needs. Its advice is for whoever has called."""
    from amq import layers

    overview = requests.overview(root, layers.covering(root))
    tree = layers.with_needs(root, overview.to_json())
    if tree["needs_you"]:
        from amq.requests import advice

        if advice.is_an_agent(call):
            tree["needs_you"] = advice.for_an_agent(tree["needs_you"], call.me_if_known(), root.session)
    return overview, tree


def _watch(call: Call, root: Root) -> None:
    from amq.alerts import standby
    from amq.toolkit import screen

    shown = None
    with standby.beside(root.base), screen.Screen(is_wanted=not call.json) as live:
        while True:
            began = time.monotonic()
            overview, tree = read_tree(call, root)
            pause = max(1.0, 4 * (time.monotonic() - began))  # Even a large tree takes at most a fifth of a core.
            if live.is_on:  # The needs come first here, since a small window cuts off the end.
                live.show("\n".join((needs_text(overview, tree), _agents(overview, root), _requests(overview, root))))
            elif tree != shown and call.json:
                output.write_json({"schema_version": 1} | tree, indent=False)
            elif tree != shown:
                output.write(
                    "\n".join((_agents(overview, root), _requests(overview, root), needs_text(overview, tree), ""))
                )
            shown = tree
            time.sleep(pause)


def _fates_and_exchange(sent: requests.Status, remarks: list[Remark]) -> str:
    """A line for each recipient and, once there is a reply, a table of the exchange."""
    from amq.toolkit import tables

    fates = "".join(f"{line}\n" for line in tables.aligned(sent.fates_in_words()))
    if len(remarks) < 2:
        return fates
    short = message.short_ids(remark.mail.id for remark in remarks)
    rows = [
        (
            (short[remark.mail.id], "dim"),
            (remark.mail.origin, "cyan"),
            clock.ago(remark.mail.created),
            remark.in_words(),
        )
        for remark in remarks
    ]
    return f"{fates}\n" + tables.render(("ID", "From", "Sent", "Says"), rows)


def _of_a_message(call: Call, id: str, session: str | None) -> None:
    sent = requests.status(call, id, session)
    recipients, remarks = [recipient.to_json() for recipient in sent.recipients()], sent.exchange()
    result: Json = {"schema_version": 1, "id": sent.id, "recipients": recipients}
    result["exchange"] = [remark.to_json() for remark in remarks]
    lines = []
    if check := sent.check_patch():
        result |= {"changed_since": check.changed, "left_out": sent.left_out}
        if check.changed is None:
            result["warnings"] = [check.warning]
            lines.append(f"{check.warning}.")
        else:
            lines.append(f"The {check.work} {'has changed since' if check.changed else 'still matches'} the patch.")
        if sent.left_out:
            lines.append(f"Left out of the patch: {', '.join(sent.left_out)}")
    if review := sent.review():
        result["review"] = review.to_json()
        lines += review.lines(check)
    if not call.json:
        output.write(_fates_and_exchange(sent, remarks))
    call.emit(result, *lines)


@command(ours=True)
def status(call: Call, id: str | None = None, *, watch: bool = False, session: Name | None = None) -> None:
    """Show what everyone is doing and what needs you or, with an id, what has become of that message.

    The id may be anyone's, from any session. For each recipient, mail is queued, held, done, dead or missing. A request
    is also open, answered, declined, cancelled, expired, forwarded or failed. Its replies follow. After --diff, it says
    whether the work has changed since, what the verdict is, and whether an approval still holds.

    Flags:
        watch: Keep the table up to date, until Ctrl-C. Through a pipe, print it again after each change.

    Example:
        amq status --watch
        amq status 0a1b2c3d
    """
    if id is not None:
        if watch:
            raise UsageError("--watch shows the whole tree; leave out the id, or wait with `amq ask --resume ID`")
        return _of_a_message(call, id, session)
    if watch:
        return _watch(call, call.root(session))
    root = call.root(session)
    overview, tree = read_tree(call, root)
    if call.json:
        return call.emit({"schema_version": 1} | tree)
    output.write("\n".join((_agents(overview, root), _requests(overview, root), needs_text(overview, tree))))
