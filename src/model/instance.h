/* A model file that is compiled and ready to run on plain memory, with no host behind it. */
#ifndef STATOR_MODEL_INSTANCE_H
#define STATOR_MODEL_INSTANCE_H

#include <pthread.h>
#include <stdatomic.h>

#include "ir/strided.h"
#include "model/model.h"

enum { INSTANCE_MAX_THREADS = 1024 };

typedef struct Instance {
  ModelFile file;
  Executable *executable;
  Ndarray *weights; /* the file's own, or copies of those that are written or laid out anew */
  bool has_state;   /* some weight is written, so runs hold `lock` */
  pthread_mutex_t lock;
  atomic_int threads; /* 0 for OpenMP's setting */
  /* As in Host, for every plan that a run goes through; or NULL. */
  double *(*step_seconds)(void *profile, const Executable *part);
  void *profile;
} Instance;

/* Refuses, by name, operators that only PyTorch can run. An error begins with the path. */
Status instance_create(const char *path, const CompileOptions *options, Instance **instance,
                       Error *error);
void instance_destroy(Instance *instance);

static inline const Signature *instance_signature(const Instance *instance) {
  return &instance->file.model.signature;
}

/* Takes one array, of any strides, per input of the signature. On success each output has eager's
 * strides and data for `memory_free`; otherwise nothing was written. */
Status instance_run(Instance *instance, const Ndarray *inputs, Ndarray *outputs, Error *error);

/* Runs a bare graph with the plain evaluator, regions included. It has no symbols and overwrites no
 * input, and the inputs have its strides. */
Status instance_evaluate(const Graph *graph, const Strided *inputs, const Strided *outputs,
                         Error *error);

#endif
