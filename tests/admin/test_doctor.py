import json
import os
import shutil
import subprocess
import sys

import pytest
from support import bound_by_modes


def check(report, name):
    return next(check for check in report["checks"] if check["name"] == name)


def problems(app):
    """All but those that `amq install` fixes, which have their own tests."""
    checks = app.json("doctor")["checks"]
    return [c for c in checks if c["status"] != "ok" and not c["fix"].startswith("amq install")]


def manifest(app, layer, **fields):
    path = app.root / "extensions" / layer / "manifest.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"schema_version": 1, "layer": layer} | fields))
    return path


FAULTS = {
    "open to others": lambda app: app.sh("chmod -R go+rX .agent-mail"),
    "broken config": lambda app: (app.root / "meta/config.json").write_text("{"),
    "no config": lambda app: (app.root / "meta/config.json").unlink(),
    "no root": lambda app: shutil.rmtree(app.root),
    "name clash": lambda app: (app.put("m"), app.put("m", box="inbox/cur", body="other")),
    "fifo": lambda app: os.mkfifo(app.box("bob") / "p.md"),
    "bad layer name": lambda app: (app.root / "extensions/Bad Name").mkdir(parents=True),
    "missing directory": lambda app: app.box("bob", "receipts").rmdir(),
    "file for a directory": lambda app: app.box("bob", "inbox/held").write_text("x"),
    "stray file": lambda app: app.box("bob", "extensions").write_text("x"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_each_finding_comes_with_a_command_that_fixes_it(app, fault):
    FAULTS[fault](app)
    findings = problems(app)
    assert findings
    for finding in findings:
        assert finding["fix"] in app.run("doctor", status=1 if app.json("doctor")["summary"]["error"] else 0).out
    app.run("doctor --ops")
    for finding in findings:
        app.sh(finding["fix"], status=None)
    assert problems(app) == []


def test_files_that_a_manifest_does_not_own_are_listed_without_a_warning(app):
    manifest(app, "x.y", owns=["agents/*/extensions/x.y/*.md", "extensions/x.y/**/*.log", "extensions/x.y/data"])
    manifest(app, "silent")
    owned = ["agents/bob/extensions/x.y/role.md", "extensions/x.y/a/b/c.log", "extensions/x.y/data/z"]
    owned.append("agents/bob/extensions/x.y/.role.md.tmp-1-2-ab")  # It is being replaced.
    unowned = ["agents/bob/extensions/x.y/deep/role.md", "extensions/x.y/stray"]
    for name in owned + unowned:
        (app.root / name).parent.mkdir(parents=True, exist_ok=True)
        (app.root / name).write_text("x")
    report = app.json("doctor")
    assert [m.get("unowned") for m in report["extension_manifests"]] == [None, unowned]
    assert check(report, "Extensions")["status"] == "ok"


@pytest.mark.parametrize(
    "fields", [{"schema_version": 2}, {"schema_version": True}, {"owns": "x"}, {"version": 1}, {"x": "y" * 70_000}]
)
def test_a_malformed_manifest_is_a_warning(app, fields):
    manifest(app, "a", **fields)
    report = app.json("doctor")
    assert [(d["path"], d["status"]) for d in report["extension_diagnostics"]] == [
        ("extensions/a/manifest.json", "warn")
    ]
    assert "extension_manifests" not in report


def test_a_pin_is_checked_against_the_root_and_its_base(app, infra):
    app.pin("dev")
    statuses = [
        check(app.json(f"doctor --root .agent-mail/{name}"), "Session identity pin")["status"]
        for name in ("dev", "", "qa")
    ]
    assert statuses == ["ok", "ok", "warn"]


@pytest.mark.parametrize(
    ("path", "mode"),
    [(".", 0), ("extensions", 0o400), ("agents/bob/inbox/cur", 0o500), ("agents/bob/inbox/held/0", 0), ("agents", 0)],
)
def test_a_directory_that_is_closed_to_us_is_found(app, path, mode):
    (app.root / "extensions/x").mkdir(parents=True)
    (app.root / path).mkdir(mode=0o700, parents=True, exist_ok=True)
    (app.root / path).chmod(mode)
    report = app.json("doctor --ops", preexec_fn=bound_by_modes)
    app.sh(next(check["fix"] for check in report["checks"] if check["status"] == "error"), preexec_fn=bound_by_modes)
    assert app.json("doctor --ops", preexec_fn=bound_by_modes)["summary"]["error"] == 0


def test_one_fix_mends_a_queue_that_is_read_only_throughout(app):
    app.sh("chmod -R a-w .agent-mail")
    fix = check(app.json("doctor", preexec_fn=bound_by_modes), "Root directory")["fix"]
    app.sh(f"{fix} && amq agent add dan && amq send dan hello --me ann", preexec_fn=bound_by_modes)
    assert app.mailbox("dan").recv().body == "hello\n"


def test_the_last_line_counts_every_finding_that_is_shown(app):
    app.mailbox("ann").send("bob", "hello")
    lines = app.run("doctor --ops").out.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("warn")] == ["unread_backlog_no_notifier"]
    assert lines[-1].endswith(" ok, 1 warning, 0 errors")


def test_the_advice_on_a_sender_who_is_not_on_the_roster_works(app):
    fix = app.run("send bob hello --me zed").err.split("`")[1]
    app.sh(fix)
    assert app.run("send bob hello --me zed").err == ""


def test_the_repair_obeys_the_pin_except_at_the_pinned_base(app, infra):
    for session in ("", "qa"):
        app.box("bob", "receipts", session).rmdir()
    app.pin("dev")
    report = app.json("doctor --fix-mailboxes --root .agent-mail/qa")
    assert (check(report, "Mailboxes")["status"], app.box("bob", "receipts", "qa").exists()) == ("error", False)
    for flags in (".agent-mail", ".agent-mail/qa --ignore-session-pin"):
        repair = app.json(f"doctor --fix-mailboxes --root {flags}")["mailbox_repair"]
        assert repair == {"status": "repaired", "created_paths": ["agents/bob/receipts"]}


def test_a_repair_never_goes_through_a_symlink(app, home):
    shutil.rmtree(app.box("bob", "dlq"))
    app.box("bob", "dlq").symlink_to(home)
    app.box("cy", "receipts").rmdir()
    report = app.json("doctor --fix-mailboxes")
    assert (report["mailbox_repair"]["status"], report["summary"]["error"]) == ("partial", 1)
    assert report["mailboxes"][1]["issues"] == ["symlink:dlq"]
    assert not (home / "new").exists()


def test_ops_points_to_mail_in_other_places_with_commands_that_work(app, infra):
    for session, subject in {"": "base", "qa": "sibling", "dev": "here"}.items():
        app.mailbox("ann", session).send("bob", "hello", subject=subject)
    app.pin("dev")
    hints = {hint["code"]: hint for hint in app.json("doctor --ops")["ops"]["hints"]}
    assert hints["base_backlog"]["backlog"]["pending"] == 1
    for code, subject in {
        "base_backlog": "base",
        "sibling_backlog": "sibling",
        "unread_backlog_no_notifier": "here",
    }.items():
        assert app.sh(hints[code]["fix"]).out.endswith(f"  {subject}\n")
    assert [hint["code"] for hint in app.json("doctor --ops")["ops"]["hints"]] == list(hints), "none was consumed"


def test_go_amqs_waker_is_recognised_and_its_stale_lock_removed(app):
    waker = app.popen([sys.executable, "-c", "print(flush=True); input()", "amq", "wake"], stdin=subprocess.PIPE)
    waker.stdout.readline()
    lock = app.box("bob", ".wake.lock")
    lock.write_text(json.dumps({"pid": waker.pid}))
    ops = app.json("doctor --ops --fix-wake-locks")["ops"]
    assert (ops["wake_locks"][0]["status"], ops["agents"][1]["presence_source"]) == ("valid", "notifier_live")
    waker.kill()
    waker.wait()
    app.sh(app.json("doctor --ops")["ops"]["wake_locks"][0]["fix"])
    assert not lock.exists()
