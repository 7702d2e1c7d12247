#!/bin/sh
# A question is answered, and a job outlives the worker that took it. `make demo` runs this, in a scratch queue.
set -eu
unset AM_ROOT AM_BASE_ROOT AM_SESSION AM_ROOT_ID AM_BASE_ROOT_ID AMQ_GLOBAL_ROOT
export AM_ME=alice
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
chmod +x build

say 'alice asks bob a question. Here bob is a command; it could be Claude Code or Codex.'
show 'amq init --agents alice,bob,builder'
in_background 'amq worker --me bob -- echo 8443'
show 'amq ask bob "Which port does staging use?"'

say 'She gives builder a job, and a worker takes it.'
in_background 'amq worker --me builder --lease 2s -- ./build first'
first=$!
show 'amq send builder "the docs" --request'
await 'builder  *working'
show 'amq status'

say 'The worker is killed in the middle of it. amq notices, and says what to do.'
show "kill -9 $first"
wait "$first" 2>/dev/null || true
workers=${workers% *}
await 'builder  *gone'
show 'amq status'

say 'Another worker takes the job over once its lease has run out. Nothing is lost.'
in_background 'amq worker --me builder -- ./build second'
show 'amq ask --resume last'

say 'All of it is plain files.'
show 'cat .agent-mail/agents/alice/inbox/cur/*.md'
