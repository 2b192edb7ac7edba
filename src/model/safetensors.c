/* Reads and writes safetensors files. Reading trusts nothing in the header. */
#include "model/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/disk.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they lie in a file");

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

static const char METADATA_KEY[] = "__metadata__";

static const char *const SPELLINGS[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "BOOL",   [DTYPE_UINT8] = "U8",      [DTYPE_INT8] = "I8",
    [DTYPE_INT16] = "I16",   [DTYPE_INT32] = "I32",     [DTYPE_INT64] = "I64",
    [DTYPE_FLOAT16] = "F16", [DTYPE_BFLOAT16] = "BF16", [DTYPE_FLOAT32] = "F32",
    [DTYPE_FLOAT64] = "F64", [DTYPE_COMPLEX64] = "C64",
};

static size_t packed_bytes(const Ndarray *array) {
  return (size_t)ndarray_count(array) * dtype_bytes(array->dtype);
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const NamedArray *)a)->name, ((const NamedArray *)b)->name);
}

static Status sort_by_name(NamedArray *tensors, uint32_t count, Error *error) {
  qsort(tensors, count, sizeof *tensors, compare_names);
  for (uint32_t i = 1; i < count; i++) {
    if (compare_names(&tensors[i - 1], &tensors[i]) != 0) continue;
    return error_set(error, STATUS_INVALID, "two tensors are named `%s`", tensors[i].name);
  }
  return STATUS_OK;
}

/* ---- Reading ---- */

typedef struct Extent {
  int64_t begin, end;
} Extent;

static int compare_extents(const void *a, const void *b) {
  const Extent *x = a, *y = b;
  if (x->begin != y->begin) return x->begin < y->begin ? -1 : 1;
  return (x->end > y->end) - (x->end < y->end);
}

static bool holds_only(const Json *parent, JsonKind kind) {
  for (const Json *item = parent->first; item; item = item->next) {
    if (item->kind != kind || item->integer < 0) return false;
  }
  return true;
}

static bool find_dtype(const char *spelling, DType *dtype) {
  for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype) {
    if (SPELLINGS[*dtype] && strcmp(SPELLINGS[*dtype], spelling) == 0) return true;
  }
  return false;
}

static Status read_tensor(const Json *entry, Arena *arena, NamedArray *tensor, Extent *extent,
                          Error *error) {
  const Json *dtype = json_member(entry, "dtype", JSON_STRING);
  const Json *shape = json_member(entry, "shape", JSON_ARRAY);
  const Json *offsets = json_member(entry, "data_offsets", JSON_ARRAY);
  if (!dtype || !shape || !offsets || offsets->count != 2 || !holds_only(shape, JSON_INTEGER) ||
      !holds_only(offsets, JSON_INTEGER) ||
      offsets->first->integer > offsets->first->next->integer) {
    return error_set(error, STATUS_INVALID, "it is corrupt: the entry for `%s` is malformed",
                     entry->key);
  }
  *extent = (Extent){offsets->first->integer, offsets->first->next->integer};
  tensor->name = entry->key;
  Ndarray *array = &tensor->array;
  if (shape->count > MAX_RANK || !find_dtype(dtype->string, &array->dtype)) {
    Text obstacle = {0};
    text_append(&obstacle, "%s with %" PRIu32 " dimensions", dtype->string, shape->count);
    tensor->obstacle = arena_copy_string(arena, text_string(&obstacle));
    text_release(&obstacle);
    return tensor->obstacle ? STATUS_OK : error_no_memory(error);
  }
  for (const Json *size = shape->first; size; size = size->next) {
    array->sizes[array->rank++] = size->integer;
  }
  if (ndarray_make_row_major(array) &&
      packed_bytes(array) == (size_t)(extent->end - extent->begin)) {
    return STATUS_OK;
  }
  return error_set(error, STATUS_INVALID, "it is corrupt: the sizes of `%s` do not fit its bytes",
                   entry->key);
}

static Status check_extents(Extent *extents, uint32_t count, size_t length, Error *error) {
  qsort(extents, count, sizeof *extents, compare_extents);
  int64_t end = 0;
  for (uint32_t i = 0; i < count; end = extents[i++].end) {
    if (extents[i].begin == end) continue;
    return error_set(error, STATUS_INVALID, "it is corrupt: its tensors overlap or leave a gap");
  }
  if ((size_t)end == length) return STATUS_OK;
  return error_set(error, STATUS_INVALID,
                   "it is %s: its header promises %" PRId64 " bytes of tensors, and %zu follow",
                   (size_t)end > length ? "truncated" : "corrupt", end, length);
}

static Status read_entries(const Json *header, const char *data, size_t length, Safetensors *file,
                           Error *error) {
  file->tensors = ARENA_NEW(&file->arena, NamedArray, header->count + 1);
  Extent *extents = ARENA_NEW(&file->arena, Extent, header->count + 1);
  if (!file->tensors || !extents) return error_no_memory(error);
  for (const Json *entry = header->first; entry; entry = entry->next) {
    if (strcmp(entry->key, METADATA_KEY) != 0) {
      NamedArray *tensor = &file->tensors[file->count];
      Extent *extent = &extents[file->count++];
      TRY(read_tensor(entry, &file->arena, tensor, extent, error));
      if ((size_t)extent->end <= length) tensor->array.data = (char *)data + extent->begin;
    } else if (!file->metadata && entry->kind == JSON_OBJECT && holds_only(entry, JSON_STRING)) {
      file->metadata = entry;
    } else if (entry->kind != JSON_NULL) {
      return error_set(error, STATUS_INVALID, "it is corrupt: its metadata is malformed");
    }
  }
  TRY(check_extents(extents, file->count, length, error));
  return sort_by_name(file->tensors, file->count, error);
}

Status safetensors_read(const char *bytes, size_t length, Safetensors *file, Error *error) {
  *file = (Safetensors){0};
  if (length <= LENGTH_BYTES) {
    return error_set(error, STATUS_INVALID, "it is truncated: it has only %zu bytes", length);
  }
  uint64_t header_bytes;
  memcpy(&header_bytes, bytes, LENGTH_BYTES);
  const char *text = bytes + LENGTH_BYTES;
  size_t rest = length - LENGTH_BYTES;
  if (!text[0] || !strchr("{ \t\r\n", text[0])) {
    return error_set(error, STATUS_INVALID, "it does not begin with a safetensors header");
  }
  if (header_bytes > MAX_HEADER_BYTES) {
    return error_set(error, STATUS_INVALID,
                     "it does not begin with a safetensors header, which has at most 100 MB");
  }
  if (header_bytes > rest) {
    return error_set(error, STATUS_INVALID, "it is truncated: it ends within its header");
  }
  const Json *header = NULL;
  if (json_parse(text, header_bytes, &file->arena, &header, error)) {
    return error_prefix(error, "it is corrupt: in its header");
  }
  if (header->kind != JSON_OBJECT) {
    return error_set(error, STATUS_INVALID, "it is corrupt: its header is not an object");
  }
  return read_entries(header, text + header_bytes, rest - header_bytes, file, error);
}

void safetensors_release(Safetensors *file) {
  arena_release(&file->arena);
  *file = (Safetensors){0};
}

const NamedArray *safetensors_find(const Safetensors *file, const char *name) {
  NamedArray key = {.name = name};
  return file->count ? bsearch(&key, file->tensors, file->count, sizeof key, compare_names) : NULL;
}

/* ---- Writing ---- */

static size_t alignment_of(const NamedArray *tensor) {
  size_t bytes = packed_bytes(&tensor->array) | MEMORY_LINE_BYTES;
  return bytes & -bytes;
}

/* The format allows no padding, so the order alone aligns the tensors. */
static int compare_places(const void *a, const void *b) {
  size_t first = alignment_of(a), second = alignment_of(b);
  return first == second ? compare_names(a, b) : first > second ? -1 : 1;
}

static void print_header(const NamedArray *tensors, uint32_t count, const Metadatum *metadata,
                         uint32_t metadata_count, Text *header) {
  text_append(header, "{\"%s\":{", METADATA_KEY);
  for (uint32_t i = 0; i < metadata_count; i++) {
    text_append(header, "%s\"%s\":", i ? "," : "", metadata[i].key);
    json_print_string(metadata[i].value, header);
  }
  text_append(header, "}");
  size_t offset = 0;
  for (uint32_t i = 0; i < count; i++) {
    const Ndarray *array = &tensors[i].array;
    text_append(header, ",");
    json_print_string(tensors[i].name, header);
    text_append(header, ":{\"dtype\":\"%s\",\"shape\":[", SPELLINGS[array->dtype]);
    for (int d = 0; d < array->rank; d++) {
      text_append(header, "%s%" PRId64, d ? "," : "", array->sizes[d]);
    }
    text_append(header, "],\"data_offsets\":[%zu,%zu]}", offset, offset + packed_bytes(array));
    offset += packed_bytes(array);
  }
  text_append(header, "}");
  size_t excess = (LENGTH_BYTES + header->length) % MEMORY_LINE_BYTES;
  text_append(header, "%*s", excess ? MEMORY_LINE_BYTES - (int)excess : 0, "");
}

static void write_array(Draft *draft, const Ndarray *array) {
  Ndarray packed = *array;
  if (ndarray_is_row_major(array)) {
    draft_write(draft, array->data, packed_bytes(array));
  } else if (ndarray_make_row_major(&packed) && ndarray_allocate(&packed)) {
    ndarray_copy(&packed, array);
    draft_write(draft, packed.data, packed_bytes(array));
    memory_free(packed.data);
  } else {
    draft->failure = ENOMEM;
  }
}

static Status order_for_writing(NamedArray *tensors, uint32_t count, Error *error) {
  for (uint32_t i = 0; i < count; i++) {
    if (!SPELLINGS[tensors[i].array.dtype] || strcmp(tensors[i].name, METADATA_KEY) == 0) {
      return error_set(error, STATUS_UNSUPPORTED, "safetensors cannot hold a %s tensor named `%s`",
                       dtype_name(tensors[i].array.dtype), tensors[i].name);
    }
  }
  TRY(sort_by_name(tensors, count, error));
  qsort(tensors, count, sizeof *tensors, compare_places);
  return STATUS_OK;
}

static Status write_file(const char *path, const Text *header, const NamedArray *tensors,
                         uint32_t count, Error *error) {
  if (header->failed) return error_no_memory(error);
  if (header->length > MAX_HEADER_BYTES) {
    return error_set(error, STATUS_UNSUPPORTED, "its header would exceed safetensors' 100 MB");
  }
  Draft draft = draft_begin(path);
  draft_write(&draft, &(uint64_t){header->length}, LENGTH_BYTES);
  draft_write(&draft, header->characters, header->length);
  for (uint32_t i = 0; i < count && !draft.failure; i++) write_array(&draft, &tensors[i].array);
  return draft_commit(&draft, error);
}

Status safetensors_write(const char *path, const NamedArray *tensors, uint32_t count,
                         const Metadatum *metadata, uint32_t metadata_count, Error *error) {
  NamedArray *ordered = memory_allocate(((size_t)count + 1) * sizeof *ordered);
  if (!ordered) return error_no_memory(error);
  for (uint32_t i = 0; i < count; i++) ordered[i] = tensors[i];
  Text header = {0};
  Status status = order_for_writing(ordered, count, error);
  if (status == STATUS_OK) {
    print_header(ordered, count, metadata, metadata_count, &header);
    status = write_file(path, &header, ordered, count, error);
  }
  text_release(&header);
  memory_free(ordered);
  return status;
}
