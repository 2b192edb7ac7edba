/* `stator minify`: the minifier, with a shell command as its predicate.
 *
 * A graph's text is shrunk as text. A model is shrunk as a model whose inputs have all become
 * weights, so that each candidate holds its own values and `stator run` needs nothing else. */
#include <errno.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "ir/format.h"
#include "ir/verify.h"
#include "minify/buffers.h"
#include "model/agreement.h"
#include "model/instance.h"

extern char **environ;

typedef struct Job {
  ModelFile file; /* of a text, only the graph is set */
  bool is_model;
  Graph *fixed; /* a model's graph at the sizes of its inputs */
  Inputs given;
  ARRAY(Ndarray) copies; /* one per input of the graph, with its strides */
  Text script, best, candidate;
} Job;

/* The evaluator knows no regions, so nothing here can loop without end. */
static Status run(void *context, const Graph *graph, const Strided *inputs, const Strided *outputs,
                  Error *error) {
  (void)context;
  return instance_evaluate(graph, inputs, outputs, error);
}

static void print_names(const char *key, const char *stem, uint32_t count, const char *rest,
                        Text *json) {
  text_append(json, "%s\"%s\":[", json->length ? "," : "{", key);
  for (uint32_t i = 0; i < count; i++) {
    text_append(json, "%s{\"name\":\"%s%u\"%s}", i ? "," : "", stem, i, rest);
  }
  text_append(json, "]");
}

static Status write_model(const char *path, const Graph *graph, const char *text,
                          const Strided *inputs, Error *error) {
  Text json = {0};
  print_names("inputs", "input", graph->inputs.count, ",\"kind\":\"buffer\"", &json);
  print_names("outputs", "output", graph->outputs.count, "", &json);
  print_names("symbols", "s", graph->sizes->symbol_count, "", &json);
  text_append(&json, "}");
  Ndarray *weights = memory_allocate(((size_t)graph->inputs.count + 1) * sizeof *weights);
  for (uint32_t i = 0; weights && i < graph->inputs.count; i++) {
    ndarray_of_type(graph_type(graph, graph->inputs.items[i]), NULL, &weights[i]);
    weights[i].data = inputs[i].data;
  }
  Model model = {0};
  ModelTexts texts = {text, text_string(&json)};
  Status status =
      !weights || json.failed ? error_no_memory(error) : model_parse(texts, &model, error);
  if (status == STATUS_OK) status = model_file_write(path, texts, &model, weights, error);
  model_release(&model);
  memory_free(weights);
  text_release(&json);
  return status;
}

static Status write_case(const Job *job, const char *path, const Graph *graph,
                         const Strided *inputs, Error *error) {
  Text text = {0};
  graph_print(graph, &text);
  Status status = text.failed ? error_no_memory(error) : STATUS_OK;
  if (status == STATUS_OK && job->is_model) {
    status = write_model(path, graph, text_string(&text), inputs, error);
  } else if (status == STATUS_OK) {
    Draft draft = draft_begin(path);
    draft_write(&draft, text.characters, text.length);
    if (draft_commit(&draft, error)) status = error_prefix(error, "%s", path);
  }
  text_release(&text);
  return status;
}

/* The path is an argument of the shell's, so nothing in it is read as a command. */
static Status fails(void *context, const Graph *graph, const Strided *inputs, bool *answer,
                    Error *error) {
  const Job *job = context;
  char *path = job->candidate.characters;
  TRY(write_case(job, path, graph, inputs, error));
  char *words[] = {"sh", "-c", job->script.characters, "sh", path, NULL};
  pid_t child = 0;
  int ending = 0;
  int failure = posix_spawn(&child, "/bin/sh", NULL, NULL, words, environ);
  while (!failure && waitpid(child, &ending, 0) < 0) failure = errno == EINTR ? 0 : errno;
  unlink(path);
  if (failure) return error_set(error, STATUS_SYSTEM, "cannot run the test: %s", strerror(failure));
  *answer = WIFEXITED(ending) && WEXITSTATUS(ending) == 0;
  return STATUS_OK;
}

static Status checkpoint(void *context, const Graph *graph, const Strided *inputs,
                         const MinifyProgress *progress, Error *error) {
  const Job *job = context;
  TRY(write_case(job, job->best.characters, graph, inputs, error));
  Text line = {0};
  minify_print_progress(progress, &line);
  fprintf(stderr, "%s\n", text_string(&line));
  text_release(&line);
  return STATUS_OK;
}

/* ---- Reading the case ---- */

static Status open_subject(Job *job, const Options *options, Error *error) {
  const char *path = options->subject;
  Mapping mapping;
  if (mapping_open(path, &mapping, error)) return error_prefix(error, "%s", path);
  /* A model begins with the length of its header, whose high bytes are 0. */
  job->is_model = mapping.length > 0 && memchr(mapping.bytes, 0, mapping.length);
  Text text = {0};
  if (!job->is_model) text_append_bytes(&text, mapping.bytes, mapping.length);
  mapping_release(&mapping);
  if (job->is_model) return model_file_open(path, &job->file, error);
  Graph **graph = &job->file.model.graph;
  Status status =
      text.failed ? error_no_memory(error) : graph_parse(text_string(&text), graph, error);
  text_release(&text);
  if (status != STATUS_OK || graph_verify(*graph, error)) return error_prefix(error, "%s", path);
  if (options->input_count == 0) return STATUS_OK;
  return error_set(error, STATUS_INVALID, "only a model takes input files, and %s is text", path);
}

static void copy_ports(Job *job, const Ports *ports, const Ndarray *arrays) {
  for (uint32_t i = 0; i < ports->count; i++) {
    ndarray_copy(&job->copies.items[ports->items[i].position], &arrays[i]);
  }
}

static Status fix_sizes(Job *job, const Options *options, Error *error) {
  const Signature *signature = &job->file.model.signature;
  TRY(options->input_count ? inputs_read(signature, options, &job->given, error)
                           : inputs_invent(signature, &job->given, error));
  Binding binding;
  Status status = signature_bind(signature, job->given.arrays, &binding, error);
  if (status == STATUS_OK)
    status = graph_fix_sizes(signature->graph, binding.symbols, &job->fixed, error);
  binding_release(&binding);
  return status == STATUS_OK ? graph_verify(job->fixed, error) : status;
}

static const Graph *graph_of(const Job *job) {
  return job->fixed ? job->fixed : job->file.model.graph;
}

static Status fill_inputs(Job *job, const Options *options, Error *error) {
  if (job->is_model) TRY(fix_sizes(job, options, error));
  const Graph *graph = graph_of(job);
  if (!ARRAY_RESERVE(&job->copies, graph->inputs.count + 1)) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->inputs.count; i++, job->copies.count++) {
    if (!array_invent(graph_type(graph, graph->inputs.items[i]), i, &job->copies.items[i])) {
      return error_no_memory(error);
    }
  }
  copy_ports(job, &job->file.model.signature.weights, job->file.weights);
  copy_ports(job, &job->file.model.signature.inputs, job->given.arrays);
  return STATUS_OK;
}

static Status shrink(Job *job, const Options *options, Error *error) {
  TRY(open_subject(job, options, error));
  TRY(fill_inputs(job, options, error));
  const char *output = options->values[OPTION_OUTPUT];
  text_append(&job->best, "%s%s", output ? output : options->subject, output ? "" : ".min");
  text_append(&job->candidate, "%s.candidate", text_string(&job->best));
  text_append(&job->script, "%s \"$1\"", options->values[OPTION_TEST]);
  Strided *inputs = memory_allocate(((size_t)job->copies.count + 1) * sizeof *inputs);
  if (!inputs || job->best.failed || job->candidate.failed || job->script.failed) {
    memory_free(inputs);
    return error_no_memory(error);
  }
  const Graph *graph = graph_of(job);
  for (uint32_t i = 0; i < job->copies.count; i++) {
    inputs[i] = strided_eager(graph_type(graph, graph->inputs.items[i]), job->copies.items[i].data);
  }
  MinifyOptions how = {.seconds = options->seconds > 0 ? options->seconds : INFINITY,
                       .suspect = NO_NODE,
                       .confirms = true};
  MinifyProgress progress;
  Status status = minify_buffers(graph, inputs, &(BufferOracle){job, run, fails, checkpoint}, &how,
                                 &progress, error);
  memory_free(inputs);
  if (status != STATUS_OK) return status;
  Text summary = {0};
  text_append(&summary, "%s: %d operator%s after %d tests%s\n", job->best.characters,
              progress.operator_count, progress.operator_count == 1 ? "" : "s",
              progress.query_count, progress.is_minimal ? "" : ", when time ran out");
  return print_and_release(&summary, error);
}

Status command_minify(const Options *options, Error *error) {
  Job job = {0};
  Status status = shrink(&job, options, error);
  for (uint32_t i = 0; i < job.copies.count; i++) memory_free(job.copies.items[i].data);
  ARRAY_RELEASE(&job.copies);
  inputs_release(&job.given);
  text_release(&job.script);
  text_release(&job.best);
  text_release(&job.candidate);
  graph_destroy(job.fixed);
  model_file_close(&job.file);
  return status;
}
