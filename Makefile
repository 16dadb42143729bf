# Every target does its own set-up, in .venv.
PYTHON ?= python3
CONDA ?= micromamba
BIN := $(CURDIR)/.venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
NATIVE := $(shell find native -type f ! -name '*.pyc')
NEEDS := tests/requirements

PLATFORMS := manylinux_2_28_x86_64 manylinux_2_28_aarch64 win_amd64

.PHONY: demo test test-all test-installs lint bench wheels system-packages

demo: .venv/opcheck.done
	$(BIN)/opcheck bench-denormals
	$(BIN)/opcheck dtype-audit
	$(BIN)/opcheck build-check --arch x86 --fail-on never examples/sizes

test: .venv/test.done
	$(PYTEST) -m "not slow and not needs and not installs"

test-all: system-packages .venv/test.done .venv/extras.done .venv/frameworks.done \
          .venv/envs/tensorflow.done .venv/envs/paddle2.done
	$(PYTEST) --require-all -m "not installs"

test-installs: system-packages wheels .venv/test.done .venv/envs/windows.done
	@.ci/install-debian-packages $(NEEDS)/debian-wine.txt
	$(BIN)/python $(PIP) uv
	$(BIN)/python -m pytest -q --require-all tests/test_windows.py
	$(PYTEST) --require-all tests/test_install.py

lint: .venv/lint.done .venv/extras.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(filter %.c %.h %.inc,$(NATIVE))

bench: system-packages .venv/test.done .venv/extras.done .venv/frameworks.done .venv/bench.done
	@for script in benchmarks/[a-z]*.py; do echo "== $$script"; $(BIN)/python $$script || exit; done

# Cross-built with ziglang, into dist/.
wheels: .venv/pyvenv.cfg
	@for platform in $(PLATFORMS); do \
	  OPCHECK_PLATFORM=$$platform $(BIN)/python -m pip wheel --quiet --disable-pip-version-check \
	    --no-deps --wheel-dir dist . || exit; done
	@ls dist/*.whl

system-packages:
	@.ci/install-debian-packages $(NEEDS)/debian.txt

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# Editable, so only a change to native/ needs another install. pip compiles no editable code, and
# under PYTHONDONTWRITEBYTECODE each of the tests' many processes would do so again.
.venv/opcheck.done: pyproject.toml $(NATIVE) | .venv/pyvenv.cfg
	$(BIN)/python $(PIP) --editable .
	$(BIN)/python -m compileall -q cli
	@touch $@

.venv/extras.done: .venv/opcheck.done
	$(BIN)/python $(PIP) --editable ".[html,onnx,weights]"
	@touch $@

.venv/%.done: $(NEEDS)/%.txt | .venv/opcheck.done
	$(BIN)/python $(PIP) -r $<
	@touch $@

# CPython for Windows, to run under Wine.
.venv/envs/windows.done: | .venv/pyvenv.cfg
	$(CONDA) create --quiet --yes --override-channels --channel conda-forge --platform win-64 \
	  --prefix $(CURDIR)/.venv/envs/windows python=3.12
	@touch $@

.venv/envs/%.done: $(NEEDS)/%.txt | .venv/pyvenv.cfg
	$(PYTHON) -m venv .venv/envs/$*
	.venv/envs/$*/bin/python $(PIP) -r $<
	@touch $@
