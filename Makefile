# Every target makes the environment that it needs. `make test PYTEST_ARGS="-k hook"` passes options to pytest.
PYTHON ?= python3
PYTEST_ARGS ?=
BIN := .venv/bin
NATIVE := setup.py $(wildcard tracer/runtime/native/*.[ch]) tracer/support/kernels.c

# The other Pythons, each with another torch: 3.14 has the oldest that we support and 3.13 the newest. Torch comes from
# conda-forge where that has it, since PyPI's is a CUDA build of gigabytes.
PYTHONS ?= 3.12 3.13 3.14
CONDA_TORCH_3.12 := 'pytorch=2.13.0=cpu_mkl*'
CONDA_TORCH_3.13 := 'pytorch=2.14.1=cpu_mkl*'
PIP_TORCH_3.14 := torch==2.11.0
PYTHONS_TESTS ?= tests
NATIVE_TESTS := tests/ir/guards $(addprefix tests/runtime/test_,objects.py hook.py checker.py tensor_guards.py loop.py)

.PHONY: demo test lint format test-pythons test-cuda-lowering test-asan setup download-pythons clean
.SECONDARY:

demo: setup
	$(BIN)/python -m examples.demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

setup: .venv/.built

$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 14) or \
	sys.exit("tracer needs Python 3.11 to 3.14, not %d.%d. Name one: make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install torch==2.13.0 -e '.[dev]'
	@touch $@

.venv/.built: .venv/.installed $(NATIVE)
	$(BIN)/python setup.py -q build_ext --inplace --force
	@touch $@

download-pythons: $(PYTHONS:%=.envs/%/.installed)

test-pythons: $(PYTHONS:%=test-python-%)

test-python-%: .envs/%/.built
	OMP_NUM_THREADS=1 .envs/$*/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal $(PYTHONS_TESTS) $(PYTEST_ARGS)

.envs/%/bin/python:
	@command -v micromamba >/dev/null || { echo "The other Pythons are installed by micromamba, which isn't on PATH."; exit 1; }
	micromamba create -q -y -p $(CURDIR)/.envs/$* -c conda-forge python=$* $(CONDA_TORCH_$*) pip

# The project's own requirement of torch is left out, so that pip never replaces conda-forge's.
.envs/%/.installed: pyproject.toml | .envs/%/bin/python
	.envs/$*/bin/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*(name for name in project["dependencies"] + project["optional-dependencies"]["dev"] if "torch" not in name), sep="\n")' \
	> .envs/$*/requirements.txt
	.envs/$*/bin/python -m pip install -q -r .envs/$*/requirements.txt $(PIP_TORCH_$*)
	@touch $@

.envs/%/.built: .envs/%/.installed $(NATIVE)
	.envs/$*/bin/python -m pip install -q --no-deps --no-build-isolation -e .
	.envs/$*/bin/python setup.py -q build_ext --inplace --force
	@touch $@

# Compiles captured graphs for an H100 and runs them in Triton's interpreter. It needs no GPU, but 6 GB for torch's CUDA
# build. Where there is a GPU, the tests marked `cuda` run on it too.
test-cuda-lowering: .envs/cuda/.built
	OMP_NUM_THREADS=1 .envs/cuda/bin/python -m pytest -q -n auto --maxprocesses 4 tests/cuda $(PYTEST_ARGS)
	.envs/cuda/bin/python -m pytest -q -m cuda tests/backends $(PYTEST_ARGS)

.envs/cuda/bin/python:
	$(PYTHON) -m venv .envs/cuda
	.envs/cuda/bin/python -m pip install -q torch==2.14.1

# The extension's tests under AddressSanitizer and UBSan (Linux, gcc), on a copy of the package. ASan has to find
# libstdc++ at start-up to pass torch's exceptions on. Python and torch keep memory at exit, so leaks are left to the tests.
test-asan: setup
	rm -rf build/asan
	CFLAGS='-g -UNDEBUG -fsanitize=address,undefined -fno-sanitize-recover=all' LDFLAGS='-fsanitize=address,undefined' \
	$(BIN)/python setup.py -q build --force --build-lib build/asan --build-temp build/asan/objects
	cd build/asan && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
	$(CURDIR)/$(BIN)/python -m pytest -q --capture=sys $(addprefix $(CURDIR)/,$(NATIVE_TESTS)) $(PYTEST_ARGS)

clean:
	rm -rf build dist tracer/_*.so .venv/.built .envs/*/.built
