/* Runs models that were exported from PyTorch, with neither Python nor PyTorch.
 *
 *   StatorError error;
 *   StatorModel *model;
 *   if (stator_model_load("model.stator", &model, &error)) puts(error.message);
 *   StatorTensor input = stator_tensor_wrap(pixels, STATOR_FLOAT32, 4, shape), output = {0};
 *   if (stator_model_run(model, &input, 1, &output, 1, &error)) puts(error.message);
 *   stator_tensor_release(&output);
 *   stator_model_destroy(model);
 *
 * No function exits, aborts or prints. Any number of threads may use one model at once. */
#ifndef STATOR_H
#define STATOR_H

#include <stdint.h>

#if defined(__GNUC__) && !defined(STATOR_API)
#define STATOR_API __attribute__((visibility("default")))
#elif !defined(STATOR_API)
#define STATOR_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.1.0", and the newest version of model files that it reads. */
STATOR_API const char *stator_version(void);
STATOR_API int stator_format_version(void);

/* ---- Errors ---- */

typedef enum StatorStatus {
  STATOR_OK = 0,
  STATOR_NO_MEMORY = 1,
  STATOR_SYSTEM_ERROR = 2, /* a file could not be read */
  STATOR_BAD_MODEL = 3,    /* the file is truncated, corrupt or no model */
  STATOR_UNSUPPORTED = 4,  /* the file is of a newer version, or needs an operator of PyTorch's */
  STATOR_BAD_ARGUMENT = 5, /* a tensor does not fit the signature, or a call is malformed */
  STATOR_BAD_DATA = 6,     /* an index is out of range, or one of the model's checks failed */
  STATOR_INTERNAL_ERROR = 7
} StatorStatus;

/* Written only on failure. Each function that takes one also takes NULL. */
typedef struct StatorError {
  StatorStatus status;
  char message[512];
} StatorError;

/* ---- Tensors ----
 *
 * A StatorTensor is DLPack's DLTensor: that very type if dlpack.h was included first, and otherwise
 * one laid out like it. Only memory of the CPU is taken. */

#ifdef DLPACK_DLPACK_H_
typedef DLDataType StatorDataType;
typedef DLTensor StatorTensor;
#else
typedef struct StatorDataType {
  uint8_t code; /* 0 signed, 1 unsigned, 2 float, 4 bfloat, 5 complex, 6 bool */
  uint8_t bits;
  uint16_t lanes; /* 1 */
} StatorDataType;

typedef struct StatorTensor {
  void *data;
  struct {
    int32_t device_type; /* 1, the CPU */
    int32_t device_id;
  } device;
  int32_t ndim;
  StatorDataType dtype;
  int64_t *shape;
  int64_t *strides; /* in elements; NULL means row-major */
  uint64_t byte_offset;
} StatorTensor;
#endif

static inline StatorDataType stator_data_type(uint8_t code, uint8_t bits) {
  StatorDataType dtype = {code, bits, 1};
  return dtype;
}

#define STATOR_BOOL stator_data_type(6, 8)
#define STATOR_UINT8 stator_data_type(1, 8)
#define STATOR_INT8 stator_data_type(0, 8)
#define STATOR_INT16 stator_data_type(0, 16)
#define STATOR_INT32 stator_data_type(0, 32)
#define STATOR_INT64 stator_data_type(0, 64)
#define STATOR_FLOAT16 stator_data_type(2, 16)
#define STATOR_BFLOAT16 stator_data_type(4, 16)
#define STATOR_FLOAT32 stator_data_type(2, 32)
#define STATOR_FLOAT64 stator_data_type(2, 64)

/* A row-major tensor that borrows `data` and `shape`. */
STATOR_API StatorTensor stator_tensor_wrap(void *data, StatorDataType dtype, int32_t ndim,
                                           int64_t *shape);

/* Frees an output that `stator_model_run` allocated, and zeroes it. Takes a zeroed one too. */
STATOR_API void stator_tensor_release(StatorTensor *tensor);

/* ---- Models ---- */

typedef struct StatorModel StatorModel;

/* Maps the file, which must not be changed in place while the model lives. Runs no code from it. */
STATOR_API StatorStatus stator_model_load(const char *path, StatorModel **model,
                                          StatorError *error);
/* Takes NULL. No run may be under way; outputs stay valid. */
STATOR_API void stator_model_destroy(StatorModel *model);

/* How many threads each later run may use. 0, the default, is OpenMP's setting. */
STATOR_API void stator_model_set_threads(StatorModel *model, int threads);

/* One dimension of an input or an output. */
typedef struct StatorDimension {
  int64_t size;     /* -1 if it varies */
  const char *text; /* "8", "batch" or "length + 1" */
} StatorDimension;

/* An input or an output. Later releases may add fields at its end. */
typedef struct StatorPort {
  const char *name;
  StatorDataType dtype;
  int32_t ndim;
  const StatorDimension *dimensions;
  int32_t is_written; /* an input that each run overwrites in place */
} StatorPort;

/* A size that varies. Later releases may add fields at its end. */
typedef struct StatorSymbol {
  const char *name;
  int64_t min, max; /* both included; INT64_MIN and INT64_MAX stand for no bound */
} StatorSymbol;

/* What these return belongs to the model, and is NULL for an index out of range. */
STATOR_API int stator_model_input_count(const StatorModel *model);
STATOR_API int stator_model_output_count(const StatorModel *model);
STATOR_API int stator_model_symbol_count(const StatorModel *model);
STATOR_API const StatorPort *stator_model_input(const StatorModel *model, int index);
STATOR_API const StatorPort *stator_model_output(const StatorModel *model, int index);
STATOR_API const StatorSymbol *stator_model_symbol(const StatorModel *model, int index);

/* Fills `shape`, which has room for the output's `ndim`, with the sizes that it will have for
 * inputs of these sizes, whose data is not read. A size that depends on data is -1. */
STATOR_API StatorStatus stator_model_output_shape(const StatorModel *model,
                                                  const StatorTensor *inputs, int input_count,
                                                  int index, int64_t *shape, StatorError *error);

/* Runs the model. Inputs may have any strides; one that is written may overlap no other.
 *
 * Each output is either the caller's own tensor, of the right dtype and sizes and with any strides,
 * or is zeroed; the run then makes it a new row-major tensor, for `stator_tensor_release`. An
 * output may be the memory of an input.
 *
 * A run that fails writes no output. Nor does it overwrite an input or a buffer, unless what fails
 * is the delivery of its results: memory runs out, or a size that depends on data does not fit the
 * caller's tensor. A model that updates buffers keeps them from run to run, and its runs take
 * turns. */
STATOR_API StatorStatus stator_model_run(StatorModel *model, const StatorTensor *inputs,
                                         int input_count, StatorTensor *outputs, int output_count,
                                         StatorError *error);

#ifdef __cplusplus
}
#endif

#endif
