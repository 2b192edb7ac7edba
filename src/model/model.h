/* A model is a captured graph with its signature; a model file adds its weights. */
#ifndef STATOR_MODEL_MODEL_H
#define STATOR_MODEL_MODEL_H

#include "model/disk.h"
#include "model/safetensors.h"
#include "model/signature.h"
#include "runtime/executable.h"

enum { MODEL_FORMAT_VERSION = 1, MODEL_CHECKSUM_BYTES = 9 };

/* The two texts that describe a model. */
typedef struct ModelTexts {
  const char *graph, *signature;
} ModelTexts;

/* A zeroed one is empty. */
typedef struct Model {
  Graph *graph;
  Signature signature;
} Model;

/* Parses and verifies. `model` is to be released whether this succeeds or not. */
Status model_parse(ModelTexts texts, Model *model, Error *error);
void model_release(Model *model);
void model_print(const Model *model, Text *text); /* the signature, then the graph */

/* `options` may be NULL. */
Status model_compile(const Model *model, const CompileOptions *options, Executable **executable,
                     Error *error);
/* Appends the name of each operator that only PyTorch can run, once, with commas between. */
Status model_find_host_operators(const Model *model, Text *names, Error *error);

/* A zeroed one is empty. */
typedef struct ModelFile {
  Mapping mapping;
  Safetensors contents;
  ModelTexts texts;
  Model model;
  Ndarray *weights; /* one per weight of the signature, as it lies in the file */
} ModelFile;

/* The CRC-32 of zlib and PNG, over the graph and then the signature, as a file states it. */
void model_spell_checksum(ModelTexts texts, char spelling[MODEL_CHECKSUM_BYTES]);

/* An error of these two begins with the path. `file` is to be closed either way. */
Status model_file_open(const char *path, ModelFile *file, Error *error);
void model_file_close(ModelFile *file);
/* `model` was parsed from `texts`, and there is one array per weight of its signature. */
Status model_file_write(const char *path, ModelTexts texts, const Model *model,
                        const Ndarray *weights, Error *error);

#endif
