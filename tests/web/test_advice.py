"""Across sessions, in a real browser: the page reaches each agent where it is, and its advice mends the trouble."""

import ast
import importlib
from itertools import chain
from pathlib import Path

import pytest
from browser import press
from playwright.sync_api import expect

from amq import layer, layers
from amq.hosts import brake
from amq.layers.effect.contract import digest_of
from amq.layers.team import records
from amq.queue import layout, presence
from amq.requests import model

pytestmark = pytest.mark.slow
AGENTS = ["lead", "coder", "tester", "reviewer", "absent"]
SESSIONS = {"lead": "dev", "coder": "dev", "tester": "qa", "reviewer": "qa", "worker": ""}


class Team:
    """lead and coder run in `dev`, tester and reviewer in `qa`, and worker at the base. `absent` has never run."""

    def __init__(self, app, page):
        self.app, self.page = app, page
        app.run(f"init --force --agents {','.join(AGENTS)},worker")
        for session in ("dev", "qa"):
            for handle in (*AGENTS, "worker"):
                layout.make_mailbox(str(app.root / session), handle)
        self.start_all()

    def start_all(self):
        for handle in SESSIONS:
            self.set_state(handle, "idle")

    def folder(self, handle):
        return str(self.app.box(handle, ".", SESSIONS[handle]))

    def set_state(self, handle, state):
        presence.update(self.folder(handle), {}, state)

    def __getitem__(self, handle):
        return self.app.mailbox(handle, SESSIONS[handle])

    def ask(self, me, to, body="Do the tests pass?"):
        return self[me].send(f"{to}@{SESSIONS[to] or '/'}", body, request=True).id

    def read(self, handle):
        """All its unread mail."""
        mail = list(iter(lambda: self[handle].recv(timeout=0), None))
        for one in mail:
            self[handle].ack(one.id)
        return mail

    def answer(self, handle, asker, id):
        """The agent answers the one request that it has been given, and the asker gets that."""
        [request] = [one for one in self.read(handle) if one.is_request]
        self[handle].reply(request.id, "Done")
        assert [reply.sender for reply in self[asker].resume(id, timeout=0)] == [handle]

    def needs(self):
        return [need["kind"] for need in self.app.json("status")["needs_you"]]

    def card(self, kind):
        """The only card, which stands for the only need."""
        assert self.needs() == [kind]
        self.page.visit("/needs")
        expect(self.page.locator(f"#needs > .card[data-kind={kind}]")).to_have_count(1)
        expect(self.page.locator("#needs > .card")).to_have_count(1)
        return self.page.locator("#needs > .card")

    def check_that_nothing_is_needed(self):
        expect(self.page.get_by_text("Nothing needs you")).to_be_visible()
        expect(self.page.locator("#needs > .card")).to_have_count(0)
        assert self.needs() == []

    def follow_advice(self, kind, label):
        card = self.card(kind)
        expect(card.locator("button.primary")).to_have_text(label)
        card.locator("button.primary").click()
        self.check_that_nothing_is_needed()

    def use(self, kind, label, choice=None):
        """As `follow_advice`, with another of the card's controls."""
        card = self.card(kind)
        if choice:
            card.get_by_label("Forward to" if label == "Forward to" else "work over to").select_option(label=choice)
        press(card, label)
        self.check_that_nothing_is_needed()

    def fail(self, me, to, *, request=True):
        """A message that ends as a dead letter."""
        id = self[me].send(f"{to}@{SESSIONS[to]}", "It always fails", request=request).id
        self[to].nack(self[to].recv(timeout=0).id, "no luck", dead=True)
        return id

    def let_a_lease_lapse(self, handle):
        self.app.run(f"recv --me {handle}@{SESSIONS[handle]} --lease 1ms")


def a_question_to_the_person(team):
    id = team["tester"].send("user", "Which port?", request=True).id
    team.card("mail").get_by_label("Reply to tester").fill("8080")
    press(team.page, "Send reply")
    team.check_that_nothing_is_needed()
    assert team["tester"].resume(id, timeout=0)[0].body == "8080\n"


def a_request_that_nobody_can_take(team):
    id = team.ask("lead", "tester")
    team.read("tester")
    for handle in SESSIONS:
        team.set_state(handle, "limited")
    team.follow_advice("request", "Cancel request")
    assert team["lead"].recipients(id)[0]["request"] == "cancelled"
    team.set_state("coder", "idle")  # The notices that lead and tester have got are no work for it to take over.
    assert team.needs() == []


def a_request_where_its_recipient_does_not_run(team):
    id = team["lead"].send("tester@dev", "Do the tests pass?", request=True).id
    team.follow_advice("stalled", "Forward to")
    team.answer("tester", "lead", id)
    id = team["lead"].send(["coder", "worker@dev"], "Both of you?", thread="both", request=True).id
    team.follow_advice("stalled", "Forward to")
    assert [len(team.read(handle)) for handle in ("coder", "worker")] == [1, 1]
    team["lead"].cancel(id)


def a_circle(team):
    team.ask("coder", "tester"), team.ask("coder", "tester", "And?")
    ids = [team.ask("tester", "coder", words) for words in ("One", "Two", "Three")]
    team.follow_advice("circle", "Cancel what coder waits for")
    for id in ids:
        team["tester"].cancel(id)


def a_blocked_agent(team):
    id = team.ask("lead", "tester")
    team.read("tester")
    team.set_state("tester", "blocked")
    card = team.card("blocked")
    expect(card.get_by_role("option", name="absent")).to_have_count(0)
    press(card, "Hand over to")
    expect(team.page.locator("#said")).to_contain_text("handed over")
    team.check_that_nothing_is_needed()
    team.answer("reviewer", "lead", id)
    team["lead"].send("tester@qa", "More for you")
    team.follow_advice("blocked", "I have answered it")
    assert [one.header.get("cancels") for one in team.read("tester")] == [id, None]
    team.set_state("tester", "blocked")  # At another dialog.
    team.follow_advice("blocked", "I have answered it")


def a_lapsed_lease(team):
    id = team.ask("lead", "tester")
    team.let_a_lease_lapse("tester")
    team.follow_advice("lease", "Forward to")
    team.answer("reviewer", "lead", id)
    id = team.ask("lead", "tester")
    team.let_a_lease_lapse("tester")
    team.use("lease", "Hand over to", "worker at the base (idle)")
    team.answer("worker", "lead", id)
    team.read("tester")
    id = team.app.mailbox("user", "qa").send("tester", "Do they pass?", request=True).id
    team.let_a_lease_lapse("tester")
    team.use("lease", "Decline for tester")
    team.read("tester")
    team["lead"].send("coder", "For your information")
    team.let_a_lease_lapse("coder")
    team.follow_advice("lease", "Mark as read")


def a_brake(team):
    brake.switch(team.folder("tester"), on=True)
    team.follow_advice("brake", "Lift the brake")


def dead_letters(team):
    id = team.fail("lead", "tester")
    team.follow_advice("dead_letter", "Retry")
    team.answer("tester", "lead", id)
    id = team.fail("lead", "tester")
    team.set_state("tester", "gone")
    team.follow_advice("dead_letter", "Forward to")
    team.answer("reviewer", "lead", id)
    team.set_state("tester", "idle")
    for label, fate in (("Cancel request", "cancelled"), ("Delete", "failed")):
        id = team.fail("lead", "tester")
        team.use("dead_letter", label)
        assert team["lead"].recipients(id)[0]["request"] == fate
    team.fail("lead", "tester", request=False)
    team.use("dead_letter", "Forward to", "coder (idle)")
    assert [one.body for one in team.read("coder")] == ["It always fails\n"]
    (Path(team.folder("tester")) / "inbox/new/junk.md").write_text("junk")
    team.app.run("drain --me tester@qa")
    team.follow_advice("dead_letter", "Delete")


def an_agent_that_cannot_go_on(team):
    id = team.ask("lead", "tester")
    team.let_a_lease_lapse("tester")
    team.set_state("tester", "gone")
    team.follow_advice("handover", "Hand over to")
    team.answer("reviewer", "lead", id)
    team.start_all(), team.read("tester")

    id = team.ask("lead", "tester")
    team.read("tester")
    team.set_state("tester", "limited")
    team.page.visit("/agents")
    expect(team.page.locator("[id='agent-tester@qa']")).to_contain_text("Owes lead@dev")
    offered = team.card("handover").get_by_label("Forward to").get_by_role("option")
    expect(offered).to_have_text(["reviewer@qa (idle)", "worker at the base (idle)", "coder (idle)"])
    team.use("handover", "Forward to", "worker at the base (idle)")
    team.answer("worker", "lead", id)

    team.app.run("claim take api.py --intent refunds --me worker")
    team.set_state("worker", "gone")
    team.page.visit("/record")
    expect(team.page.card("api.py")).to_contain_text("worker gone holds")
    team.follow_advice("handover", "Hand over to")
    assert [claim["holder"] for claim in team.app.json("claim list")["claims"]] == ["coder@dev"]


def a_file_change(team):
    app = team.app
    (app.path / "policy").write_bytes(b"old\n")
    app.run("effect init --approver user"), app.run("effect target add policy policy --me user")
    app.run(f"effect propose policy - --me coder@dev --pre {digest_of(b'old' + bytes([10]))}", input=b"new\n")
    team.follow_advice("effect", "Approve and apply")
    pre = digest_of(b"new\n")
    app.run(f"effect propose policy - --me coder@dev --pre {pre} --request-id second", input=b"newer\n")
    app.run("effect approve second --me user")
    card = team.card("effect")
    expect(card.locator("button")).to_have_text(["Apply"])
    card.locator("button").focus()  # Which keeps updates from taking the button away.
    (app.path / "policy").write_bytes(b"edited\n")
    press(card, "Apply")
    expect(team.page.locator("#said")).to_contain_text("policy was not changed: the file has changed since")
    team.check_that_nothing_is_needed()


def a_broken_audit_chain(team):
    app = team.app
    app.run("audit init")
    assert team.needs() == []
    [key] = app.root.rglob("genesis.pub.pem")
    team.page.visit("/record")
    expect(team.page.locator("aside .good")).to_have_text("verified")
    key.write_text("replaced")
    expect(team.page.locator("aside .bad")).to_be_visible()
    app.run(team.card("audit").locator("pre").inner_text().removeprefix("amq "))
    team.check_that_nothing_is_needed()


def an_approved_branch(team):
    app, worktree = team.app, ".amq/worktrees/dev/coder"
    app.sh(
        "git init -q -b main . && git config user.name person && git config user.email person@example.com && "
        f"git commit -q --allow-empty -m start && git worktree add -q -b amq/dev/coder {worktree}"
    )
    records.mark_in_use(layer.Queue(app.root))
    app.sh("echo new > a.txt && git add a.txt && git commit -qm work", cwd=worktree)
    app.run("send reviewer@qa Look --diff --head HEAD --me coder --root", app.root / "dev", cwd=worktree)
    team["reviewer"].reply(team.read("reviewer")[0].id, "Good", verdict="approved")
    expect(team.card("land").locator("button.primary")).to_have_text("Land on main")
    press(team.page, "Land on main")
    team.page.mouse.move(0, 0)  # Updates wait while the pointer is on a button.
    expect(team.page.locator("#needs .banner.good")).to_contain_text("Landed", timeout=60_000)
    team.check_that_nothing_is_needed()
    assert (app.path / "a.txt").read_text() == "new\n"


CASES = {
    "mail": a_question_to_the_person,
    "request": a_request_that_nobody_can_take,
    "stalled": a_request_where_its_recipient_does_not_run,
    "circle": a_circle,
    "blocked": a_blocked_agent,
    "lease": a_lapsed_lease,
    "pause": a_brake,
    "dead_letter": dead_letters,
    "handover": an_agent_that_cannot_go_on,
    "effect": a_file_change,
    "land": an_approved_branch,
    "audit": a_broken_audit_chain,
}
LAYERS_KINDS = {"team": ["handover", "land"], "effect": ["effect"], "audit": ["audit"]}


def test_each_kind_of_need_has_a_case():
    """`NeedKind` exists only for mypy, so it is read from the source."""
    tree = ast.parse(Path(model.__file__).read_text())
    [kinds] = [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "NeedKind"
    ]
    offers = {name: importlib.import_module(f"amq.layers.{name}").OFFERS for name in layers.BUNDLED}
    assert {name for name in offers if {"needs_you", "advice"} & set(offers[name])} == set(LAYERS_KINDS)
    assert set(CASES) == {*ast.literal_eval(kinds.slice), *chain(*LAYERS_KINDS.values())}


def test_following_the_advice_on_each_kind_of_card_removes_it_and_makes_no_new_one(app, page):
    app.sessions("dev", "qa")
    team = Team(app, page)
    for case in CASES.values():
        case(team)
        team.start_all()
        for handle in SESSIONS:
            team.read(handle)


def test_forms_reach_each_agent_where_it_is(app, infra, page):
    team = Team(app, page)

    def ticked():
        return page.locator("#recipients label:has(:checked)")

    def write(words):
        page.get_by_label("Message").fill(words)
        press(page, "Send as user")
        expect(page.locator("article.own", has_text=words).first).to_be_visible()

    def read(handle):
        return [(one.thread, one.body.strip()) for one in team.read(handle)]

    # A correction, in a conversation between two sessions.
    first = team["coder"].send("tester@qa", "Test port 80", subject="Port")
    team["tester"].reply(team.read("tester")[0].id, "Will do")
    team.read("coder")
    page.open("Threads")
    expect(page.locator("#threads li")).to_have_count(1)
    expect(page.locator("#threads li")).to_contain_text("2 messages")
    page.open("Port")
    expect(ticked()).to_have_count(2)
    write("No, 8080")
    assert read("coder") == read("tester") == [(first.thread, "No, 8080")]
    assert app.files("tester", session="dev") == app.files("coder", session="qa") == []
    team["tester"].reply(team["tester"].thread(first.thread)[-1].id, "Understood")
    expect(page.locator("article")).to_have_count(4)

    # Others join it: from the base, and a namesake in a linked project. What has been typed stays.
    page.get_by_label("Message").fill("Half a")
    team["worker"].send("coder@dev", "May I help?", thread=first.thread)
    infra.run("agent add coder")
    infra.run("presence set --me dave --state idle")
    infra.run("send --me coder --to coder@app:dev --body Hello --thread", first.thread)
    expect(ticked()).to_have_count(4)
    expect(page.get_by_label("Message")).to_have_value("Half a")
    team.read("coder")
    page.locator("#write").get_by_label("Attach").set_input_files(
        {"name": "plan.txt", "mimeType": "text/plain", "buffer": b"plan"}
    )
    write("Thanks, all")
    assert read("coder") == read("tester") == read("worker") == [(first.thread, "Thanks, all")]
    expect(page.locator("article.own")).to_have_count(2)
    # The third is for another project, whose agents have another person.
    expect(page.locator("article:not(.own)", has_text="user → coder@infra")).to_contain_text("Thanks, all")
    far = infra.mailbox("coder").recv(timeout=0)
    assert (far.thread, far.body, far.attachments[0]["size"]) == (first.thread, "Thanks, all\n", 4)
    page.open("Threads")
    expect(page.locator("#threads li")).to_have_count(1)

    # New mail, written from one session's tab.
    page.visit("/compose?session=dev")
    for name in ("tester works in qa", "worker works in the base root", "dave in project infra"):
        page.get_by_role("checkbox", name=name).check()
    write("Stop for today")
    assert [body for _, body in read("tester") + read("worker")] == ["Stop for today"] * 2
    assert infra.mailbox("dave").recv(timeout=0).body == "Stop for today\n"

    infra.mailbox("dave").send("tester@app:qa", "Is it tested?", request=True)
    page.visit("/agents")
    expect(page.locator("[id='agent-tester@qa']")).to_contain_text("Owes dave@infra")

    # A request that is stuck in a linked project goes to an agent that runs there.
    infra.run("presence set --me coder --state limited")
    id = team["lead"].send("coder@infra:/", "Is it deployed?", request=True).id
    page.visit("/needs")
    card = page.card("lead waits for")
    expect(card.get_by_label("Forward to")).to_have_value("dave@infra")
    press(card, "Forward to")
    expect(page.locator(".card", has_text="lead waits for")).to_have_count(0)
    infra.mailbox("dave").reply(infra.mailbox("dave").recv(timeout=0).id, "Yes")
    assert team["lead"].resume(id, timeout=0)[0].body == "Yes\n"
