#!/bin/sh
# Two agents ask and answer in a scratch queue. `make demo` runs this.
set -eu
unset AM_ROOT AM_ME AM_BASE_ROOT AM_SESSION AM_ROOT_ID AM_BASE_ROOT_ID AMQ_GLOBAL_ROOT
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
echo '{"root": ".agent-mail"}' >.amqrc
chmod 644 .amqrc

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'amq init --agents alice,bob'
show 'amq send --me alice --to bob --kind question --subject Staging --body "Which port does staging use?"'
id=$(basename .agent-mail/agents/bob/inbox/new/*.md .md)
show 'amq recv --me bob'
show "amq reply --me bob --id $id --body 8443"
show 'amq recv --me alice --wait'
show 'cat .agent-mail/agents/alice/inbox/cur/*.md'
