# Each target sets up what it needs in .venv, so any of them works on a fresh clone.
#
#   make demo [MODEL=name]    compile a model, check it against eager and time both
#   make test [ARGS=...]      the C tests, then pytest with ARGS
#   make test-aarch64         the C tests of the kernels, cross-compiled and run under qemu-user
#   make fuzz [ARGS=...]      compare random programs with eager; also fuzz-sanitized
#   make lint, make format    what CI checks; what can be mended by machine
#   make bench [ARGS=...]     race the peers, and rewrite docs/performance.md; also bench-memory,
#                             bench-guards, bench-shapes, bench-train and bench-export
#   make sweep                try many transformers architectures, and rewrite docs/models.md
#
# PyPI's PyTorch for Linux brings several gigabytes of CUDA. To get the small CPU build instead,
# set TORCH_INDEX to the index that pytorch.org gives for it.

PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy
WARNINGS_ARE_ERRORS ?= OFF

VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/make
PIP := "$(BIN)/python" -m pip --disable-pip-version-check --quiet
C_FILES = $(shell find include src tests benchmarks examples -name '*.[ch]')
export PATH := $(BIN):$(PATH)

.PHONY: fuzz fuzz-sanitized bench-export
.PHONY: demo test soak test-aarch64 lint format bench bench-memory bench-guards bench-shapes bench-train sweep build build-tests clean
.NOTPARALLEL:

demo: build $(if $(MODEL),$(VENV)/has-models)
	"$(BIN)/python" examples/demo.py $(if $(MODEL),"$(MODEL)") $(ARGS)

test: build-tests $(VENV)/has-test
	"$(BIN)/ctest" --test-dir $(BUILD) --output-on-failure --no-tests=error
	"$(BIN)/python" -m pytest $(ARGS)

test-aarch64: $(VENV)/has-build
	cmake -S . -B build/aarch64 -G Ninja --toolchain tools/aarch64.cmake \
	  -DSTATOR_BUILD_EXTENSION=OFF -DSTATOR_BUILD_TESTS=ON \
	  -DSTATOR_WARNINGS_ARE_ERRORS=$(WARNINGS_ARE_ERRORS)
	cmake --build build/aarch64
	ctest --test-dir build/aarch64 --output-on-failure --no-tests=error \
	  --tests-regex 'block|dense|executable|native|ordered|vector'

# Python itself has no sanitizer, so the runtimes are preloaded. -S keeps the editable install out.
SANITIZED := $(CURDIR)/build/sanitized
fuzz-sanitized: $(VENV)/has-build $(VENV)/has-test
	$(PIP) install --no-build-isolation --no-deps --upgrade --target "$(SANITIZED)/site" . \
	  --config-settings=build-dir="$(SANITIZED)" --config-settings=cmake.define.STATOR_SANITIZE=ON
	cd tests && ASAN_OPTIONS=detect_leaks=0 \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	  PYTHONPATH="$(SANITIZED)/site:$$("$(BIN)/python" -c 'import site; print(site.getsitepackages()[0])')" \
	  "$(BIN)/python" -S -m fuzz $(ARGS)

fuzz: build $(VENV)/has-test
	cd tests && "$(BIN)/python" -m fuzz $(ARGS)

soak: build $(VENV)/has-test
	SOAK=25 "$(BIN)/python" -m pytest tests/test_endurance.py
	"$(BIN)/python" tests/python_programs.py 0 10000

lint: build-tests $(VENV)/has-lint
	@echo "$(CLANG_FORMAT)"; $(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	"$(BIN)/mypy"
	"$(BIN)/python" .ci/tidy.py $(CLANG_TIDY) $(BUILD)

format: $(VENV)/has-lint
	@echo "$(CLANG_FORMAT)"; $(CLANG_FORMAT) -i $(C_FILES)
	"$(BIN)/ruff" check --fix-only
	"$(BIN)/ruff" format

bench: build $(VENV)/has-bench
	"$(BIN)/python" benchmarks/race.py $(or $(ARGS),--write)

bench-export: build $(VENV)/has-bench
	"$(BIN)/python" benchmarks/exporting.py $(ARGS)

bench-memory bench-guards bench-shapes bench-train: bench-%: build $(VENV)/has-models
	"$(BIN)/python" benchmarks/$*.py $(ARGS)

sweep: build $(VENV)/has-models
	"$(BIN)/python" benchmarks/sweep.py $(or $(ARGS),--write docs/models.md)

# An editable install: Python is read from python/, and the extension is rebuilt here.
build build-tests: $(VENV)/has-build
	@echo "Building Stator in $(BUILD)"
	@$(PIP) install --no-build-isolation --no-deps --editable . \
	  --config-settings=build-dir=$(BUILD) \
	  --config-settings=cmake.define.STATOR_BUILD_TESTS=$(if $(filter build,$@),OFF,ON) \
	  --config-settings=cmake.define.STATOR_WARNINGS_ARE_ERRORS=$(WARNINGS_ARE_ERRORS)

$(VENV)/has-torch: requirements/torch.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) --requirement $<
	@touch $@

$(VENV)/has-test $(VENV)/has-bench: requirements/models.txt
$(VENV)/has-%: requirements/%.txt $(VENV)/has-torch
	$(PIP) install --requirement requirements/$*.txt
	@touch $@

clean:
	rm -rf build $(VENV)
