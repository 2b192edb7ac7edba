/* Runs a dense problem on every instruction set and on teams of several sizes, and expects that
 * the result is a scalar float64 reference's, that it is the same for every team, that the epilogue
 * sees each element once and finished, and that nothing outside a tensor is touched. */
#ifndef STATOR_TESTS_DENSE_CHECK_H
#define STATOR_TESTS_DENSE_CHECK_H

#include "support/dense_problems.h"

/* Changes the random operands before they are used. */
typedef void DenseEdit(const DenseProblem *problem, void *const *data);

void dense_check(const DenseProblem *problem);
void dense_check_edited(const DenseProblem *problem, DenseEdit *edit);

/* An element of the result, and the sum of the magnitudes that went into it. */
typedef struct Expected {
  double value, magnitude;
} Expected;

/* Fills in the elements in row-major order. False without memory. */
bool dense_reference(const DenseProblem *problem, void *const *data, Expected *expected);

/* An element of any dtype that the kernels take. A bool is what it adds to a score. */
double dense_read(DType dtype, const void *data, int64_t offset);

/* The index and the offset of a tensor's element, from its row-major number. */
void dense_index(const DenseTensor *tensor, int64_t number, int64_t *index);
int64_t dense_offset(const DenseTensor *tensor, const int64_t *index);

/* No kernel waits for another worker, so one thread plays them all in turn. Under the thread
 * sanitizer each has a thread, which shows two of them meeting at one place. */
void dense_run_workers(const DensePlan *plan, const DenseCall *call, int workers,
                       struct Balance *balance);

#endif
