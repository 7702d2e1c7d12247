"""A queue in which everything that can need a person does."""

from amq.hosts import brake
from amq.layers.effect.contract import digest_of
from amq.queue import presence, setup

PATCH = """\
diff --git a/api/charges.py b/api/charges.py
--- a/api/charges.py
+++ b/api/charges.py
@@ -10,4 +10,5 @@ def refund(charge, amount):
     check(charge)

-    total = charge.amount * __rate__
+    total = min(amount, charge.amount)
+    log.info("refund of *%s*", total)
     return total
"""
TABLE = """\
| Endpoint | Before (milliseconds) | After (milliseconds) | Requests | Regression | Responsible |
|:--|--:|--:|--:|:-:|:--|
| `/charges/refunds` | 120 | 45 | 10,000 | no | backend |
"""
AGENTS = ("lead", "backend", "frontend", "tester", "reviewer", "docs")


def fill(project):
    """Returns the ids of some of its mail, by name."""
    setup.make_tree(str(project.root), AGENTS)
    setup.write_roster(str(project.root), sorted(AGENTS))
    project.amqrc(root=".agent-mail")
    box, ids = project.mailbox, {}

    def ask(name, me, to, subject, body, **options):
        ids[name] = box(me).send(to, body, subject=subject, kind="question", **options).id

    (project.path / "changes.patch").write_text(PATCH)
    (project.path / "run.log").write_text("12 passed\n1 failed: test_partial_refund\n")
    files = [project.path / "changes.patch", project.path / "run.log"]
    ask("review", "backend", "reviewer", "Review the refunds", "Partial refunds are in. **Two** files.", attach=files)
    box("reviewer").ack(box("reviewer").recv().id)
    box("reviewer").reply(ids["review"], f"One thing:\n{PATCH}\n- Otherwise it looks right.\n\n{TABLE}")
    ids["dead"] = box("lead").send("tester", "Run the load test on staging", subject="Load test").id
    box("tester").nack(box("tester").recv().id, "staging is down", dead=True)
    box("lead").send("docs", "Describe refunds in the guide", subject="Guide")
    project.run("recv --me docs --lease 1ms")
    ask("stuck", "lead", "tester", "Do the refund tests pass?", "Run them against the branch.")
    ask("there", "frontend", "backend", "Shape of the refund API", "Which fields come back?")
    ask("back", "backend", "frontend", "What does the form need?", "Tell me, and I will return those.")
    ask("drop", "lead", "user", "Drop the old refunds table?", "Nothing reads it any more. May I drop it?")
    ask("deploy", "lead", "user", "Deploy on Friday?", "The tests will be done by then.")

    (project.path / "policy").write_bytes(b"refund_limit = 100\n")
    project.run("effect init --approver user")
    project.run("effect target add policy policy --me user")
    before = digest_of(b"refund_limit = 100\n")
    project.run(f"effect propose policy - --me backend --pre {before}", input=b"refund_limit = 500\n")
    project.run("decide --me lead --about api", "Amounts are whole cents", "--why", "Floats lose money")
    project.run("claim take api/charges.py --me backend --intent", "Adding refunds")
    project.run("audit init")

    states = {"lead": "idle", "backend": "working", "frontend": "blocked", "tester": "gone", "reviewer": "idle"}
    for handle, state in states.items():
        detail = {"backend": "Editing api/charges.py", "frontend": "Permission to run npm install"}.get(handle, "")
        presence.update(str(project.box(handle, ".")), {}, state, detail)
    brake.switch(str(project.box("reviewer", ".")), on=True)
    return ids
