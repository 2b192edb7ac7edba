/* Prints the float32 operations per second of all threads at their fastest. report.py builds it for
 * the machine at hand; it shares nothing with the kernels that it is the measure of. */
#include <omp.h>
#include <stdio.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

/* Enough independent sums to hide the latency, and few enough for sixteen registers. */
enum { CHAINS = 14, STEPS = 1 << 17, TRIES = 2000 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float opaque = 0.5F;

static void multiply_and_add(void) {
  Vector sums[CHAINS], factor = (Vector){0} + opaque;
  for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 16
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
  }
  volatile Vector kept;
  for (int i = 0; i < CHAINS; i++) kept = sums[i];
  (void)kept;
}

int main(void) {
  double best = 0;
  for (int try = 0; try < TRIES; try++) {
    double start = omp_get_wtime();
#pragma omp parallel
    multiply_and_add();
    double rate = 2.0 * LANES * CHAINS * STEPS * omp_get_max_threads() / (omp_get_wtime() - start);
    if (rate > best) best = rate;
  }
  printf("%g\n", best);
  return 0;
}
