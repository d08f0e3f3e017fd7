PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
WORKERS := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# Installing compiles nothing. Were Python not to keep its bytecode, each process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo figures pictures names stream test quick pins lint benchmark wheel lowest

demo: .venv/installed
	$(BIN)/dualprocess demo

# Every figure of the paper, from the metrics in evidence/. Nothing trains.
figures: .venv/installed
	$(BIN)/dualprocess report evidence/paper-full evidence/paper-small evidence/probe-novels --out runs/figures
	$(BIN)/python evidence/claims.py

# Redraws every picture of the manual.
pictures: demo figures
	cp runs/demo-0/figures/demo.png docs/images/
	cp $(addprefix runs/figures/figures/,figure-5.png both-strategies.png) docs/images/

# Trains on Python's standard library, and completes a name that is nowhere in it.
names: .venv/installed
	$(BIN)/python examples/python_symbols.py data/code
	$(BIN)/dualprocess pretrain --config examples/names.toml --out runs/names
	echo "def load ( self , frobnitz ) : ; { self . frobnitz =" | $(BIN)/dualprocess predict runs/names --top 3

# From a table of real events, the calls in Python's standard library, to a table of predictions.
stream: .venv/installed
	$(BIN)/python examples/python_calls.py data/calls.csv
	$(BIN)/dualprocess fit --text data/calls.csv --field call --group function --order time --out runs/calls
	$(BIN)/dualprocess predict runs/calls --text data/calls.csv --top 5 --out runs/predictions.csv
	head -6 runs/predictions.csv

test: .venv/installed-dev
	$(BIN)/pytest $(WORKERS)

# Without the tests that take over a second or two.
quick: .venv/installed-dev
	$(BIN)/pytest $(WORKERS) -m "not slow"

# Whether constraints.txt can be installed on other machines than this one. It reads metadata alone.
pins: .venv/installed-dev
	for system in x86_64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do \
	for python in 3.11 3.12 3.13; do for extra in "" "--extra dev"; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile pyproject.toml $$extra --quiet \
			--constraint constraints.txt --only-binary :all: \
			--python-platform $$system --python-version $$python > /dev/null || exit 1; \
		echo "Resolved: $$system, Python $$python $$extra"; \
	done; done; done

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every benchmark of speed that needs no outside data. Run nothing else meanwhile.
benchmark: .venv/installed
	$(BIN)/python benchmarks/speeds.py

# Builds dist/*.whl from the source distribution, and tries it away from the source.
wheel: .venv/installed-dev
	rm -rf dist
	$(BIN)/python -m build --no-isolation
	$(BIN)/python .ci/check_wheel.py dist/*.whl

# The tests, on the lowest versions that pyproject.toml allows. Its torch is a large download.
lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -nE 's/.*"([A-Za-z0-9_-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > .venv-lowest/pins.txt
	.venv-lowest/bin/python -m pip install --no-compile --constraint .venv-lowest/pins.txt '.[test]'
	.venv-lowest/bin/pytest $(WORKERS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
