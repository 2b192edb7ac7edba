/* Classifies one image, into a tensor of the caller's own.
 *
 *   python examples/export_for_c.py classifier microsoft/resnet-18 classifier.stator
 *   cc examples/c/classify.c $(pkg-config --cflags --libs stator) -lm -o classify
 *   ./classify classifier.stator image.ppm
 *
 * The model takes uint8[height, width, 3] and gives float32[classes]. The image is a binary PPM. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stator.h>

enum { CHANNELS = 3, SHOWN = 5, LONGEST_SIDE = 1 << 14 };

static long read_number(FILE *file) {
  char word[16];
  while (fscanf(file, "%15s", word) == 1) {
    if (word[0] != '#') return strtol(word, NULL, 10);
    for (int next = 0; next != '\n' && next != EOF;) next = fgetc(file); /* a comment */
  }
  return 0;
}

static unsigned char *read_image(const char *path, int64_t shape[3]) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  char magic[3] = "";
  int is_valid = fread(magic, 1, 2, file) == 2 && strcmp(magic, "P6") == 0;
  shape[1] = read_number(file);
  shape[0] = read_number(file);
  shape[2] = CHANNELS;
  is_valid = is_valid && read_number(file) == 255 && fgetc(file) != EOF;
  for (int d = 0; d < 2; d++) is_valid = is_valid && shape[d] > 0 && shape[d] <= LONGEST_SIDE;
  size_t bytes = is_valid ? (size_t)(shape[0] * shape[1] * CHANNELS) : 0;
  unsigned char *pixels = is_valid ? malloc(bytes) : NULL;
  if (pixels && fread(pixels, 1, bytes, file) != bytes) {
    free(pixels);
    pixels = NULL;
  }
  fclose(file);
  return pixels;
}

static void print_likeliest(float *logits, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += exp((double)logits[i]);
  for (int rank = 0; rank < SHOWN && rank < count; rank++) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++) best = logits[i] > logits[best] ? i : best;
    printf("class %lld: %.4f\n", (long long)best, exp((double)logits[best]) / total);
    logits[best] = -INFINITY;
  }
}

/* NULL, or what went wrong. */
static const char *classify(StatorModel *model, const char *path, StatorError *error) {
  const StatorPort *port = stator_model_output(model, 0);
  if (!port || port->ndim != 1 || port->dimensions[0].size < 1) return "the model is no classifier";
  int64_t shape[3], classes = port->dimensions[0].size;
  unsigned char *pixels = read_image(path, shape);
  if (!pixels) return "the image cannot be read as a binary PPM";
  float *logits = calloc((size_t)classes, sizeof *logits);
  StatorTensor input = stator_tensor_wrap(pixels, STATOR_UINT8, 3, shape);
  StatorTensor output = stator_tensor_wrap(logits, STATOR_FLOAT32, 1, &classes);
  StatorStatus status = stator_model_run(model, &input, 1, &output, 1, error);
  if (logits && status == STATOR_OK) print_likeliest(logits, classes);
  free(logits);
  free(pixels);
  return status == STATOR_OK ? NULL : error->message;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: classify MODEL IMAGE.ppm\n");
    return 2;
  }
  StatorError error;
  StatorModel *model;
  const char *failure = stator_model_load(argv[1], &model, &error) == STATOR_OK
                            ? classify(model, argv[2], &error)
                            : error.message;
  if (failure) fprintf(stderr, "classify: %s\n", failure);
  stator_model_destroy(model);
  return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
