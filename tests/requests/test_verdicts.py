"""Verdicts on patches, and further rounds of a review."""

import asyncio
import hashlib
import os
import time
from pathlib import Path

import pytest
from support import letter

import amq
from amq import layer
from amq.base import cache, message


def send_patch(app, content="+one\n", *, to="bob", me="ann", session="", answering="", branch="fix", **options):
    """Mail as `--diff --head` makes it, with no Git to wait for."""
    (path := app.path / "changes.patch").write_text(content)
    facts = {"digest": hashlib.sha256(content.encode()).hexdigest(), "branch": branch, "head": "a" * 40}
    options = {"attach": path, "context": {"git": facts}, "kind": "review_request"} | options
    mailbox = app.mailbox(me, session)
    return (mailbox.reply(answering, "Again", **options) if answering else mailbox.send(to, "Look", **options)).id


def judge(app, id, verdict="approved", me="bob", session=""):
    return app.mailbox(me, session).reply(id, "Because", verdict=verdict).id


def standing(app, branch="fix", commits=()):
    reviews = layer.reviews_of(layer.Queue(app.root), {branch: commits})[branch]
    return [(str(review.by), review.verdict, Path(review.patch_path()).read_text()) for review in reviews]


def fate(app, id, me="ann"):
    return app.mailbox(me).recipients(id)[0]["request"]


def refusal(app, id, me="bob", **options):
    before = app.snapshot()
    with pytest.raises(amq.AmqError) as caught:
        app.mailbox(me).reply(id, "Fine", **{"verdict": "approved"} | options)
    assert app.snapshot() == before
    return caught.value


@pytest.fixture
def repo(app):
    app.sh("git init -q -b main; echo 1 > a; git add .; git -c user.name=t -c user.email=t@t commit -qm 1; echo 2 >> a")
    return app


@pytest.mark.slow
def test_two_rounds_of_a_review_by_command(repo):
    first = repo.json("send bob Look --me ann --diff --request")["id"]
    assert repo.json("status", first)["review"] is None
    objection = repo.json("reply --me bob --request-changes", first, "Add 3")["id"]
    assert "from bob (changes requested)" in repo.run("brief --me ann").out
    assert " ago bob requests changes" in repo.run("recv --me ann").out

    repo.sh("echo 3 >> a")
    sent = repo.json("reply --me ann --diff", objection, "Added")
    second = sent["id"]
    assert sent["files"] == ["a"] and (fate(repo, first), fate(repo, second)) == ("answered", "open")
    assert [(row["id"], row["to"]) for row in repo.mailbox("ann").requests()] == [(second, ["bob"])]
    assert f"{second[-8:]} from ann (a patch to review)" in repo.run("brief --me bob").out
    assert "; bob requested changes " in repo.run("brief --me ann").out.partition("Last finished:")[2]
    assert repo.json("reply --me bob --approve", second)["verdict"] == "approved"

    answers = repo.json("ask --me ann --resume last")
    assert ([reply["verdict"] for reply in answers["replies"]], answers["changed_since"]) == (["approved"], False)
    assert " ago bob approves" in repo.run("thread", second).out
    assert [row.get("verdict") for row in repo.json("thread", second)] == [None, "changes_requested", None, "approved"]
    assert repo.json("status", second)["review"] == {"verdict": "approved", "by": "bob", "head": None}
    assert repo.run("status", second).out.endswith("bob approved this patch. The approval still holds.\n")
    earlier = repo.run("status", first).out
    assert f"bob requested changes, and has since approved the patch of {second[-8:]}." in earlier
    repo.sh("echo 4 >> a")
    assert "The approval no longer holds" in repo.run("status", second).out


def test_a_patch_in_answer_to_a_task_closes_that_and_opens_a_review(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    task = repo.send("Add 2", request=True)
    done = repo.mailbox("bob").reply(task, "Done", diff=True)
    assert (done.files, fate(repo, task), fate(repo, done.id, "bob")) == (["a"], "answered", "open")

    async def approve():
        await amq.AsyncMailbox("ann").reply(done.id, "", verdict="approved")
        return await amq.AsyncMailbox("bob").review(done.id)

    assert asyncio.run(approve())["by"] == "ann"
    assert fate(repo, done.id, "bob") == "answered" and repo.mailbox("ann").review(task) is None


def test_an_approval_does_not_wait_for_a_body(app):
    read_end, write_end = os.pipe()
    app.run("reply --me bob --approve", send_patch(app), stdin=read_end)
    os.close(read_end)
    os.close(write_end)
    assert standing(app) == [("bob", "approved", "+one\n")]


def test_a_late_approval_of_round_one_says_nothing_of_round_two(app):
    first = send_patch(app)
    second = send_patch(app, "+two\n", answering=judge(app, first, "changes_requested"))
    assert f"sent another patch, in {second[-8:]}" in app.run("reply --me bob --approve", first).err
    assert (fate(app, second), app.mailbox("ann").review(second)) == ("open", None)
    assert standing(app) == [("bob", "approved", "+one\n")]
    assert " ago bob approves (for an earlier patch)" in app.run("recv --me ann").out

    judge(app, second)
    judge(app, first)
    assert ("bob", "approved", "+two\n") in standing(app)
    judge(app, second, "changes_requested")
    assert standing(app) == [("bob", "changes_requested", "+two\n")]
    assert "That no longer holds: bob has since requested changes" in app.run("status", first).out


@pytest.mark.parametrize("asks_back", [False, True])
def test_a_verdict_on_round_two_ends_the_wait_for_round_one(app, asks_back):
    first = send_patch(app)
    cited = app.mailbox("bob").reply(first, "Why?", outcome="question").id if asks_back else first
    second = send_patch(app, "+two\n", answering=cited)
    judge(app, second)
    assert app.mailbox("ann").requests() == []
    assert (app.mailbox("ann").review(first), app.mailbox("ann").review(second)["head"]) == (None, "a" * 40)


def test_a_later_verdict_replaces_an_earlier_one_whatever_the_clock_says(app, monkeypatch):
    judge(app, id := send_patch(app))
    assert standing(app) == [("bob", "approved", "+one\n")]
    with monkeypatch.context() as patch:
        now = time.time_ns
        patch.setattr(time, "time_ns", lambda: now() - 7200 * 10**9)
        objection = judge(app, id, "changes_requested")
    assert standing(app) == [("bob", "changes_requested", "+one\n")]
    assert app.mailbox("ann").review(id)["verdict"] == "changes_requested"
    app.mailbox("bob").cancel(objection)
    assert standing(app) == [("bob", "approved", "+one\n")]


def test_one_reviewers_approval_does_not_outweigh_anothers_objection(app):
    id = send_patch(app, to="bob,cy", thread="review")
    judge(app, id, "changes_requested")
    app.mailbox("cy").reply(id, "Fine", verdict="approved", all=True)
    assert app.mailbox("ann").review(id)["by"] == "bob"
    assert [review[:2] for review in standing(app)] == [("bob", "changes_requested"), ("cy", "approved")]


@pytest.mark.parametrize("passed_on_by", ["reviewer", "handover", "asker"])
def test_a_verdict_follows_a_forward_and_only_a_reviewer_can_give_its_say_away(app, passed_on_by):
    second = send_patch(app, "+two\n", answering=judge(app, send_patch(app), "changes_requested"))
    app.mailbox("bob").read(second)
    if passed_on_by == "handover":
        handover = layer.Handover(layer.Queue(app.root), "bob", "cy")
        handover.pass_on(handover.open_mail())
    else:
        app.mailbox("bob" if passed_on_by == "reviewer" else "ann").forward(second, "cy")
    assert "has been forwarded to cy" in str(refusal(app, second))
    [copy] = [mail for mail in app.mailbox("cy").peek() if mail.has_patch]
    judge(app, copy.id, me="cy")
    assert app.mailbox("ann").review(second)["by"] == app.mailbox("cy").review(copy.id)["by"] == "cy"
    objections = [("bob", "changes_requested", "+one\n")] if passed_on_by == "asker" else []
    assert standing(app) == [*objections, ("cy", "approved", "+two\n")]


def test_reviewers_in_other_sessions_and_projects_count(app, infra):
    app.mailbox("ann", "qa").set_state("idle")
    judge(app, send_patch(app, session="dev", to="bob@/"))
    judge(app, send_patch(app, session="dev", to="ann@qa"), me="ann", session="qa")
    judge(infra, id := send_patch(app, to="dave@infra"), "changes_requested", me="dave")
    assert [by for by, _, _ in standing(app)] == ["bob", "ann@qa", "dave@infra"]
    assert (app.mailbox("ann").review(id)["by"], infra.mailbox("dave").review(id)["by"]) == ("dave@infra", "dave")
    assert standing(infra) == standing(app, "other") == []
    assert len(standing(app, "other", {"a" * 40})) == 3


def test_what_cannot_be_judged_is_refused_and_nothing_is_sent(app):
    bob, id = app.mailbox("bob"), send_patch(app)
    assert "has no patch to judge; reply without" in str(refusal(app, app.send()))
    remark = app.mailbox("ann").reply(id, "Also this").id
    assert f"give your verdict in a reply to {id[-8:]}" in str(refusal(app, remark))
    for own in (id, send_patch(app, to="ann", allow_self=True)):
        assert refusal(app, own, me="ann").code == "own_patch"
    as_ann = {"AM_ME": "ann", "AMQ_SEAT": "1"}
    assert "your own patch" in app.run("reply --me bob --approve", id, env=as_ann, status=2).err
    assert "exclude each other" in app.run("reply --me bob --approve --request-changes", id, "x", status=2).err
    assert "the body is empty" in app.run("reply --me bob --request-changes", id, status=2).err
    for options in ({"outcome": "declined"}, {"diff": True}, {"verdict": "lgtm"}, {"verdict": True}):
        assert isinstance(refusal(app, id, **options), amq.UsageError)
    assert "asks for a review" in str(refusal(app, id, verdict="", diff=True, outcome="progress"))

    bob.read(id)
    bob.read(replacement := send_patch(app, "+two\n", replaces=id))
    assert f"has been replaced by {replacement[-8:]}" in str(refusal(app, id))
    app.mailbox("ann").cancel(replacement)
    assert refusal(app, replacement).code == "cancelled"


@pytest.mark.slow
def test_nobody_judges_the_branch_of_their_own_worktree(repo):
    repo.sh("git worktree add -q -b fix ../fix")
    repo.run("install claude --me bob --yes", cwd="../fix")
    id = send_patch(repo, to="bob,cy", thread="review")
    assert "your own patch" in repo.run("reply --me bob --approve", id, cwd="../fix", status=2).err
    repo.run("reply --me cy --approve", id, cwd="../fix")
    repo.run("reply --me bob --approve", send_patch(repo, branch="other"), cwd="../fix")


def test_a_verdict_is_only_on_the_bytes_that_were_sent(app):
    judge(app, id := send_patch(app))
    [stored] = (app.root / "meta/attachments").iterdir()
    stored.write_text("+ten\n")
    assert "has been altered since it was sent" in str(refusal(app, id))
    with pytest.raises(amq.AmqError, match="it has been altered"):
        standing(app)
    stored.unlink()
    with pytest.raises(amq.AmqError, match="it is missing"):
        standing(app)

    (hidden := app.path / "hidden").write_text("+two\n")
    facts = {"git": {"digest": hashlib.sha256(b"+two\n").hexdigest()}}
    assert refusal(app, app.send(attach=[app.path / "changes.patch", hidden], context=facts)).code == "no_patch"


def write_verdict(app, id, sender, boxes, digest=None, **more):
    """Returns its id."""
    reviewed = {"digest": digest or hashlib.sha256(b"+one\n").hexdigest(), "branch": "fix"}
    fields = {"from": sender, "to": ["ann"], "refs": [id], "verdict": "approved", "reviewed": reviewed}
    name = message.new_id("2026-01-01T10:00:00.000Z")
    for me, box in boxes:
        app.box(me, box).mkdir(parents=True, exist_ok=True)
        app.put(name, letter(name, **fields, **more), box, me)
    return name


def test_a_verdict_that_was_written_by_hand_counts_only_if_both_sides_have_it(app):
    id, inbox, outbox = send_patch(app), ("ann", "inbox/new"), ("bob", "outbox/sent")
    forged = write_verdict(app, id, "bob", [inbox])
    write_verdict(app, id, "bob", [outbox])
    write_verdict(app, id, "bob", [inbox, outbox], digest="0" * 64)
    write_verdict(app, id, "bob", [outbox], to_session="..")
    write_verdict(app, id, "ann", [inbox, ("ann", "outbox/sent")])
    assert (standing(app), app.mailbox("ann").review(id)) == ([], None)
    assert f"The verdict in {forged[-8:]} does not count" in app.run("status", id).out
    write_verdict(app, id, "bob", [inbox, outbox])
    assert standing(app) == [("bob", "approved", "+one\n")]


def test_only_the_person_approves_as_user(app):
    id = send_patch(app, to="user")
    assert refusal(app, id, me="user").exit_status == 6
    app.run("reply --me user --approve", id, env={"AMQ_SEAT": "1"}, status=6)
    write_verdict(app, id, "user", [("ann", "inbox/new"), ("user", "outbox/sent")])
    assert (standing(app), app.mailbox("ann").review(id)) == ([], None)
    app.run("reply --me user --approve", id)
    assert standing(app) == [("user", "approved", "+one\n")]


def test_reviews_are_found_again_without_reading_other_mail_or_old_verdicts(app, monkeypatch):
    monkeypatch.setattr(cache, "_TICK", 0)
    monkeypatch.setattr(cache, "_COARSE_TICK", 0)
    for _ in range(3):
        judge(app, send_patch(app))
        app.send(me="bob", to="cy")
    last = judge(app, request := send_patch(app, "+two\n"))
    standing(app)
    loaded, load = set(), message.load
    monkeypatch.setattr(message, "load", lambda path, name, **rest: loaded.add(name) or load(path, name, **rest))
    assert standing(app) == [("bob", "approved", "+two\n")]
    assert {f"{last}.md", f"{request}.md"} <= loaded and len(loaded) <= 4


def test_a_finished_task_does_not_quote_the_call_for_a_review_that_is_over(repo):
    task = repo.send("Add 2", request=True)
    patch = repo.json("reply --me bob --diff", task, "Please review")["id"]
    repo.run("recv --me ann")
    repo.run("reply --me ann --approve", patch)
    finished = repo.run("brief --me ann").out.partition("Last finished:")[2]
    assert "bob answered with a patch" in finished and "you approved" in finished
    assert finished.count("Please review") <= 1  # As the name of the review itself.
