"""Wrong calls and broken set-ups: the exit status, the cause, and nothing written."""

import json
import shlex

import pytest

DEV = "AM_ROOT=$PWD/.agent-mail/dev AM_BASE_ROOT=$PWD/.agent-mail AM_SESSION=dev"
TOKENS = 'eval "$(amq env --session dev)";'
SEND = "amq send --me ann --body x"
CONFIG = ".agent-mail/meta/config.json"


def write(path, value):
    return f"mkdir -p $(dirname {path}); printf %s {shlex.quote(json.dumps(value))} > {path}; chmod 600 {path}"


def amqrc(**values):
    return write(".amqrc", values)


PEERS = {"infra": "../infra/.agent-mail"}
REFUSALS = [
    # The pin.
    ("", "AM_SESSION=dev amq recv --me bob", 5, "AM_BASE_ROOT is missing"),
    ("", f"{DEV} AM_SESSION=Dev amq recv --me bob", 5, "not a session name"),
    ("", f"{DEV} AM_ROOT_ID=v1:linux:1:2 amq recv --me bob", 5, "identity tokens"),
    ("", f"{DEV} AM_ROOT_ID=v2:x AM_BASE_ROOT_ID=v2:x amq recv --me bob", 5, "identity tokens"),
    ("", f"{DEV} AM_SESSION=qa amq recv --me bob", 5, "AM_ROOT is"),
    ("", "AM_ROOT=$PWD/.agent-mail amq recv --me dave --root ../infra/.agent-mail", 5, "another queue"),
    ("", f"export {DEV}; cd ../infra; amq recv --me bob", 5, "current directory belongs"),
    ("", f"{TOKENS} amq recv --me bob --session nope", 5, "has no session"),
    ("", "amq recv --me bob --session dev --root .agent-mail", 2, "use one of them"),
    ("", "amq recv --me bob --session dev --ignore-session-pin", 2, "goes with --root"),
    ("ln -s dev .agent-mail/link", "amq recv --me bob --session link", 5, "symlink"),
    # Roots and configs.
    ("", "amq recv", 2, "--me"),
    ("rm .amqrc; mv .agent-mail old", "amq recv --me bob", 3, "amq init"),
    ("", "amq recv --me bob --root .agent-mail/later", 3, "amq session create later"),
    ("", "mkdir gone; cd gone; rmdir ../gone; amq env", 1, "no longer exists"),
    (write(".amqrc", []), "amq env", 1, "one JSON object"),
    (amqrc(root=1), "amq env", 1, "must be strings"),
    (amqrc(root="q", peers=["x"]), "amq env", 1, "must map"),
    ("mv .amqrc real; ln -s real .amqrc", "amq env", 1, "symlink"),
    (write(CONFIG, {"agents": "ann"}), f"{SEND} --to bob", 1, "list of handles"),
    (write(CONFIG, {"agents": ["Ann"]}), f"{SEND} --to bob", 1, "not a handle"),
    (f"rm {CONFIG}", f"{SEND} --to bob", 3, "amq init"),
    ("", "amq recv --me zed --strict", 1, "not on the roster"),
    (write(".amq/launch.json", {"agents": ["x"]}), "amq session create s", 1, "list of objects"),
    (write(".amq/launch.json", {"agents": [{"handle": "X"}]}), "amq session create s", 1, "not a valid name"),
    ("touch .agent-mail/s", "amq session create s", 1, "not a session"),
    ("", "amq session list --root nowhere", 3, "no queue"),
    ("", "amq init --root q", 2, "--agents"),
    # Routing.
    ("", f"{SEND} --to zed --strict", 1, "not on the roster"),
    ("", f"{SEND} --to bob --session qa", 1, "--from-session"),
    ("", f"{SEND} --to bob,cy --project infra", 2, "one recipient"),
    ("", f"{SEND} --all --project infra", 2, "one recipient"),
    (write(CONFIG, {"agents": ["ann"]}), f"{SEND} --all", 3, "nobody else"),
    ("", f"AM_ROOT=$PWD/.agent-mail {SEND} --to dave --root ../infra/.agent-mail", 2, "nobody could reply"),
    ("", f"{SEND} --to bob --from-session dev", 2, "needs a target"),
    ("", f"{SEND} --to dave --from-session dev --session qa --project infra", 2, "neither"),
    ("", f"{SEND} --to bob --from-session dev --session qa --root .agent-mail/dev", 2, "base root"),
    ("", f"{SEND} --to bob --from-session dev --session qa --me zed", 1, "no mailbox in session"),
    (amqrc(root=".agent-mail", peers={"infra": "../gone"}), f"{SEND} --to dave@infra", 1, "has no queue"),
    (amqrc(root="other", peers=PEERS), f"{SEND} --to dave@infra --root .agent-mail", 1, "is not the queue"),
    (f"mv .agent-mail ..; {amqrc(root='../.agent-mail', peers=PEERS)}", f"{SEND} --to dave@infra", 1, "not above"),
    (
        f"rm .amqrc; {write('../.amqrc', {'root': 'app/.agent-mail', 'peers': {'infra': 'infra/.agent-mail'}})}",
        f"{SEND} --to dave@infra",
        1,
        "has no name",
    ),
    (f"{SEND} --to dave@infra", "amq reply --me ann --body x --id $(ls .agent-mail/agents/ann/outbox/sent)", 1, "own"),
    (
        f"{SEND} --to dave@infra; {amqrc(root='.agent-mail')}",
        "amq status --me ann $(ls .a*/agents/ann/o*/sent)",
        1,
        "peer add",
    ),
    # Other commands.
    ("", "amq read --me bob", 2, "no message id"),
    ("", "amq thread", 2, "no thread"),
    ("", "amq presence set --me bob", 2, "--status"),
    ("", "amq presence set --me bob --status $(printf %070000d 0) --note $(printf %070000d 0)", 2, "too long"),
    ("", "amq doctor --base-root .agent-mail", 2, "explicit --root"),
    ("", "amq doctor --root .agent-mail --base-root ../infra/.agent-mail", 2, "neither"),
    ("", "amq archive restore nothing.tar", 3, "not a file"),
    ("tar cf other.tar .amqrc", "amq archive restore other.tar", 1, "does not start with"),
    ("echo junk > .agent-mail/agents/bob/inbox/cur/bad.md", "amq read --me bob --id bad", 1, "not a usable"),
    (
        "echo junk > .agent-mail/agents/bob/dlq/new/bad.md; amq dlq read --me bob --id bad",
        "amq dlq read --me bob --id bad",
        1,
        "corrupt",
    ),
    (
        f"{SEND} --to bob --key k; echo {{}} > .agent-mail/agents/ann/outbox/keys/$(ls .a*/agents/ann/outbox/keys)",
        f"{SEND} --to bob --key k",
        1,
        "not the record",
    ),
    ("mkdir ../empty", "amq peer add ../infra --root ../empty", 3, "no queue"),
    (
        f"amq init --root ../x/q --agents a; {write('../x/.amqrc', {'root': 'other'})}",
        "amq peer add ../x/q",
        1,
        "another queue",
    ),
    ("amq init --root ../.agent-mail --agents a", "amq peer add ../.agent-mail", 1, "no project name"),
    ("echo { > .amqrc", "amq coop init", 1, "--force"),
    ("mkdir sub", "cd sub; amq coop init", 1, "already covers"),
    ("touch .agent-mail/collab", "amq coop init", 5, "not a session"),
    ("touch .agent-mail/s", "amq coop exec --no-wake --session s true", 5, "not a session"),
    ("", "amq coop exec --no-wake --no-init --session s true", 1, "amq session create s"),
    ("", "amq coop exec --no-wake --no-init --root q true", 1, "--no-init"),
    ("", "AM_ROOT=q amq coop exec --no-wake --no-init true", 1, "--no-init"),
    ("", f"{DEV} AM_SESSION=qa amq coop exec --no-wake true", 5, "AM_ROOT is"),
]


@pytest.mark.parametrize(("before", "script", "status", "cause"), REFUSALS, ids=[f"{r[3]}" for r in REFUSALS])
def test_a_refusal_names_its_cause_and_writes_nothing(app, infra, before, script, status, cause):
    app.sh(before, status=None)
    files = app.snapshot(), infra.snapshot()
    assert cause in app.sh(script, status=status).err
    assert (app.snapshot(), infra.snapshot()) == files


ODD_BUT_FINE = [
    ("", f"{DEV} amq list --me bob --root .agent-mail/qa 2>&1", "pinned"),
    ("", "AM_SESSION=dev amq list --me bob --root .agent-mail 2>&1", "invalid"),
    ("", f"{DEV} amq list --me bob --root .agent-mail --json 2>&1 | head -1", "[]"),
    ("echo { > ../infra/.amqrc", f"export {DEV}; cd ../infra; amq recv --me bob --json", '"count": 0'),
    ("", f"{DEV} amq env --session qa --session-name", "qa"),
    ("echo { > .amqrc", "amq env --root .agent-mail 2>&1", "warning"),
    ("", "amq route explain --json --me ann --to bob --from-cwd nope", "not a directory"),
    ("", "amq route explain --json --me ann --to bob,cy", "exactly one"),
    ("", f"{SEND} --to zed,usr --thread t --allow-unknown 2>&1", "Sent"),
    (f"{SEND} --to bbo --allow-unknown", f"{SEND} --to bbo 2>&1", "Sent"),
    (
        f"{SEND} --to bob; amq recv --me bob",
        "amq receipts wait --me bob --stage dlq --msg-id $(ls .a*/agents/bob/inbox/cur) 2>&1; true",
        "has been read",
    ),
    (
        f"{SEND} --to bob --kind todo --labels a; {SEND} --to bob",
        "amq list --me bob --kind todo --label a | wc -l",
        "1",
    ),
    (write(".agent-mail/agents/bob/presence.json", {"status": 1}), "amq presence list 2>&1", "wrong type"),
    (
        "amq presence set --me bob --status busy --root .agent-mail/dev",
        "amq presence list --root .agent-mail/dev",
        "busy",
    ),
    ("rm -r .agent-mail/dev/agents/bob/inbox", "amq who --json | grep -c handle", "7"),
    ("echo { > .amqrc", "amq coop init --force --no-gitignore && amq env --json", "project_amqrc"),
    ("", "amq coop init --agents zed 2>&1", "roster stays"),
    ("", "amq coop exec --no-wake true; amq coop init --json", '"config_written": false'),
    ("", "amq coop exec --no-wake --root .agent-mail/new --me bob amq env --session-name", "new"),
    ("", "amq coop exec --no-wake --root .agent-mail/dev --me bob amq env --session-name", "dev"),
    ("", f"{DEV} amq coop exec --no-wake --session qa --me bob amq env --session-name", "qa"),
    ("", "AM_ROOT=q amq coop exec --no-wake -y --me bob printenv AM_ROOT", "app/q/collab"),
    ("mkdir .gitignore", "amq init --root q --agents a 2>&1", "by hand"),
    ("", "amq init --root ../q --agents a; test ! -e .gitignore && echo untouched", "untouched"),
    (f"amq init --root ../x/q --agents a; {write('../x/.amqrc', {'project': 'y'})}", "amq peer add ../x/q", "a@y"),
    ("rm .amqrc; mv .agent-mail old", "amq doctor", "amq init"),
    ("echo { > .amqrc", "! amq doctor", "error   Root config"),
    ("", "amq doctor --root .agent-mail/dev --base-root .agent-mail", "ok      Config"),
    (f"rm {CONFIG}", "amq doctor --fix-mailboxes --json", '"failed"'),
    (f"echo {{ > {CONFIG}", "amq doctor --ops --json", "config_error"),
    ("", f"{DEV} amq doctor --ops --fix-wake-locks --root .agent-mail/qa", "repair was skipped"),
    ("", "AMQ_GLOBAL_ROOT=nope amq doctor --ops", "global_root_missing"),
    ("", "AMQ_GLOBAL_ROOT=. amq doctor --ops", "global_root_configured"),
    (write(".agent-mail/agents/bob/presence.json", {"doorbell_parked": True}), "amq doctor --ops", "doorbell_parked"),
    (write(".agent-mail/agents/bob/.wake.lock", {"pid": "x"}), "amq doctor --ops", "names no process"),
    (write(".agent-mail/agents/bob/.wake.lock", {"pid": 1, "hostname": "far"}), "amq doctor --ops", "another host"),
    ("mkdir .agent-mail/extensions; touch .agent-mail/extensions/x", "amq doctor", "not a directory"),
    ("touch .agent-mail/agents/bob/inbox/new/notes.txt", "amq doctor", "ok      Mailboxes"),
    ("echo junk > .agent-mail/agents/bob/dlq/new/bad.md", "amq dlq purge --me bob --yes", "Removed 1"),
    (
        f"{SEND} --to bob; sed -i.bak 's/schema\": 1/schema\": 2/' .a*/agents/bob/inbox/new/*",
        "amq drain --me bob --strict",
        '"schema" is not 1',
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "script", "expected"), ODD_BUT_FINE, ids=[r[2] for r in ODD_BUT_FINE])
def test_an_odd_set_up_is_handled(app, infra, before, script, expected):
    app.sh(before)
    assert expected in app.sh(script).out
