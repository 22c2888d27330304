PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo tools test chaos lint format docs bench

demo: $(BIN)/.server
	$(BIN)/fedgrove demo

# Firefox's driver, and the checkers of the compose file and the chart. Their tests skip without them.
tools: $(BIN)/.dev
	$(BIN)/python -m tests.deploy.tools

# Two workers, each with its own stack. `ARGS=--slow` adds the long tests.
test: $(BIN)/.dev
	$(BIN)/pytest -n2 --dist=loadgroup $(ARGS)

chaos: $(BIN)/.dev
	$(BIN)/python -m tests.faults.chaos $(ARGS)

lint: $(BIN)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(BIN)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(BIN)/.dev
	$(BIN)/python docs/generate.py
	$(BIN)/zensical build --strict

bench: $(BIN)/.dev .venv-flower/bin/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# The environments are made again when the project moves to another Python.
$(BIN)/.created: .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and \
		"Fedgrove needs Python 3.15 or later; name one, as in: make demo PYTHON=python3.15")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	@touch $@

$(BIN)/.server $(BIN)/.dev: $(BIN)/.%: pyproject.toml constraints.txt $(BIN)/.created
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable '.[$*]'
	@touch $@

# Flower pins versions that Fedgrove's cannot share.
.venv-flower/bin/.installed: $(BIN)/.created
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-flower
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-flower flwr==1.42.0 psutil
	@touch $@
