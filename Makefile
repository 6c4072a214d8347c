PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo install test test-all lint bench

# A real sweep from an HTCondor submit file, on the personal pool.
demo: install
	cd examples/sweep && export PATH="$(BIN):$$PATH" && \
	    qs submit --pool personal --wait sweep.sub && python summary.py

install: $(VENV)/has-product

test: $(VENV)/has-test
	"$(BIN)/pytest" -n 3 --dist worksteal -m 'not thorough' $(ARGS)

# The live tests mostly wait for daemons, so the others run beside them.
test-all: $(VENV)/has-test
	"$(BIN)/pytest" -n 3 --dist loadgroup $(ARGS)

lint: $(VENV)/has-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: $(VENV)/has-bench
	"$(BIN)/python" -m benchmarks $(ARGS)

$(VENV)/has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	    "qyard needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	@# Debian's Python lacks ensurepip unless python3-venv is installed.
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) && \
	    $(PYTHON) -m pip --python "$(BIN)/python" install --quiet pip; }
	@touch $@

$(VENV)/has-product: $(VENV)/has-pip pyproject.toml constraints.txt
	$(PIP) -e .
	@# An editable install is not compiled, and Python may have been told not to cache.
	"$(BIN)/python" -m compileall -q src
	@touch $@

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-bench: $(VENV)/has-%: $(VENV)/has-product
	$(PIP) -e '.[$*]'
	@touch $@
