PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
OHIF_VERSION = 3.12.10
BENCHMARKS ?= analysis latency intake burst ct backfill compare start evaluate feed console claim review

BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo install test lint bench ohif picture constraints

## Send a phantom through a real node. Installs no TensorFlow.
demo: $(VENV)/.node
	@$(BIN)/kubnode demo

## Install the node into .venv.
install: $(VENV)/.node

## Run the tests in WORKERS processes; 0 runs them in pytest's own. ARGS goes to pytest.
## A file stays in one process, which builds its fixtures once. Files start in collection order,
## so the quick unit tests come last and the processes finish together.
test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder --durations=10 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

## Time every feature against its baseline. BENCHMARKS picks some. Needs DCMTK, Orthanc, Postgres, Chromium,
## and the real images in KUBNODE_TEST_DATA.
bench: $(VENV)/.dev
	@set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

## Fetch the viewer that tests/acceptance/test_viewer.py drives. Needs npm.
ohif: .cache/ohif-app-$(OHIF_VERSION).tgz
	rm -rf .cache/ohif && mkdir .cache/ohif
	tar -xzf $< -C .cache/ohif --strip-components=2 --exclude='*.map' package/dist

## Remake the picture in the README and in docs/radiologists.md, from the demo's own result.
picture: demo
	$(BIN)/python -c "from PIL import Image; \
	  Image.open('kubnode-demo/overlay.png').save('docs/overlay.jpg', quality=85, subsampling=0)"

## Pin the newest versions that pyproject.toml allows. Use the oldest supported Python.
## h5py is left to TensorFlow, which needs a different release on Python 3.14.
constraints:
	$(PYTHON) -m venv --clear .cache/constraints
	.cache/constraints/bin/python -m pip install --quiet --editable '.[dev,train]'
	.cache/constraints/bin/python -m pip freeze --exclude-editable --exclude h5py > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kubnode needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.node: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[dev,train]'
	@touch $@ $(VENV)/.node

.cache/ohif-app-$(OHIF_VERSION).tgz:
	mkdir -p .cache
	npm pack --silent --pack-destination .cache @ohif/app@$(OHIF_VERSION)
