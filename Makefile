PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TABLES := newcomer scatter sorting scans convolutions convolution_gradients attention layers tuned native_hit models model_starts torch_models torch_training keras_training parallel_training predicted_steps parallel_gains
HAS_CARD := $(BIN)/python -m benchmarks.card

# Compiling all of PyTorch and JAX to bytecode would double the time of an install, so Python keeps what it imports.
unexport PYTHONDONTWRITEBYTECODE

# ARGS goes to pytest or to the benchmarks, as in: make bench ARGS="softmax mlp --quick"
.PHONY: demo test test-full test-wheel test-gpu lint bench bench-compile bench-gpu bench-soak bench-growth

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/black_scholes.py
	$(BIN)/python examples/sentence_search.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto $(ARGS)

test-full: $(VENV)/.installed-test-full
	$(BIN)/python -m pytest -n auto -m "full or not full" $(ARGS)

# The installed package with no extra, as in: make test-wheel PINS="numpy==2.0.0 llvmlite==0.45.0"
# The test that is left out imports every extra.
test-wheel:
	rm -rf build
	$(PYTHON) -m venv --clear $(VENV)/wheel
	$(VENV)/wheel/bin/python -m pip install --quiet --disable-pip-version-check . pytest $(PINS)
	$(VENV)/wheel/bin/python -m pytest -k "not names_and_signatures" $(or $(ARGS),tests/jit tests/numpy_semantics)
	$(if $(ARGS),,$(VENV)/wheel/bin/python -m benchmarks.newcomer)

# These two need an NVIDIA card. Without one they say what is missing, and install no more than the driver's bindings.
test-gpu: $(VENV)/.installed-cuda
	@if $(HAS_CARD); then $(MAKE) $(VENV)/.installed-test && \
	    ASSAY_TEST_CARD=1 $(BIN)/python -m pytest -rs --device cuda --ignore tests/gpu/test_cuda.py $(or $(ARGS),tests/gpu); fi

bench-gpu: $(VENV)/.installed-cuda
	@if $(HAS_CARD); then $(MAKE) $(VENV)/.installed-bench && $(BIN)/python -m benchmarks.gpu $(ARGS); fi

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(MAKE) --keep-going $(addprefix bench-,$(TABLES)))

# One of the further tables, as in: make bench-scatter ARGS=bincount_1k
bench-%: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.$* $(ARGS)

# These need no peer. The soak takes an hour, unless ARGS has --minutes and --compiles.
bench-soak bench-growth: bench-%: $(VENV)/.installed-core
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-compile: $(VENV)/.installed-core
	$(BIN)/python benchmarks/compile_time.py $(ARGS)

# The target is pip, since a venv that failed half way has a python but no pip.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that the demo doesn't wait for JAX and PyTorch.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -e ".$(if $(filter core,$*),,[$*])"
	$(if $(filter bench,$*),$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry)
	touch $@
