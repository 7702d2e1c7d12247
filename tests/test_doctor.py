import json
import os
import shutil

import pytest


def check(report, name):
    return next(check for check in report["checks"] if check["name"] == name)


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
    "stray file": lambda app: app.box("bob", "extensions").write_text("x"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_finding_comes_with_a_command_that_fixes_it(app, fault):
    FAULTS[fault](app)
    findings = [c for c in app.json("doctor")["checks"] if c["status"] != "ok"]
    assert len(findings) > 3  # Three skills are not installed.
    for finding in findings:
        assert finding["fix"] in app.run("doctor").out or "skill" in finding["name"]
    for finding in findings:
        app.sh(finding["fix"], status=None)
    assert [c for c in app.json("doctor")["checks"] if c["status"] != "ok"] == []


def test_files_that_a_manifest_does_not_own_are_listed_without_a_warning(app):
    manifest(app, "x.y", owns=["agents/*/extensions/x.y/*.md", "extensions/x.y/**/*.log", "extensions/x.y/data"])
    manifest(app, "silent")
    owned = ["agents/bob/extensions/x.y/role.md", "extensions/x.y/a/b/c.log", "extensions/x.y/data/z"]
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
