#!/bin/sh
# A question is answered, a job outlives the worker that took it, and a reviewed change lands.
# `make demo` runs this, in a scratch queue and repository.
set -eu
unset AM_ROOT AM_BASE_ROOT AM_SESSION AM_ROOT_ID AM_BASE_ROOT_ID AMQ_GLOBAL_ROOT
export AM_ME=alice
# The demo's commits need none of your Git settings, such as signing or hooks.
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_PAGER=cat
export GIT_AUTHOR_NAME=demo GIT_AUTHOR_EMAIL=demo@example.com GIT_COMMITTER_NAME=demo GIT_COMMITTER_EMAIL=demo@example.com
scratch=$(mktemp -d)
workers=
trap 'kill $workers 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
cd "$scratch"
echo '{"root": ".agent-mail"}' >.amqrc
chmod 644 .amqrc

say() { printf '\n# %s\n' "$1"; }

show() {
    printf '$ %s\n' "$1"
    eval "$1"
}

in_background() {
    printf '$ %s &\n' "$1"
    eval "exec $1" >/dev/null 2>&1 &
    workers="$workers $!"
}

await() {
    for _ in $(seq 100); do
        amq status | grep -q "$1" && return
        sleep 0.2
    done
    echo "The demo gave up waiting for: $1" >&2
    exit 1
}

# The first build lasts as long as its worker, so the kill comes in the middle of it on a machine of any speed.
cat >build <<'END'
#!/bin/sh
while [ "$1" = first ] && kill -0 "$PPID" 2>/dev/null; do sleep 0.2; done
echo "Built $(cat), by the $1 worker"
END
cat >review <<'END'
#!/bin/sh
if grep -q '^+.*8443' "$AMQ_FILES/changes.patch" && grep -q '^+++ b/README' "$AMQ_FILES/changes.patch"; then
    printf 'The code and the README agree.\nVerdict: approved\n'
else
    printf 'The README still says 8080.\nVerdict: changes requested\n'
fi
END
chmod +x build review
echo 'PORT = 8080' >server.py
echo 'It listens on 8080.' >README
git init -q -b main
git add server.py README
git commit -qm 'Start the server'

say 'alice asks bob a question. Here bob is a command; it could be Claude Code or Codex.'
show 'amq init --agents alice,bob,builder,coder,reviewer'
in_background 'amq worker --me bob -- echo 8443'
show 'amq ask bob "Which port does staging use?"'

say 'She gives builder a job, and a worker takes it.'
in_background 'amq worker --me builder --lease 2s -- ./build first'
first=$!
show 'amq send builder "the docs" --request'
await 'builder  *working'
show 'amq status'

say 'The worker is killed in the middle of it. amq notices, and tells the person.'
show "kill -9 $first"
wait "$first" 2>/dev/null || true
workers=${workers% *}
await 'builder  *gone'
show 'amq status'

say 'She starts another, which takes the job over once its lease has run out. Nothing is lost.'
in_background 'amq worker --me builder -- ./build second'
show 'amq ask --resume last'

say 'All of it is plain files.'
show 'cat .agent-mail/agents/alice/inbox/cur/*.md'

say 'coder changes the port in a Git worktree of its own, and asks for a review.'
in_background 'amq worker --me reviewer -- ./review'
show 'amq session create collab'
show 'git worktree add -q -b amq/collab/coder .amq/worktrees/collab/coder'
cd .amq/worktrees/collab/coder
AM_ME=coder
export AM_ROOT="$scratch/.agent-mail/collab"
show "echo 'PORT = 8443' >server.py && git commit -qam 'Listen on 8443'"
show 'amq ask reviewer "Please review" --diff --head HEAD'

say 'It mends that, and the second patch is approved.'
show "echo 'It listens on 8443.' >README && git commit -qam 'Name the new port'"
show 'amq ask reviewer "Mended" --diff --head HEAD'
cd "$scratch"
AM_ME=alice
unset AM_ROOT

say 'The approval is of that content. With one more commit, the branch does not land.'
show 'git -C .amq/worktrees/collab/coder mv README NOTES && git -C .amq/worktrees/collab/coder commit -qm Rename'
show 'amq land coder' && exit 1
show 'git -C .amq/worktrees/collab/coder reset -q --hard HEAD^'

say 'Without it, amq merges, runs the check, and only then moves main.'
show 'amq land coder --check "grep -q 8443 server.py"'
show 'git log --oneline main'
