import json
import os
import shutil
import sys
import time

import pytest
from support import bound_by_modes
from test_faults import FAULTS, Case, Rig
from test_faults import test_an_error_at_any_step_loses_nothing as errors
from test_hooks import event
from test_mcp import anyio_backend, call, connect, refusal  # noqa: F401

import amq
from amq import layer
from amq.layers.ledger import Ledger, claims, decisions, rules
from amq.layers.ledger.in_force import InForce
from amq.layers.ledger.store import Store
from amq.queue import text_cache

GIT = "git -c user.name=t -c user.email=t@example.invalid"


def store(app, me="ann", session="", **clock):
    return Store(layer.Queue(app.root / session), me, **clock)


def decide(app, statement, flags="", me="ann"):
    return app.json(f"decide --me {me} {flags}", statement)["decision"]["id"]


def listed(app, flags=""):
    return [decision["statement"] for decision in app.json(f"decisions {flags}")["decisions"]]


def ledger(app, name):
    return app.root / "extensions/ledger" / name


def forge(app, writer, id, supersedes, **fields):
    record = {"v": 1, "id": id, "writer": writer, "statement": id, "evidence": [], "supersedes": supersedes}
    with open(ledger(app, f"decisions/{writer}.jsonl"), "a") as file:
        print(json.dumps(record | {"decided_at": "2020-01-01T00:00:00.000Z"} | fields), file=file)


def test_decisions_outlive_their_session_and_are_found_by_overlap(app):
    app.sessions("a")
    decide(app, "one", "--root .agent-mail/a --about ./api//charges.py/")
    second = app.json(f"decide two --me ann --root .agent-mail/a --about {app.path}/api/charges.py --evidence a.py:4-5")
    assert (second["decision"]["writer"], len(second["related"])) == ("ann@a", 1)
    assert second["decision"]["evidence"] == [{"locator": "a.py", "at": "4-5"}]
    shutil.rmtree(app.root / "a")
    app.sessions("b")
    app.pin("b")
    decide(app, "general")
    before = app.snapshot()
    assert (
        listed(app, "--about api")
        == listed(app, "--about api/charges.py")
        == listed(app, "--by ann@a")
        == ["two", "one"]
    )
    assert listed(app, "--about ap") == listed(app, "--topic api") == []
    assert (listed(app, "--limit 1"), app.snapshot()) == (["general"], before)


def test_a_chain_leaves_only_its_end_in_force_and_no_byte_changed(app):
    x = decide(app, "X", "--about api")
    first = ledger(app, "decisions/ann.jsonl").read_bytes()
    y = decide(app, "Y", f"--supersedes {x[:8]}", "bob")
    assert listed(app, "--about api") == ["Y"]
    z = decide(app, "Z", f"--supersedes {y} --topic Billing", "cy")
    assert (listed(app), listed(app, "--about api"), listed(app, "--topic billing")) == (["Z"], [], ["Z"])
    assert listed(app, "--include-superseded") == listed(app, f"--id {y[:8]}") == ["Z", "Y", "X"]
    assert f"SUPERSEDED by {y[:8]}\n" in app.run("decisions --include-superseded").out
    again = app.run(f"decide W --me ann --supersedes {x} --json", status=1).json
    assert (again["error"]["code"], again["current"]) == ("already_superseded", [z])
    assert ledger(app, "decisions/ann.jsonl").read_bytes() == first


def test_rivals_are_contested_until_one_decision_supersedes_them_all(app):
    def contests():
        return {d["id"]: d["contested_with"] for d in app.json("decisions")["decisions"]}

    x = decide(app, "X")
    forge(app, "bob", "rival-one", [x], about={"scope": "path", "resource": "api"})
    forge(app, "cy", "rival-two", [x, "unknown"])
    assert contests() == {"rival-one": ["rival-two"], "rival-two": ["rival-one"]}
    assert "CONTESTED with rival-two" in app.run("decisions --about api").out
    assert app.run("decisions --id rival-on1 --json", status=3).json["error"]["code"] == "decision_not_found"
    half = decide(app, "half", "--supersedes rival-one")
    assert contests() == {half: ["rival-two"], "rival-two": [half]}
    both = decide(app, "both", f"--supersedes {half} --supersedes rival-two")
    assert contests() == {both: []}
    racers = [app.start(f"decide r --me w{n} --supersedes {both} --json") for n in range(6)]
    results = [app.finish(racer, None) for racer in racers]
    assert contests().keys() == {result.json["decision"]["id"] for result in results if result.status == 0} != set()


def test_a_line_cut_anywhere_is_never_a_record_and_swallows_nothing(app):
    ann = store(app)
    for statement in ("kept", "cut é"):
        decisions.decide(ann, statement)
    whole = (path := ledger(app, "decisions/ann.jsonl")).read_bytes()
    for end in range(whole.index(b"\n") + 2, len(whole)):
        path.write_bytes(whole[:end])
        assert [warning["code"] for warning in decisions.read(ann).warnings] == ["torn_tail"]
        decisions.decide(ann, "next")
        history = decisions.read(ann)
        assert ([r["statement"] for r in history.records.values()], history.warnings) == (["kept", "next"], [])
        assert path.read_bytes().startswith(whole[:end])


def test_damage_is_reported_and_hides_no_healthy_line(app):
    decide(app, "good")
    for id, targets, fields in [
        ("a", ["b"], {}),
        ("b", ["a"], {}),
        ("c", ["c"], {}),
        ("d", [], {"v": 2}),
        ("e", [], {"about": 1}),
    ]:
        forge(app, "bob", id, targets, **fields)
    os.mkfifo(ledger(app, "decisions/cy.jsonl"))
    saved = ledger(app, "decisions/ann.jsonl").read_bytes()
    ledger(app, "decisions/copy.jsonl").write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n\r\n") + b"\xff\n")
    found = app.json("decisions --skip-damaged")
    assert [(w["code"], w.get("line")) for w in found["warnings"]] == [
        ("malformed_record", 3), ("unsupported_version", 4), ("malformed_record", 5),
        ("malformed_record", 3), ("unreadable_file", None), ("supersession_cycle", None),
    ]  # fmt: skip
    assert (found["count"], app.run("decisions --skip-damaged").err.count("warning")) == (1, 6)
    assert app.run("decide x --me cy --json", status=1).json["error"]["code"] == "store_unavailable"
    ledger(app, "decisions").chmod(0)
    assert app.run("decisions --json", preexec_fn=bound_by_modes, status=1).json["error"]["code"] == "store_unavailable"
    ledger(app, "decisions").chmod(0o700)


AGENT = """
import sys, amq
from amq import layer
from amq.layers.ledger import claims, decisions, store
mine = store.Store(layer.Queue(), sys.argv[1])
for line in sys.stdin:
    try:
        print(eval(line)["status"], flush=True)
    except amq.AmqError as error:
        print(error.code, *(claim["holder"] for claim in error.details["conflicts"]), flush=True)
"""


def agents(app, handles):
    return [app.popen([sys.executable, "-c", AGENT, handle], stdin=-1, text=True, bufsize=1) for handle in handles]


def test_eight_processes_record_fifty_each(app):
    writers = agents(app, ["ann"] * 4 + ["a", "b", "c", "d"])
    for writer in writers:
        writer.stdin.write("decisions.decide(mine, 'x')\n" * 50)
    assert {writer.stdout.readline() for writer in writers for _ in range(50)} == {"recorded\n"}
    found = app.json("decisions")
    assert (found["count"], found["warnings"]) == (400, [])


@pytest.mark.slow
@pytest.mark.release
def test_of_sixteen_racing_claims_exactly_one_is_granted(app):
    racers = agents(app, [f"w{n}" for n in range(16)])
    for round in range(50):
        for n, racer in enumerate(racers):
            racer.stdin.write(
                f"claims.take(mine, mine.resource('{'api/x.py' if round % 2 and n % 2 else 'api'}'), 'i')\n"
            )
        answers = [racer.stdout.readline().strip() for racer in racers]
        winner = f"w{answers.index('granted')}"
        assert sorted(answers) == [f"claim_conflict {winner}"] * 15 + ["granted"]
        claims.release(store(app, winner), None)


def test_a_claim_ends_at_its_deadline_or_with_its_session(app):
    app.sessions("dev")
    api = rules.resource("api")
    claims.take(store(app, "ann", "dev", now=lambda: 10**12), api, "i", 60)
    assert [claims.check(store(app, "ann", now=lambda n=n: 10**12 + n), [api])["free"] for n in (59_999, 60_000)] == [
        False,
        True,
    ]
    app.json("claim take api --intent i --me ann --root .agent-mail/dev")
    problem = app.run("claim take api/x --intent i --me bob", status=1).err
    assert 'ann@dev holds api for 30m more: "i"' in problem
    assert "the answer arrives in session dev" in problem
    app.sh(problem.split("`")[1])
    assert len(app.files("ann", session="dev")) == 1
    shutil.rmtree(app.root / "dev")
    app.json("claim take api/x --intent i --me bob")
    app.sessions("dev")
    assert [claim["holder"] for claim in app.json("claim list")["claims"]] == ["bob"]


def test_the_lock_times_out_and_dies_with_its_holder(app, monkeypatch):
    script = "import sys; from amq import layer\nwith layer.locked(sys.argv[1]): print(flush=True); input()"
    holder = app.popen([sys.executable, "-c", script, ledger(app, "claims.lock")], stdin=-1)
    holder.stdout.readline()
    monkeypatch.setattr(claims, "_LOCK", ("claims.lock", 0.05))
    with pytest.raises(amq.TimedOutError) as error:
        claims.take(store(app), rules.resource("api"), "i")
    holder.kill()
    assert (error.value.code, app.json("claim take api --intent i --me ann")["status"]) == ("lock_timeout", "granted")


def test_force_refresh_release_and_check(app):
    app.json("claim take api --intent one --me ann --ttl 1h")
    assert app.json("claim take api/ --intent two --me ann --ttl 2h")["status"] == "refreshed"
    assert app.run("claim take api/a --intent i --me bob --json", status=1).json["conflicts"][0]["intent"] == "two"
    assert app.json("claim take api/a --intent i --me bob --force")["conflicts"][0]["holder"] == "ann"
    ledger(app, "claims/cy.json").write_text("{")
    found = app.json("claim list --skip-damaged")
    assert ([claim["holder"] for claim in found["claims"]], len(found["warnings"])) == (["bob", "ann"], 1)
    assert len(app.json("claim list --mine --me bob --about api")["claims"]) == 1
    assert app.run("claim release api --me bob --json", status=3).json["error"]["code"] == "claim_not_held"
    statuses = [
        app.run(f"claim check --skip-damaged {words}", status=None).status
        for words in ("x api/b", "api/b --me ann", "api --topic")
    ]
    assert statuses == [1, 0, 0]
    assert [
        app.json(f"claim release {words}")["released"] for words in ("api --me ann", "--all --me bob", "--all --me bob")
    ] == [1, 1, 0]
    assert os.listdir(ledger(app, "claims")) == ["cy.json"]


LIMITS = [
    ("invalid_statement", 500, lambda n: ["decide", f" {'é' * n} "]),
    ("invalid_rationale", 1000, lambda n: ["decide", "s", "--why", "😀" * n]),
    ("invalid_resource", 512, lambda n: ["decide", "s", "--about", "a" * n]),
    ("invalid_resource", 512, lambda n: ["claim", "take", "--topic", "a" * n, "--intent", "i"]),
    ("invalid_evidence", 10, lambda n: ["decide", "s", *["--evidence=http://a:80"] * n]),
    ("invalid_evidence", 512, lambda n: ["decide", "s", "--evidence", "a" * n]),
    ("invalid_evidence", 64, lambda n: ["decide", "s", "--evidence-json", json.dumps({"locator": "a", "at": "1" * n})]),
    (
        "invalid_evidence",
        280,
        lambda n: ["decide", "s", "--evidence-json", json.dumps({"locator": "a", "note": "n" * n})],
    ),
    ("invalid_supersedes", 10, lambda n: ["decide", "s", *(f"--supersedes=old-{i}" for i in range(n))]),
    ("invalid_intent", 280, lambda n: ["claim", "take", "a", "--intent", "i" * n]),
    ("invalid_ttl", 86_400_000, lambda n: ["claim", "take", "a", "--intent", "i", "--ttl", f"{n}ms"]),
]


@pytest.mark.parametrize(("code", "limit", "words"), LIMITS)
def test_each_limit_holds_at_its_boundary(app, code, limit, words):
    decide(app, "first")
    for n in range(11):
        forge(app, "bob", f"old-{n}", [])
    before = app.snapshot()
    assert app.run("", *words(limit + 1), "--me=ann", "--json", status=2).json["error"]["code"] == code
    assert app.snapshot() == before
    app.run("", *words(limit), "--me=ann")


@pytest.mark.parametrize("path", ["a/../b", "./", "", "/elsewhere/a", "a\tb", "\udcff"])
def test_odd_paths_are_refused(app, path):
    assert app.run("decide s --me ann --json --about", path, status=2).json["error"]["code"] == "invalid_resource"
    assert not (app.root / "extensions").exists()


def test_doctor_reports_the_layer_and_cleanup_leaves_it(app):
    decide(app, "s")
    app.json("claim take a --intent i --me ann")
    [manifest] = app.json("doctor")["extension_manifests"]
    assert (manifest["layer"], manifest["unowned"]) == ("ledger", [])
    assert app.json("cleanup --tmp-older-than 1ns --yes")["removed"] == 0


def test_stored_text_stays_text(app):
    decide(app, "a\n# [x](http://e) <b>\x1b[2J", "--about api/__init__.py --why because --evidence a.py:4")
    decide(app, "General")
    assert "\x1b" not in app.run("decisions").out + app.run("brief --me bob").out
    page = app.run("decisions --markdown").out.splitlines()
    assert [line for line in page if line.startswith("#")] == ["# Decisions", r"## api/\_\_init\_\_.py", "## General"]
    assert page[6:9] == [r"- **a \# \[x\](http://e) \<b\>\x1b\[2J**", "  - Why: because", "  - Evidence: a.py:4"]


@pytest.mark.parametrize(
    "existing", ["", "#!/bin/sh\necho theirs ${0##*/} >&2\nexit 0", f"#!{sys.executable}\nprint('theirs')\n"]
)
@pytest.mark.slow
def test_the_guard_stops_a_commit_in_any_worktree_and_keeps_the_hook(app, existing):
    app.sh(f"git init -q . && {GIT} commit -q --allow-empty -m x && git worktree add -q trees/w")
    hook = app.path / ".git/hooks/pre-commit"
    if existing:
        hook.write_text(existing)
        hook.chmod(0o755)
    assert [app.json("claim guard install")["changed"] for _ in range(2)] == [True, False]
    assert (
        app.json(f"claim take {app.path}/trees/w/api --intent refunds --me ann", cwd="trees/w")["claim"]["resource"]
        == "api"
    )
    for place in (".", "trees/w"):
        app.sh("mkdir api && echo x > 'api/a é' && git add api", cwd=place)
        for variables in ("", "AM_ME=bob"):
            assert "ann holds api" in app.sh(f"{variables} {GIT} commit -qm x", cwd=place, status=1).err
        assert ("theirs" in app.sh(f"AM_ME=ann {GIT} commit -qm x", cwd=place).err) == bool(existing)
    assert [app.json("claim guard remove")["changed"] for _ in range(2)] == [True, False]
    assert not (app.path / ".git/hooks.before-amq").exists()
    assert [path.read_text() for path in hook.parent.glob("pre-commit*") if path.suffix != ".sample"] == [
        existing
    ] * bool(existing)


@pytest.mark.parametrize(
    ("host", "name", "tool", "given"),
    [
        ("claude", "PreToolUse", "Edit", {"file_path": "api/charges.ts"}),
        ("codex", "PreToolUse", "apply_patch", {"command": "*** Begin Patch\n*** Update File: api/charges.ts\n"}),
        ("gemini", "BeforeTool", "replace", {"file_path": "api/charges.ts"}),
    ],
)
def test_an_agent_about_to_edit_hears_of_claims_and_decisions_once(app, host, name, tool, given):
    def fire(name=name, tool=tool):
        return app.run(f"hook {host} --me bob", input=event(app, name, tool_name=tool, tool_input=given)).out

    assert fire() == ""
    decide(app, "Currency stays usd", "--about api --why Billing")
    app.json("claim take api/charges.ts --intent refunds --me ann")
    assert fire(tool="Read") == ""
    said = fire()
    assert "ann holds api/charges.ts" in said and ('"decision"' in said) == (host == "gemini")
    assert "Currency stays usd" in (fire("AfterTool") if host == "gemini" else said)
    assert fire() == ""
    assert "Newest decisions" in fire("SessionStart") and fire() != ""


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_later_agent_learns_in_one_call_what_was_settled_and_how_to_reverse_it(app):
    app.sessions("old", "new")
    async with connect(app, "--me", "ann", "--session", "old") as ann:
        why = "Tenant billing is not built"
        first = await call(ann, "peer_decide", statement="Multi-currency is deferred", why=why, about="api/charges.ts")
    shutil.rmtree(app.root / "old")
    app.json("claim take api --intent refunds --me cy")
    async with connect(app, "--me", "bob", "--session", "new") as bob:
        found = await call(bob, "peer_decisions", about="api/charges.ts")
        assert ([(d["id"], d["rationale"]) for d in found["decisions"]], found["claims"][0]["holder"]) == (
            [(first["id"], why)],
            "cy",
        )
        assert "supersedes" in found["to_change"]
        assert "cy holds api" in await refusal(bob, "peer_claim", resource="api/charges.ts", intent="Currencies")
        assert (await call(bob, "peer_claim", resource="api", action="check"))["status"] == "claimed"
        await call(bob, "peer_claim", resource="api/charges.ts", intent="Currencies", force=True)
        await call(bob, "peer_decide", statement="Multi-currency is on", supersedes=[first["id"]])
        brief = (await call(bob, "brief"))["brief"]
        assert "Your claims (1): api/charges.ts" in brief and "is on" in brief and "deferred" not in brief
        assert (await call(bob, "peer_claim", action="release"))["status"] == "released 1"
        assert len((await call(bob, "peer_claim", action="list"))["claims"]) == 1


def edit_hook(app, **options):
    given = event(app, "PreToolUse", tool_name="Edit", tool_input={"file_path": "api/a"})
    return app.run("hook claude --me bob", input=given, **options).out


def test_unreadable_decisions_hide_no_claim(app):
    decide(app, "s")
    app.json("claim take api --intent i --me ann")
    ledger(app, "decisions").chmod(0)
    said = edit_hook(app, preexec_fn=bound_by_modes)
    ledger(app, "decisions").chmod(0o700)
    assert "ann holds api" in said and "cannot be read" in said


@pytest.mark.anyio
@pytest.mark.slow
async def test_damage_reaches_the_agent(app):
    decide(app, "s")
    app.json("claim take x --intent i --me ann")
    ledger(app, "decisions/cy.jsonl").write_text("{\n")
    ledger(app, "claims/cy.json").write_text("{")
    for said in (app.run("brief --me bob").out, edit_hook(app)):
        assert "decisions/cy.jsonl" in said and "claims/cy.json" in said
    assert edit_hook(app) == ""
    async with connect(app, "--me", "bob") as bob:
        assert "decisions/cy.jsonl" in await refusal(bob, "peer_decisions", about="api")
        assert "claims/cy.json" in (await call(bob, "peer_decisions", about="api", skip_damaged=True))["warnings"][1]
        for action in ("take", "check", "list"):
            given = {"resource": "a", "intent": "i", "action": action}
            assert "skip_damaged" in await refusal(bob, "peer_claim", **given)
            assert "claims/cy.json" in (await call(bob, "peer_claim", **given, skip_damaged=True))["warnings"][0]


@pytest.mark.anyio
@pytest.mark.slow
async def test_many_and_large_decisions_can_all_be_reached(app):
    for n in range(60):
        proofs = ["😀" * 512] * 10 * (n % 20 == 19)
        decisions.decide(store(app), str(n), about=rules.resource("api"), evidence=proofs)
    said = edit_hook(app)
    assert said.count("amq decide STATEMENT --supersedes") == 5 and "`amq decisions --about api/a`" in said
    async with connect(app, "--me", "bob") as bob:
        pages = [await call(bob, "peer_decisions")]
        while pages[-1]["more"]:
            pages.append(await call(bob, "peer_decisions", offset=pages[-1]["next_offset"]))
    assert [d["statement"] for page in pages for d in page["decisions"]] == listed(app)


def test_an_empty_id_is_refused_and_half_a_surrogate_pair_is_escaped(app):
    assert app.run("decide s --me ann --json --supersedes", "", status=2).json["error"]["code"] == "invalid_supersedes"
    decide(app, "s")
    forge(app, "bob", "half", [], statement="s\ud83d")
    for line in ("decisions", "decisions --markdown", "brief --me bob"):
        assert r"s\ud83d" in app.run(line).out


def test_a_hook_that_may_be_tracked_names_no_path_and_comes_with_a_warning(app):
    app.sh("git init -q . && git config core.hooksPath hooks && mkdir hooks && touch a && git add a")
    assert "this worktree only" in app.run("claim guard install").err
    assert "/amq" not in (app.path / "hooks/pre-commit").read_text()
    app.json("claim take a --intent i --me ann")
    assert "ann holds a" in app.sh(f"{GIT} commit -qm x", status=1).err


class Decide(Case):
    line = "decide new --me ann"

    def check(self, said, shown):
        decisions.decide(ann := store(self.app), "later")
        history = decisions.read(ann)
        found = [record["statement"] for record in history.records.values() if record["statement"] != "old"]
        assert found in [["new", "later"]] + [["later"]] * ("Recorded" not in said) and history.warnings == []
        assert (len(history.records) > len(found)) == isinstance(self, DecideAgain)


class DecideAgain(Decide):
    def prepare(self):
        decisions.decide(store(self.app), "old")


class Claim(Case):
    line = "claim take new --intent i --me ann"

    def prepare(self):
        claims.take(store(self.app), rules.resource("old"), "i")

    def check(self, said, shown):
        found, warnings = claims.live(store(self.app))
        assert sorted(claim["resource"] for claim in found) in [["new", "old"]] + [["old"]] * ("Granted" not in said)
        assert warnings == []


@pytest.mark.parametrize("case", [Decide, DecideAgain, Claim])
@pytest.mark.parametrize(("error", "stays_broken"), FAULTS)
@pytest.mark.slow
def test_under_faults(app, monkeypatch, record_property, case, error, stays_broken):
    rig = Rig(case, app, monkeypatch)
    errors(rig, error, stays_broken, record_property)
    assert rig.survive_power_cuts() >= 2


def test_what_hooks_remember_of_the_decisions_follows_their_files(app, monkeypatch):
    monkeypatch.setattr(text_cache, "_WORTH_KEEPING", -1)
    ledger, store = Ledger("ann", app.root), Store(layer.Queue(app.root))
    made = [ledger.decide(f"Number {n}", about=("src", "src/a.py", "src/ab.py", None)[n % 4]) for n in range(60)]
    file, wanted = app.root / "extensions/ledger/decisions/ann.jsonl", {"scope": "path", "resource": "src/a.py"}

    def check():
        time.sleep(0.06)
        history = decisions.read(store)
        InForce(store)
        with monkeypatch.context() as patch:
            patch.setattr(decisions, "read", None)
            kept = InForce(store)
        assert (kept.newest(99), kept.about(wanted, 99)) == (history.select(), history.select([wanted]))
        return len(kept.about(wanted, 99)), len(kept.warnings)

    assert check() == (30, 0)
    Ledger("bob", app.root).decide("Not so", supersedes=[made[0]["id"], made[1]["id"]])
    assert check() == (29, 0)
    file.write_bytes(file.read_bytes().replace(b'{"v"', b'["v"', 5))
    assert check() == (28, 5)
    file.unlink()
    assert check() == (1, 0)
