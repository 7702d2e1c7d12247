PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test hosts coverage lint bench bench-wake soak

demo: $(VENV)/.installed  ## Two agents ask and answer in a scratch queue.
	@PATH="$(abspath $(BIN)):$$PATH" sh docs/demo.sh

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto

hosts: $(VENV)/.test $(VENV)/.hosts  ## The real agent hosts, against a scripted model, with no network.
	tests/hosts/isolated $(BIN)/python -m pytest -q -n 2 --dist worksteal tests/hosts

coverage: $(VENV)/.test  ## The tests again, with branch coverage of the core.
	$(BIN)/coverage erase
	COVERAGE_FILE="$(abspath .coverage)" $(BIN)/coverage run -m pytest -q -n auto
	$(BIN)/coverage combine -q
	$(BIN)/coverage report
	$(BIN)/coverage json -q -o - | $(BIN)/python -c 'import json, sys; t = json.load(sys.stdin)["totals"]; \
		share = t["covered_branches"] / t["num_branches"]; print(f"Branches alone: {share:.1%}"); sys.exit(share < 0.95)'

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict amq docs/reference.py
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python bench/run.py

bench-wake: $(VENV)/.test $(VENV)/.hosts
	tests/hosts/isolated $(BIN)/python bench/wake.py

soak: $(VENV)/.installed
	$(BIN)/python bench/soak.py

# A current pip has dependency groups, and writes a launcher that does not import `re`.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade "pip>=25.2"
	$(BIN)/python -m pip install -q -e ".[all]"
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.installed
	$(BIN)/python -m pip install -q --group $*
	@touch $@

$(VENV)/.hosts: tests/hosts/package.json | $(VENV)/.installed
	mkdir -p $(VENV)/hosts
	cp $< $(VENV)/hosts
	cd $(VENV)/hosts && npm install --no-audit --no-fund --loglevel=error
	@touch $@
