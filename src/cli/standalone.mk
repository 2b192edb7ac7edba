# Builds `run`. Without OpenMP: make OPENMP=
CFLAGS ?= -O2
OPENMP ?= $(shell echo 'int main(void) { return 0; }' | \
  $(CC) -fopenmp -include omp.h -x c -o /dev/null - 2>/dev/null && echo -fopenmp)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN)

# Results must not depend on whether a compiler chose to fuse a multiply with an add.
FLAGS = $(CFLAGS) -std=gnu11 -ffp-contract=off -fno-math-errno -fopenmp-simd -pthread $(OPENMP) \
  -Iruntime

SETS := portable $(if $(filter x86_64-% amd64-%,$(shell $(CC) -dumpmachine)),avx2 avx512)
SOURCES := model.c $(shell find runtime -name '*.c')
OBJECTS := $(patsubst %.c,build/%.o,$(filter-out %.simd.c,$(SOURCES)))

.DEFAULT_GOAL := run

# Vector code is built once for each instruction set, and the program chooses among them.
define instruction_set
OBJECTS += $(patsubst %.c,build/$1/%.o,$(filter %.simd.c,$(SOURCES)) $(wildcard kernels/$1/*.c))
FLAGS += -DHAS_$1
build/$1/%.o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(FLAGS) -fno-strict-aliasing $$($1_FLAGS) -c $$< -o $$@
endef
$(foreach set,$(SETS),$(eval $(call instruction_set,$(set))))

build/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

run: $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) $^ -lm -ldl -o $@

.PHONY: clean
clean:
	rm -rf build run

