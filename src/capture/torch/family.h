/* A program that needs gradients and has symbolic sizes stands for a family of programs with fixed
 * ones. What is saved, how it is laid out and where the backward pass is cut all depend on sizes,
 * as plans do, so each member is differentiated and planned when its sizes first come. */
#ifndef STATOR_CAPTURE_TORCH_FAMILY_H
#define STATOR_CAPTURE_TORCH_FAMILY_H

#include "capture/torch/program.h"

/* Gives the program its `family`, with a member for the recorded sizes, or else its `refusal`. */
int family_create(Program *program);
void family_destroy(struct Family *family); /* takes NULL */
int family_traverse(const struct Family *family, visitproc visit, void *arg);

/* The member for the recorded sizes, or the program itself if it has no family. */
const Program *family_first(const Program *program);

/* `program_run` on the member for these symbols. */
ProgramOutcome family_run(Program *program, PyObject *const *inputs, void *const *data,
                          int64_t *symbols, PyObject **outputs);

#endif
