BIN := .venv/bin
READY := .venv/.ready
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
# Two workers, whose BLAS threads would only spin for each other's cores.
TEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadscope
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: setup demo lab test test-full test-exhaustive test-lowest test-conversions test-devices lint bench bench-all

setup: $(READY)

demo: $(READY)
	$(BIN)/nnkit compare

lab: $(READY)
	$(BIN)/nnkit lab $(FLAGS)

test: $(READY)
	$(TEST) -m "not slow"

test-full: $(READY)
	$(TEST) -m "slow and not exhaustive" tests

test-exhaustive: $(READY)
	$(TEST) -m exhaustive tests

# The lowest versions that pyproject.toml allows, without the tests whose oracle must be the pinned LiteRT or ONNX Runtime.
test-lowest: $(READY)
	scripts/make_lowest.sh .venv/lowest $(BIN)/python
	OCL_ICD_VENDORS=$(CURDIR)/.venv/etc/OpenCL/vendors $(subst $(BIN),.venv/lowest/bin,$(TEST)) -m "not slow" \
		tests/release tests/repairs tests/targets tests/views tests/widgets/test_workbench.py \
		tests/backends/test_onnx_runtime.py tests/backends/test_openvino.py tests/backends/test_tflite_micro.py \
		tests/formats/test_parts.py tests/onnx_files/test_loading.py tests/onnx_files/test_writing.py \
		tests/tflite/test_fields.py tests/tflite/test_reading.py

# With PyTorch and other people's converters. WHICH=exhaustive runs the whole campaign.
WHICH ?= not exhaustive
test-conversions:
	scripts/make_converters.sh .venv/converters "$(CONDA)"
	OMP_NUM_THREADS=1 $(subst $(BIN),.venv/converters/bin,$(TEST)) -m "$(WHICH)" tests/conversions

# GpuAcc on a GPU's driver and on an Arm CPU, both in software. A child process would lack Rusticl's libraries.
test-devices: $(READY)
	scripts/on_device.sh rusticl -m pytest tests/gpu_acc tests/backends/test_gpu_generic.py -k "not oclgrind and not forked"
	scripts/on_device.sh aarch64 -m pytest -o addopts=--import-mode=importlib tests/gpu_acc/test_devices.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BENCH) benchmarks/speed.py

# A missed target fails the whole, but only after every script has run.
bench-all: $(READY)
	status=0; for name in speed reference_backends comparison comparison_memory scaling quantization; do \
		$(BENCH) benchmarks/$$name.py || status=1; \
	done; exit $$status

# A new environment only when environment.yml changes; pip brings an existing one up to date.
.venv/.created: environment.yml
	rm -rf .venv
ifneq ($(CONDA),)
	"$(CONDA)" env create --yes --quiet --prefix ./.venv --file environment.yml
ifeq ($(shell uname),Linux)
	@# conda's OpenCL loader sees the system's drivers only through this package, which other systems lack.
	"$(CONDA)" install --yes --quiet --prefix ./.venv --override-channels --channel conda-forge ocl-icd-system
endif
	echo dev > $@
else
	python3 -m venv .venv
	echo dev,opencl-cpu > $@
endif

$(READY): .venv/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[$$(cat .venv/.created)]"
	touch $@
