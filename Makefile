PYTHON ?= python3
BIN := .venv/bin
LOCK := --constraint requirements.lock
# A file's tests share fixtures and ports, so they stay in one process.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: run test test-long test-gpu lint wheel schedules fuzz peers lock

run: .venv/installed
	$(BIN)/fedquorum run examples/demo.toml

test: .venv/installed-dev
	$(PYTEST) -m 'not long'

test-long: .venv/installed-dev
	$(PYTEST) -m long

test-gpu: .venv/installed-dev
	$(BIN)/pytest tests/gpu.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Installs the wheel and the git repository outside the checkout, and runs a network from each.
wheel: .venv/installed-dev
	$(BIN)/pytest tests/installed.py

schedules: .venv/installed
	$(BIN)/python -m fedquorum.sim.schedules --count 200000

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzz .fuzz_cache -max_total_time=600

peers: .peers/flower/installed .peers/pydvl/installed

# Needs uv. It keeps the versions that the lock has; add --upgrade to raise them.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.14 \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(LOCK) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet $(LOCK) --editable '.[dev]'
	touch $@

# Their requirements conflict with ours, so each gets an environment of its own.
# What that lacks, such as PyTorch and fedquorum, it finds in .venv.
.peers/flower/installed: PEER = flwr==1.42.0
# pyDVL asks for NumPy 1, which has no build for this Python. Its exact values work with NumPy 2.
.peers/pydvl/installed: PEER = pyDeprecate more-itertools cvxpy
.peers/pydvl/installed: BARE = pydvl==0.10.0
.peers/%/installed: .venv/installed-dev
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PEER)
	$(if $(BARE),$(@D)/bin/pip install --quiet --no-deps $(BARE))
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(@D)/lib/*/site-packages)/shared.pth"
	touch $@
