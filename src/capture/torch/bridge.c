#include "capture/torch/bridge.h"

#include "capture/torch/classify.h"
#include "capture/torch/failure/failure.h"
#include "capture/torch/library.h"
#include "capture/torch/listing.h"
#include "capture/torch/tensor.h"
#include "capture/torch/training.h"

int bridge_initialize(PyObject *module) {
  if (library_initialize() < 0 || tensor_initialize() < 0 || ambient_initialize() < 0 ||
      classify_initialize() < 0 || mode_initialize() < 0 || failure_initialize(module) < 0 ||
      training_initialize(module) < 0) {
    return -1;
  }
  return listing_initialize(module);
}
