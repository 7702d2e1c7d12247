name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/release/ runs the last release from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: | # The last is the default.
            3.15
            3.11
          allow-prereleases: true
      - name: Allow the user namespaces in which the agent hosts run
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # This job has not been run: amq has so far only been tested on Linux.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: brew install tmux
      - run: make test
