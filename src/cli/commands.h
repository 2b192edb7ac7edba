/* What each command of `stator` does, once its words have been read. */
#ifndef STATOR_CLI_COMMANDS_H
#define STATOR_CLI_COMMANDS_H

#include "cli/options.h"
#include "emit/embedded.h"
#include "runtime/executable.h"

Status command_run(const Options *options, Error *error);
Status command_show(const Options *options, Error *error);
Status command_bench(const Options *options, Error *error);
Status command_emit(const Options *options, Error *error);
Status command_minify(const Options *options, Error *error);

/* `command_run`, for the program that `command_emit` writes. */
Status run_model(const char *path, const CompileOptions *compilation, const Options *options,
                 Error *error);

/* The sources that `command_emit` writes, up to one whose path is NULL. See cli.cmake. */
extern const EmbeddedFile carried_files[];

#endif
