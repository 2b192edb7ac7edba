/* Finds the products of one matrix with successive slices of one tensor, such as a recurrent cell
 * makes with its inputs, and makes them one product, which reads the matrix once. */
#ifndef STATOR_SCHEDULE_BATCH_H
#define STATOR_SCHEDULE_BATCH_H

#include "ir/graph.h"

/* Creates a graph derived from `simplified`, which is to be simplified again. Gives NULL if there
 * is nothing to find. */
Status batch_products(const Graph *simplified, Graph **rewritten, Error *error);

#endif
