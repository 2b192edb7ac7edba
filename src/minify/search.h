/* The state of one search, shared by its strategies.
 *
 * A strategy builds a candidate from a specimen and submits it; one that fails becomes the best.
 * Stopping is sticky: after an error or the deadline every candidate is refused at once, so a
 * strategy needs no checks of its own to end. */
#ifndef STATOR_MINIFY_SEARCH_H
#define STATOR_MINIFY_SEARCH_H

#include "minify/minify.h"

/* What is known of one input besides its datum. */
typedef struct Lineage {
  uint64_t digest; /* of its elements if they are few, else of how it came about */
  Filler filler;
} Lineage;

/* A graph with its inputs. Counted by reference, and unchanged once submitted. */
typedef struct Specimen {
  Graph *graph;
  ARRAY(Datum) inputs;
  ARRAY(Lineage) lineages;
  uint64_t key; /* equal for two specimens that put the same question */
  int references;
} Specimen;

typedef struct Search {
  const Graph *given;
  const Oracle *oracle;
  const MinifyOptions *options;
  Specimen *best;
  Map asked; /* keys */
  double deadline;
  uint64_t revision; /* counts the gains that changed what the values are */
  int gain_count;
  int fit_count; /* of the candidates that run and are not the best itself */
  bool is_out_of_time;
  Status status;
  Error *error;
  MinifyProgress *progress;
} Search;

/* What a candidate is said to be, should it be a gain. */
typedef struct Move {
  const char *strategy;
  int64_t granularity;
  bool changes_values; /* so the graph may not run, and that is tried first */
} Move;

/* search.c */

bool search_is_over(Search *search);
/* Notes a status of the oracle's, and returns whether it is STATUS_OK. */
bool search_accepts(Search *search, Status status);
/* Passes on `succeeded`, and notes a failure as a lack of memory. */
static inline bool search_allocated(Search *search, bool succeeded) {
  if (!succeeded && search->status == STATUS_OK) search->status = error_no_memory(search->error);
  return succeeded;
}

/* An empty specimen; NULL if the search is over. */
Specimen *specimen_create(Search *search);
void specimen_release(const Search *search, Specimen *specimen);
/* Appends the datum of the next input, and consumes it. */
bool specimen_add_datum(Search *search, Specimen *specimen, Datum datum, Lineage lineage);
bool specimen_share_datum(Search *search, Specimen *specimen, const Specimen *from, uint32_t input);
/* The lineage of a new datum. `history` stands for the elements of a large one. */
Lineage search_lineage(Search *search, Datum datum, const Type *type, uint64_t history);

/* Both consume the candidate, which may be NULL. The first returns whether it fails. The second
 * takes it for the best without asking. */
bool search_submit(Search *search, Specimen *candidate, Move move);
void search_adopt(Search *search, Specimen *candidate, Move move);

/* The least number in (passing, failing] at which `fails` holds, if it holds from there on. With
 * `gallops`, a number just above `passing` is found in the fewest steps. */
int64_t search_least(int64_t passing, int64_t failing, bool gallops,
                     bool (*fails)(int64_t number, void *context), void *context);

/* select.c */

/* A part of the best specimen. A result that a kept node reads and no kept node makes becomes an
 * input with its real value; one that loses its last reader becomes an output. */
typedef struct Selection {
  const NodeId *kept; /* by origin, in any order */
  uint32_t kept_count;
  bool hides;                  /* a result that loses only some of its readers is no output */
  const bool *dropped_outputs; /* or NULL; an output stays if its node has no other use */
  /* If `bypasses`, the readers of the first value, whose node is not kept, read the second. */
  bool bypasses;
  ValueId bypassed, substitute;
} Selection;

Specimen *select_part(Search *search, const Selection *selection);

/* The strategies, in operators.c and inputs.c. */

void shrink_by_search(Search *search);
void shrink_by_removal(Search *search);
void shrink_outputs(Search *search);
void shrink_sizes(Search *search);
void shrink_values(Search *search);

#endif
