PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python -m
PYTEST = $(RUN) pytest -n auto --dist worksteal
BACKEND_SUITE = $(PYTEST) -m 'not emulated' tests/backends/test_backends.py
FOREIGN = UV=$(VENV)/bin/uv .ci/foreign-python
# Where there is a GPU, the current Python is used as it is.
GPU_RUN = PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m
# Without bytecode, every process that a test starts would parse the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-builds test-cuda test-windows test-arm lint test-gpu bench bench-gpu gpu-kit

demo: $(VENV)/base
	$(RUN) resizecli resize sample_data/ -s 320 -o out/small/ --overwrite
	$(RUN) resizecli pyramid sample_data/photos/coffee.jpg -o out/coffee.tif --preview out/pyramid-sheet.jpg
	$(RUN) resizecli reconstruct out/coffee.tif --gains 2,1.5 -o out/coffee-sharp.jpg
	$(RUN) resizecli blend sample_data/photos/coffee.jpg sample_data/photos/rocket.jpg \
		--mask sample_data/patterns/mask.png -o out/pyramid-blend.jpg
	$(RUN) resizecli fuse sample_data/exposures/ -o out/fused-exposures.jpg
	$(RUN) resizecli fuse sample_data/focus/ --by focus -o out/fused-focus.jpg

test: $(VENV)/dev
	$(PYTEST)

# `make test` runs the kernels built for this processor. These are the AVX2 build, and the one for SSE2 or plain NEON.
test-builds: $(VENV)/dev
	if grep -qw avx2 /proc/cpuinfo; then RESIZECLI_CPU_TARGET=avx2 $(BACKEND_SUITE) tests/backends/cpu/test_kernels.py; fi
	RESIZECLI_CPU_TARGET=baseline $(BACKEND_SUITE) -k '(every_type and (f2 or f4)) or nan or alpha or gather'

test-cuda: $(VENV)/dev
	$(PYTEST) --no-skips -m 'emulated or needs_cupy'

# Under Wine and qemu. The first run of each installs them, and needs root or sudo.
test-windows: $(VENV)/bin/uv
	$(FOREIGN) windows -m pytest -p no:cacheprovider tests/test_windows.py

test-arm: $(VENV)/bin/uv
	$(FOREIGN) arm -m pytest --timeout 1800 -m 'not emulated' tests/backends/test_backends.py tests/backends/cpu/test_kernels.py

lint: $(VENV)/dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(VENV)/bin/lint-imports --no-cache --no-logo

test-gpu:
	$(GPU_RUN) pytest --gpu

bench-gpu:
	-$(GPU_RUN) benchmarks.gpu_host bench out/gpu --no-kit --minutes 30
	$(GPU_RUN) benchmarks.gpu out/gpu

gpu-kit: $(VENV)/dev
	$(RUN) benchmarks.gpu_kit

bench: $(VENV)/dev $(VENV)/bench .peers/ready
	$(RUN) benchmarks $(ROWS)

# Peers that cannot share our environment. A peer that fails to install is left out of the tables.
.peers/ready:
	$(PYTHON) -m venv .peers/simd
	-CC="cc -mavx2" .peers/simd/bin/pip install --quiet --no-binary pillow-simd pillow-simd numpy
	$(PYTHON) -m venv .peers/torch
	-.peers/torch/bin/pip install --quiet torch torchvision numpy
	-npm install --silent --prefix .peers sharp
	touch $@

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/bin/uv: | $(VENV)/bin/python
	$(RUN) pip install --quiet uv

$(VENV)/base: pyproject.toml | $(VENV)/bin/python
	$(RUN) pip install --quiet --editable .
	touch $@

$(VENV)/dev $(VENV)/bench: pyproject.toml | $(VENV)/bin/python
	$(RUN) pip install --quiet --editable '.[$(@F)]'
	touch $@
