/* Reads an .npy file, whose header is a Python dict with three keys. */
#include "model/npy.h"

#include <string.h>

static const char MAGIC[] = "\x93NUMPY";

enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION_BYTES = 2, NEWEST_VERSION = 3, WORD_BYTES = 32 };
enum { MAX_HEADER_BYTES = 1 << 20 };

static const char *const SPELLINGS[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "b1",      [DTYPE_UINT8] = "u1",       [DTYPE_INT8] = "i1",
    [DTYPE_INT16] = "i2",     [DTYPE_INT32] = "i4",       [DTYPE_INT64] = "i8",
    [DTYPE_FLOAT16] = "f2",   [DTYPE_FLOAT32] = "f4",     [DTYPE_FLOAT64] = "f8",
    [DTYPE_COMPLEX64] = "c8", [DTYPE_COMPLEX128] = "c16",
};

typedef struct Header {
  const char *at, *end;
  char descriptor[WORD_BYTES];
  bool has_order, is_fortran, has_shape;
} Header;

static bool take(Header *header, const char *spelling) {
  size_t length = strlen(spelling);
  while (header->at < header->end && (*header->at == ' ' || *header->at == '\n')) header->at++;
  if ((size_t)(header->end - header->at) < length || memcmp(header->at, spelling, length) != 0) {
    return false;
  }
  header->at += length;
  return true;
}

static bool take_string(Header *header, char word[WORD_BYTES]) {
  if (!take(header, "'") && !take(header, "\"")) return false;
  const char *closer = memchr(header->at, header->at[-1], (size_t)(header->end - header->at));
  if (!closer || closer - header->at >= WORD_BYTES) return false;
  memset(word, 0, WORD_BYTES);
  memcpy(word, header->at, (size_t)(closer - header->at));
  header->at = closer + 1;
  return true;
}

static bool take_size(Header *header, int64_t *size) {
  take(header, "");
  const char *first = header->at;
  for (*size = 0; header->at < header->end && *header->at >= '0' && *header->at <= '9';) {
    if (*size >= INT64_MAX / 10) return false;
    *size = *size * 10 + (*header->at++ - '0');
  }
  if (header->at == first) return false;
  take(header, "L"); /* as Python 2 wrote them */
  return true;
}

/* The rank may come out above the most that an array holds. */
static bool take_shape(Header *header, Ndarray *array) {
  if (!take(header, "(")) return false;
  for (array->rank = 0; !take(header, ")");) {
    if (!take_size(header, &array->sizes[array->rank++ % MAX_RANK])) return false;
    if (!take(header, ",")) return take(header, ")");
  }
  return true;
}

static bool take_item(Header *header, Ndarray *array) {
  char key[WORD_BYTES];
  if (!take_string(header, key) || !take(header, ":")) return false;
  if (strcmp(key, "descr") == 0) return take_string(header, header->descriptor);
  if (strcmp(key, "shape") == 0) return header->has_shape = take_shape(header, array);
  header->is_fortran = take(header, "True");
  header->has_order = header->is_fortran || take(header, "False");
  return header->has_order && strcmp(key, "fortran_order") == 0;
}

static bool take_dict(Header *header, Ndarray *array) {
  if (!take(header, "{")) return false;
  while (!take(header, "}")) {
    if (!take_item(header, array)) return false;
    if (!take(header, ",")) return take(header, "}");
  }
  return true;
}

static Status read_header(Header *header, Ndarray *array, Error *error) {
  if (!take_dict(header, array) || !take(header, "") || header->at != header->end ||
      !header->descriptor[0] || !header->has_order || !header->has_shape) {
    return error_set(error, STATUS_INVALID, "its header does not describe a plain array");
  }
  if (array->rank > MAX_RANK) {
    return error_set(error, STATUS_UNSUPPORTED, "it has more than %d dimensions", MAX_RANK);
  }
  const char *spelling = header->descriptor + (strchr("<>|=", header->descriptor[0]) != NULL);
  for (array->dtype = 0; array->dtype < DTYPE_COUNT; array->dtype++) {
    if (SPELLINGS[array->dtype] && strcmp(SPELLINGS[array->dtype], spelling) == 0) return STATUS_OK;
  }
  return error_set(error, STATUS_UNSUPPORTED, "no model takes its dtype, `%s`", header->descriptor);
}

static void make_column_major(Ndarray *array) {
  int64_t stride = 1;
  for (int d = 0; d < array->rank; stride *= array->sizes[d++]) array->strides[d] = stride;
}

static Status swap_bytes(Ndarray *array, size_t length, Arena *arena, Error *error) {
  size_t width = dtype_bytes(array->dtype) / (dtype_category(array->dtype) == DTYPE_OPAQUE ? 2 : 1);
  char *swapped = arena_allocate(arena, length + 1, 1);
  if (!swapped) return error_no_memory(error);
  for (size_t i = 0; i < length; i++) swapped[i] = array->data[i ^ (width - 1)];
  array->data = swapped;
  return STATUS_OK;
}

bool npy_has_magic(const char *bytes, size_t length) {
  return length >= MAGIC_BYTES && memcmp(bytes, MAGIC, MAGIC_BYTES) == 0;
}

Status npy_read(const char *bytes, size_t length, Arena *arena, Ndarray *array, Error *error) {
  *array = (Ndarray){0};
  if (!npy_has_magic(bytes, length)) return error_set(error, STATUS_INVALID, "it is no .npy file");
  int version = length > MAGIC_BYTES ? (unsigned char)bytes[MAGIC_BYTES] : 1;
  if (version < 1 || version > NEWEST_VERSION) {
    return error_set(error, STATUS_UNSUPPORTED, "it is an .npy file of the unknown version %d",
                     version);
  }
  size_t count_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  size_t begin = MAGIC_BYTES + VERSION_BYTES + count_bytes;
  uint32_t header_bytes = 0;
  if (length >= begin) memcpy(&header_bytes, bytes + begin - count_bytes, count_bytes);
  if (header_bytes > MAX_HEADER_BYTES)
    return error_set(error, STATUS_INVALID, "the header of an .npy file has at most 1 MiB");
  if (length < begin + header_bytes) {
    return error_set(error, STATUS_INVALID, "it is truncated: it ends within its header");
  }
  Header header = {.at = bytes + begin, .end = bytes + begin + header_bytes};
  TRY(read_header(&header, array, error));
  if (!ndarray_make_row_major(array)) return error_set(error, STATUS_INVALID, "it is too large");
  size_t needed = ndarray_span_bytes(array);
  size_t present = length - begin - header_bytes;
  if (present < needed) {
    return error_set(error, STATUS_INVALID,
                     "it is truncated: its header promises %zu bytes of elements, and %zu follow",
                     needed, present);
  }
  array->data = (char *)header.end;
  if (header.is_fortran) make_column_major(array);
  return header.descriptor[0] == '>' ? swap_bytes(array, needed, arena, error) : STATUS_OK;
}
