# Each target sets up what it needs in .venv, so any of them works on a fresh clone.
#
#   make demo [MODEL=name]    compile a model, check it against eager and time both
#   make test [ARGS=...]      the C tests, then pytest with ARGS
#   make test-sanitized       the same under the address and undefined-behaviour sanitizers
#   make test-threads         the C tests that start threads, under the thread sanitizer
#   make test-aarch64         the C tests of the kernels, cross-compiled and run under qemu-user
#   make fuzz [ARGS=...]      compare random programs with eager; also fuzz-sanitized
#   make fuzz-parsers         libFuzzer on graph text, model files, safetensors and .npy
#   make soak                 a million calls, ten thousand compilations, each allocation failed
#   make lint, make format    what CI checks; what can be mended by machine
#   make bench [ARGS=...]     race the peers, and rewrite docs/performance.md; also bench-memory,
#                             bench-guards, bench-scaling, bench-shapes, bench-train and bench-export
#   make sweep                try many transformers architectures, and rewrite docs/models.md
#
# PyPI's PyTorch for Linux brings several gigabytes of CUDA. To get the small CPU build instead,
# set TORCH_INDEX to the index that pytorch.org gives for it.

PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
CLANG ?= clang
CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy
WARNINGS_ARE_ERRORS ?= OFF
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
FORMATS ?= graph model safetensors npy

VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/make
PIP := "$(BIN)/python" -m pip --disable-pip-version-check --quiet
C_FILES = $(shell find include src tests benchmarks examples -name '*.[ch]')
export PATH := $(BIN):$(PATH)

configure = cmake -S . -B $(1) -G Ninja -DSTATOR_BUILD_EXTENSION=OFF -DSTATOR_BUILD_TESTS=ON \
  -DSTATOR_WARNINGS_ARE_ERRORS=$(WARNINGS_ARE_ERRORS)
FUZZERS := build/fuzzers
SANITIZED := build/sanitized
ALLOCATOR := allocator_may_return_null=1:malloc_context_size=6
# Python itself has no sanitizer, so the runtimes are preloaded. Its objects come from malloc, which
# shows a use of one that is freed.
SANITIZED_PYTHON = PYTHONMALLOC=malloc \
  ASAN_OPTIONS=$(ALLOCATOR):detect_leaks=0 \
  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
  "$(CURDIR)/$(SANITIZED)/venv/bin/python"
# The C tests that start threads.
THREADED ?= base|build|dense_attention|dense_fed|dense_matmul|dense_windows|executable_random|library|native

.PHONY: build build-tests build-sanitized clean demo lint format sweep
.PHONY: test test-aarch64 test-sanitized test-sanitized-short test-threads
.PHONY: fuzz fuzz-sanitized fuzz-parsers soak
.PHONY: bench bench-memory bench-guards bench-scaling bench-shapes bench-train bench-export
.NOTPARALLEL:

demo: build $(if $(MODEL),$(VENV)/has-models)
	"$(BIN)/python" examples/demo.py $(if $(MODEL),"$(MODEL)") $(ARGS)

test: build-tests $(VENV)/has-test
	"$(BIN)/ctest" --test-dir $(BUILD) --output-on-failure --no-tests=error
	"$(BIN)/python" -m pytest $(ARGS)

test-aarch64: $(VENV)/has-build
	$(call configure,build/aarch64) --toolchain tools/aarch64.cmake
	cmake --build build/aarch64
	ctest --test-dir build/aarch64 --output-on-failure --no-tests=error \
	  --tests-regex 'block|dense|executable|native|ordered|vector'

test-sanitized: build-sanitized
	ctest --test-dir $(SANITIZED) --output-on-failure --no-tests=error --parallel $(JOBS)
	$(SANITIZED_PYTHON) -m pytest $(or $(ARGS),-m "not pretrained")

# These spend most of their time in starting processes, or inside PyTorch and transformers.
SLOW := commands export_torch minify pretrained repros transformers
test-sanitized-short: build-sanitized
	ctest --test-dir $(SANITIZED) --output-on-failure --no-tests=error --parallel $(JOBS)
	$(SANITIZED_PYTHON) -m pytest $(SLOW:%=--ignore=tests/test_%.py) -k "not emitted_c and not flat"

fuzz-sanitized: build-sanitized
	cd tests && $(SANITIZED_PYTHON) -m fuzz $(ARGS)

test-threads: $(VENV)/has-build
	$(call configure,build/threads) -DSTATOR_SANITIZE=thread
	cmake --build build/threads --target $(addprefix test_,$(subst |, ,$(THREADED)))
	TSAN_OPTIONS=halt_on_error=1:die_after_fork=0 OMP_WAIT_POLICY=passive \
	  ctest --test-dir build/threads --output-on-failure --no-tests=error --parallel $(JOBS) \
	  --tests-regex '^test_($(THREADED))$$'

# What each fuzzer learns stays in corpus/, and what it finds goes to findings/.
fuzz-parsers: $(FUZZERS)/has-seeds
	CC=$(CLANG) $(call configure,$(FUZZERS)) -DSTATOR_SANITIZE=address,undefined -DSTATOR_BUILD_FUZZERS=ON
	cmake --build $(FUZZERS) --target fuzzers
	cd $(FUZZERS) && for format in $(FORMATS); do \
	  mkdir -p corpus/$$format findings && \
	  ASAN_OPTIONS=$(ALLOCATOR):max_allocation_size_mb=256:quarantine_size_mb=32 \
	  OMP_WAIT_POLICY=passive ./fuzz_$$format -max_total_time=600 -max_len=8192 -timeout=60 \
	    -print_final_stats=1 -artifact_prefix=findings/$$format- $(ARGS) \
	    corpus/$$format seeds/$$format || exit; \
	done

$(FUZZERS)/has-seeds: tests/fuzz/seeds.py tests/operator_cases.py | build $(VENV)/has-test
	cd tests && "$(BIN)/python" -m fuzz.seeds ../$(FUZZERS)/seeds
	@touch $@

fuzz: build $(VENV)/has-test
	cd tests && "$(BIN)/python" -m fuzz $(ARGS)

soak: build-tests $(VENV)/has-test
	$(BUILD)/test_library each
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

bench-memory bench-guards bench-scaling bench-shapes bench-train: bench-%: build $(VENV)/has-models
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

# An environment of its own, so that child processes and the `stator` command are sanitized too. It
# borrows the packages of .venv, but not the editable install.
build-sanitized: $(VENV)/has-build $(VENV)/has-test
	@echo "Building Stator in $(SANITIZED)"
	@"$(BIN)/python" -m venv --without-pip $(SANITIZED)/venv
	@"$(BIN)/python" -c 'import sys; print(*(p for p in sys.path if "-packages" in p), sep="\n")' \
	  > "$$(echo $(SANITIZED)/venv/lib/python*/site-packages)/borrowed.pth"
	@$(SANITIZED)/venv/bin/python -m pip --disable-pip-version-check --quiet install \
	  --no-build-isolation --no-deps --ignore-installed . \
	  --config-settings=build-dir=$(SANITIZED) --config-settings=install.strip=false \
	  --config-settings=cmake.define.STATOR_BUILD_TESTS=ON \
	  --config-settings=cmake.define.STATOR_SANITIZE=address,undefined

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
