PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Two more than there are cores, since many tests wait for a disk or a clock.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)

# Without bytecode, each worker of each run would compile all the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test as-macos slow hosts coverage lint conformance release bench bench-wake soak

demo: $(VENV)/.installed  ## A job outlives its worker, and a reviewed change lands.
	@PATH="$(abspath $(BIN)):$$PATH" sh docs/demo.sh

# With COVERAGE=1 the tests also record what they run, for `make coverage`.
BRANCHES = $(abspath .coverage-steps)
RECORDING = mkdir -p "$(BRANCHES)" && $(BIN)/python tests/branches.py install && RECORD_BRANCHES_IN="$(BRANCHES)"
PYTEST = $(BIN)/python -m pytest -q -n $(WORKERS) --dist worksteal
IN_MEMORY = $(if $(COVERAGE),$(RECORDING)) tests/in_memory $(PYTEST)
QUICK = tests/mail/send tests/mail/receive tests/requests tests/library

quick: $(VENV)/.test  ## The paths that most changes touch, in under a minute.
	$(PYTEST) -m "not slow" $(QUICK)

test: $(VENV)/.test
	$(IN_MEMORY) -m "not slow"

as-macos: $(VENV)/.test  ## The quick tests, with amq taking this Linux machine for a Mac.
	PYTHONPATH="$(abspath tests/as_macos)" $(PYTEST) -m "not slow and not linux_only" $(QUICK)

slow: $(VENV)/.test  ## The tests that try every fault, odd file or old call.
	$(IN_MEMORY) -m "slow and not release"

HOSTS = tests/real_hosts/isolated $(BIN)/python -m pytest -q -n 2 --dist worksteal tests/real_hosts

hosts: $(VENV)/.test $(VENV)/.hosts  ## Each real agent host, against a scripted model, and the real Git hook managers.
	$(HOSTS) -m "not release"

conformance: $(VENV)/.installed  ## Go AMQ's black-box cases and the layers' vectors, which are kept outside the project.
	$(BIN)/python ../shared/compat/run.py --amq $(BIN)/amq
	$(BIN)/python ../shared/compat/run.py --amq $(BIN)/amq --cases ../shared/compat/launch-cases
	$(BIN)/python .ci/audit_vectors.py ../shared/audit-vectors
	$(BIN)/python .ci/effect_vectors.py ../shared/effect-vectors.json

release: $(VENV)/.test $(VENV)/.hosts  ## What is long and seldom changes. A release must pass this, and .ci/run.
	$(HOSTS) -m release
	$(PYTEST) -m release
	AMQ_TEST_LONG=1 $(PYTEST) tests/requests/test_request_histories.py tests/requests/test_request_model.py
	$(MAKE) as-macos
	.ci/other-pythons
	$(BIN)/python bench/soak.py --messages 2000
	$(BIN)/python bench/bridge_soak.py --loopback --messages 600 --seconds 20
	$(BIN)/python bench/bridge_soak.py --loopback --messages 600 --seconds 20 --servers 1 --wipe
	$(BIN)/python .ci/effect_mutants.py

coverage: $(VENV)/.test  ## The gate, after `make test slow COVERAGE=1`.
	$(BIN)/python tests/branches.py gather "$(BRANCHES)"
	$(BIN)/coverage report
	$(BIN)/coverage json -q -o - | $(BIN)/python .ci/coverage_gate.py

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict amq docs/reference.py
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python bench/run.py

bench-wake: $(VENV)/.test $(VENV)/.hosts
	tests/real_hosts/isolated $(BIN)/python bench/wake.py

soak: $(VENV)/.installed
	$(BIN)/python bench/soak.py

# A current pip has dependency groups, and writes a launcher that does not import `re`.
$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "amq needs Python 3.11 or later, which $(PYTHON) is not; name one, as in: make demo PYTHON=python3.12" >&2; exit 1; }
	@test -f $@ || rm -f $(BIN)/python*  # An attempt with another Python would otherwise keep it.
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade "pip>=25.2"
	$(BIN)/python -m pip install -q -e ".[all]"
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -m pip install -q --group $*
	@touch $@

# Without CI=true, lefthook installs itself into this repository.
$(VENV)/.hosts: tests/real_hosts/package.json | $(VENV)/.installed
	mkdir -p $(VENV)/hosts
	cp $< $(VENV)/hosts
	cd $(VENV)/hosts && CI=true npm install --no-audit --no-fund --loglevel=error
	@touch $@
