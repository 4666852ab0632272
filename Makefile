PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
READY := $(VENV)/.ready
OPENMPI := .venv-openmpi

# Python compiles just the modules that are used, which is quicker than pip compiling all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-openmpi lint bench

demo: $(READY)
	mkdir -p build
	$(BIN)/boxing run -n 3 --explain examples/plate.py build/plate.npy
	sed 's/import boxing.numpy/import numpy/' examples/plate.py | $(BIN)/python - build/plate-numpy.npy
	cmp build/plate.npy build/plate-numpy.npy && echo "NumPy gives the same bits."

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal --durations 25 --junit-xml build/tests.xml $(ARGS)

# The tests that sample, with more samples, and then those marked long.
test-long: export BOXING_RANDOM_PROGRAMS ?= 400
test-long: export BOXING_LAYOUTS ?= 16
test-long: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal tests/ops tests/passes tests/frontend $(ARGS)
	$(BIN)/python -m pip install -q --no-compile -e ".[jupyter]"
	$(BIN)/python -m pytest -q -m long $(ARGS)

# The two MPI wheels overwrite each other's files, so each needs an environment of its own.
test-openmpi: $(OPENMPI)/.ready
	$(OPENMPI)/bin/python -m pytest -q -m core $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --no-compile -e ".[mpich,fast,sparse,hdf5,zarr,llama,dev]"
	touch $@

$(OPENMPI)/.ready: setup.cfg
	$(PYTHON) -m venv $(OPENMPI)
	$(OPENMPI)/bin/python -m pip install -q --no-compile -e ".[openmpi]" pytest hypothesis
	touch $@
