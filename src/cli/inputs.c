/* Matches files with a model's inputs. */
#include "cli/inputs.h"

#include <stdio.h>
#include <string.h>

#include "ir/element.h"
#include "model/disk.h"
#include "model/npy.h"
#include "model/safetensors.h"

static Status create(const Signature *signature, Inputs *inputs, Error *error) {
  *inputs = (Inputs){memory_allocate(((size_t)signature->inputs.count + 1) * sizeof(Ndarray)), 0};
  if (!inputs->arrays) return error_no_memory(error);
  inputs->count = signature->inputs.count;
  return STATUS_OK;
}

void inputs_release(Inputs *inputs) {
  for (uint32_t i = 0; i < inputs->count; i++) memory_free(inputs->arrays[i].data);
  memory_free(inputs->arrays);
}

/* NumPy's defaults are float64 and, on some systems, int32. */
static Status keep(const Port *port, const Ndarray *found, Ndarray *kept, Error *error) {
  DType wanted = port->type->dtype;
  *kept = *found;
  kept->data = NULL;
  if ((found->dtype == DTYPE_FLOAT64 && wanted == DTYPE_FLOAT32) ||
      (found->dtype == DTYPE_INT32 && wanted == DTYPE_INT64)) {
    Text name = {0};
    name_print(port->name, &name);
    fprintf(stderr, "note: input `%s` was converted from %s to %s\n", text_string(&name),
            dtype_name(found->dtype), dtype_name(wanted));
    text_release(&name);
    kept->dtype = wanted;
  }
  if (!ndarray_make_row_major(kept) || !ndarray_allocate(kept)) return error_no_memory(error);
  ndarray_copy(kept, found);
  return STATUS_OK;
}

static Status read_npy(const Mapping *mapping, const Port *port, Ndarray *kept, Error *error) {
  Arena arena = {0};
  Ndarray found;
  Status status = npy_read(mapping->bytes, mapping->length, &arena, &found, error);
  if (status == STATUS_OK) status = keep(port, &found, kept, error);
  arena_release(&arena);
  return status == STATUS_OK ? status : error_prefix(error, "for input `%s`", port->name);
}

static Status refuse_missing(const Safetensors *file, const Port *port, Error *error) {
  Text names = {0};
  for (uint32_t i = 0; i < file->count; i++) {
    text_append(&names, "%s`%s`", i ? ", " : "", file->tensors[i].name);
  }
  error_set(error, STATUS_INVALID, "it has no tensor for input `%s`; it has %s", port->name,
            file->count ? text_string(&names) : "none");
  text_release(&names);
  return STATUS_INVALID;
}

static Status read_safetensors(const Mapping *mapping, const Ports *ports, Inputs *inputs,
                               Error *error) {
  Safetensors file;
  Status status = safetensors_read(mapping->bytes, mapping->length, &file, error);
  for (uint32_t i = 0; status == STATUS_OK && i < ports->count; i++) {
    const Port *port = &ports->items[i];
    const NamedArray *found = safetensors_find(&file, port->name);
    if (!found) {
      status = refuse_missing(&file, port, error);
    } else if (found->obstacle) {
      status = error_set(error, STATUS_INVALID, "input `%s`: expected %s, found %s", port->name,
                         dtype_name(port->type->dtype), found->obstacle);
    } else {
      status = keep(port, &found->array, &inputs->arrays[i], error);
    }
  }
  safetensors_release(&file);
  return status;
}

static Status refuse_count(const Ports *ports, int given, Error *error) {
  Text names = {0};
  for (uint32_t i = 0; i < ports->count; i++) {
    text_append(&names, "%s`%s`", i ? ", " : " (", ports->items[i].name);
  }
  error_set(error, STATUS_INVALID, "the model takes %u input%s%s%s, and %d %s given", ports->count,
            ports->count == 1 ? "" : "s", text_string(&names), ports->count ? ")" : "", given,
            given == 1 ? "was" : "were");
  text_release(&names);
  return STATUS_INVALID;
}

static bool is_named_npy(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && strcmp(dot, ".npy") == 0;
}

/* As `numpy.savez` and `torch.save` write. */
static bool is_archive(const Mapping *mapping) {
  static const char MAGIC[] = "PK\3\4";
  return mapping->length >= strlen(MAGIC) && memcmp(mapping->bytes, MAGIC, strlen(MAGIC)) == 0;
}

static Status refuse_archive(Error *error) {
  return error_set(error, STATUS_INVALID,
                   "it is an archive; save each input with numpy.save, or all as safetensors");
}

Status inputs_read(const Signature *signature, const Options *options, Inputs *inputs,
                   Error *error) {
  const Ports *ports = &signature->inputs;
  TRY(create(signature, inputs, error));
  bool is_one_each = (uint32_t)options->input_count == ports->count;
  if (options->input_count != 1 && !is_one_each) {
    return refuse_count(ports, options->input_count, error);
  }
  for (int i = 0; i < options->input_count; i++) {
    const char *path = options->inputs[i];
    Mapping mapping;
    if (mapping_open(path, &mapping, error)) return error_prefix(error, "%s", path);
    bool is_npy = options->input_count > 1 || npy_has_magic(mapping.bytes, mapping.length) ||
                  is_named_npy(path);
    Status status = is_archive(&mapping) ? refuse_archive(error)
                    : !is_npy            ? read_safetensors(&mapping, ports, inputs, error)
                    : is_one_each ? read_npy(&mapping, &ports->items[i], &inputs->arrays[i], error)
                                  : refuse_count(ports, 1, error);
    mapping_release(&mapping);
    if (status != STATUS_OK) return error_prefix(error, "%s", path);
  }
  return STATUS_OK;
}

bool array_invent(const Type *type, uint64_t seed, Ndarray *array) {
  enum { STEPS = 1024 };
  if (!ndarray_of_type(type, NULL, array) || !ndarray_allocate(array)) return false;
  size_t bytes = ndarray_span_bytes(array);
  memset(array->data, 0, bytes);
  if (dtype_category(type->dtype) == DTYPE_OPAQUE) return true;
  for (size_t at = 0; at < bytes; at += dtype_bytes(type->dtype)) {
    Element element = {.integer = 1};
    if (dtype_is_floating(type->dtype)) {
      element.real = (double)(hash_combine(seed, at) % (2 * STEPS + 1)) / STEPS - 1;
    }
    element_store(type->dtype, array->data + at, element);
  }
  return true;
}

Status inputs_invent(const Signature *signature, Inputs *inputs, Error *error) {
  TRY(create(signature, inputs, error));
  for (uint32_t i = 0; i < inputs->count; i++) {
    if (!array_invent(signature->inputs.items[i].type, i, &inputs->arrays[i])) {
      return error_no_memory(error);
    }
  }
  return STATUS_OK;
}
