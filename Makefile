PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
WANTED := --quiet --constraint constraints.txt --editable '.[dev]'

.PHONY: demo test test-long test-floors lint flights bench redis constraints clean

demo: $(READY) redis
	$(BIN)/stream-dp demo

test: $(READY) redis
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'not long' $(ARGS)

# The privacy audit, long statistical tests, faults in real processes, and whatever runs from end to end.
test-long: $(READY) redis
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m long $(ARGS)

# The tests again, on the oldest version of each dependency that pyproject.toml allows.
test-floors: $(READY) redis
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; e = p["optional-dependencies"]; \
		print(*(d.replace(">=", "==") for d in p["dependencies"] + e["kafka"] + e["plot"] + e["sql"]), sep="\n")' \
		> $(VENV)/floors.txt
	$(PYTHON) -m venv $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors/bin/python --requirement $(VENV)/floors.txt --editable '.[dev]'
	@# Two versions of numba must not write to one cache.
	NUMBA_CACHE_DIR=$(abspath $(VENV))/floors/numba $(VENV)/floors/bin/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

flights: $(READY) redis
	@$(BIN)/python examples/flights/run.py $(ARGS)

bench: $(READY) redis
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Creating the environment in $(VENV). This takes about a minute, once." >&2
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh deploy/install-package.sh python3-venv
	@$(PYTHON) -m venv $(VENV)
	@# uv is several times quicker, but it does not read pip's settings, such as a private index.
	@{ $(BIN)/pip install --quiet uv && $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode $(WANTED); } >&2 \
		|| $(BIN)/pip install $(WANTED) >&2
	@touch $@

redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || sh deploy/install-package.sh redis-server

# Pins whatever is installed now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools --exclude uv > constraints.txt

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache .hypothesis
