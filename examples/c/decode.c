/* Greedy decoding with a key-value cache. Each run's outputs, which the library allocates, are the
 * next run's inputs.
 *
 *   python examples/export_for_c.py decoder distilbert/distilgpt2 decoder.stator
 *   cc examples/c/decode.c $(pkg-config --cflags --libs stator) -o decode
 *   ./decode decoder.stator 20 464 3139 286 4881 318
 *
 * The model takes int64[1, length] and then its cache, and gives float32[vocabulary] and then the
 * longer cache. In each tensor of the cache one size varies, and it starts at 0. */
#include <stdio.h>
#include <stdlib.h>

#include <stator.h>

enum { MOST_DIMENSIONS = 8 };

typedef struct Decoder {
  StatorModel *model;
  int count; /* of inputs, and of outputs */
  StatorTensor *inputs, *outputs;
  int64_t (*first_shapes)[MOST_DIMENSIONS];
  int owns_cache; /* the inputs after the first came from a run */
} Decoder;

static int start_empty(Decoder *decoder) {
  for (int i = 1; i < decoder->count; i++) {
    const StatorPort *port = stator_model_input(decoder->model, i);
    if (port->ndim > MOST_DIMENSIONS) return 0;
    for (int d = 0; d < port->ndim; d++) {
      decoder->first_shapes[i][d] = port->dimensions[d].size < 0 ? 0 : port->dimensions[d].size;
    }
    decoder->inputs[i] =
        stator_tensor_wrap(NULL, port->dtype, port->ndim, decoder->first_shapes[i]);
  }
  const StatorPort *logits = stator_model_output(decoder->model, 0);
  return logits->ndim == 1 && logits->dimensions[0].size > 0 && logits->dtype.bits == 32;
}

static StatorStatus step(Decoder *decoder, int64_t *tokens, int64_t length, int64_t *next,
                         StatorError *error) {
  int64_t shape[] = {1, length};
  decoder->inputs[0] = stator_tensor_wrap(tokens, STATOR_INT64, 2, shape);
  StatorStatus status = stator_model_run(decoder->model, decoder->inputs, decoder->count,
                                         decoder->outputs, decoder->count, error);
  decoder->inputs[0] = (StatorTensor){0};
  if (status != STATOR_OK) return status;
  const float *logits = decoder->outputs[0].data;
  *next = 0;
  for (int64_t i = 1; i < decoder->outputs[0].shape[0]; i++) {
    if (logits[i] > logits[*next]) *next = i;
  }
  stator_tensor_release(&decoder->outputs[0]);
  for (int i = 1; i < decoder->count; i++) {
    if (decoder->owns_cache) stator_tensor_release(&decoder->inputs[i]);
    decoder->inputs[i] = decoder->outputs[i];
    decoder->outputs[i] = (StatorTensor){0};
  }
  decoder->owns_cache = 1;
  return STATOR_OK;
}

/* NULL, or what went wrong. */
static const char *generate(Decoder *decoder, int64_t *tokens, int64_t length, long wanted,
                            StatorError *error) {
  if (!tokens || !decoder->inputs || !decoder->outputs || !decoder->first_shapes) {
    return "out of memory";
  }
  if (decoder->count < 1 || stator_model_output_count(decoder->model) != decoder->count ||
      !start_empty(decoder)) {
    return "the model is no decoder";
  }
  for (long made = 0; made < wanted; made++, length = 1) {
    if (step(decoder, tokens, length, &tokens[0], error) != STATOR_OK) return error->message;
    printf("%lld%s", (long long)tokens[0], made + 1 < wanted ? " " : "\n");
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: decode MODEL COUNT TOKEN...\n");
    return 2;
  }
  StatorError error;
  Decoder decoder = {0};
  if (stator_model_load(argv[1], &decoder.model, &error) != STATOR_OK) {
    fprintf(stderr, "decode: %s\n", error.message);
    return EXIT_FAILURE;
  }
  decoder.count = stator_model_input_count(decoder.model);
  size_t room = (size_t)decoder.count + 1;
  decoder.inputs = calloc(room, sizeof *decoder.inputs);
  decoder.outputs = calloc(room, sizeof *decoder.outputs);
  decoder.first_shapes = calloc(room, sizeof *decoder.first_shapes);
  int64_t *tokens = calloc((size_t)argc, sizeof *tokens);
  for (int i = 3; tokens && i < argc; i++) tokens[i - 3] = strtoll(argv[i], NULL, 10);

  const char *failure = generate(&decoder, tokens, argc - 3, strtol(argv[2], NULL, 10), &error);
  if (failure) fprintf(stderr, "decode: %s\n", failure);
  for (int i = 1; decoder.owns_cache && i < decoder.count; i++) {
    stator_tensor_release(&decoder.inputs[i]);
  }
  free(tokens);
  free(decoder.first_shapes);
  free(decoder.outputs);
  free(decoder.inputs);
  stator_model_destroy(decoder.model);
  return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
