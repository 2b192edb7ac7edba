
CFLAGS ?= -O2
# Without OpenMP: make OPENMP=
OPENMP ?= $(shell echo 'int main(void) { return 0; }' | \
  $(CC) -fopenmp -include omp.h -x c -o /dev/null - 2>/dev/null && echo -fopenmp)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN)

# Results must not depend on whether a compiler chose to fuse a multiply with an add.
FLAGS = $(CFLAGS) -std=gnu11 -ffp-contract=off -fno-math-errno -fopenmp-simd -pthread $(OPENMP) \
  -Iruntime -DSTATOR_ONLY_SET=$(SET) -DHAS_$(SET)

SOURCES := $(wildcard kernels/$(SET)/*.c) model.c $(shell find runtime -name '*.c')
OBJECTS := $(SOURCES:%.c=build/$(SET)/%.o)
VECTOR_OBJECTS := $(filter %.simd.o build/$(SET)/kernels/%,$(OBJECTS))
# These run once for each size, so they are built for a short wait rather than for speed.
PLANNING_OBJECTS := $(filter $(foreach part,cli emit lower,build/$(SET)/runtime/$(part)/%),$(OBJECTS))

run: $(VECTOR_OBJECTS) $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) $^ -lm -ldl -o $@

$(VECTOR_OBJECTS): OWN_FLAGS = $($(SET)_FLAGS) -fno-strict-aliasing
$(PLANNING_OBJECTS): OWN_FLAGS = -O0

build/$(SET)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(OWN_FLAGS) -c $< -o $@

.PHONY: clean
clean:
	rm -rf build run
