/* Runs products so small that cutting them into blocks would take longer than multiplying. */
#include "kernels/dense/product.h"

static void multiply_small(const Product *product, const Assignment *assignment,
                           const Placement *placements, Multiplication *job) {
  const MicroKernels *micro = product->base.micro;
  const DenseCall *call = assignment->call;
  float *packed = assignment->scratch + product->panels_offset;
  Panel panel = {packed, product->vectors * micro->lanes, .columns = (int)product->columns,
                 .vectors = (int)product->vectors};
  micro->pack(packed, panel.row_stride,
              call_matrix(call, product->right, placements[product->right]), product->depth,
              product->columns);
  job->left = call_matrix(call, product->left, placements[product->left]);
  job->destination.data = (float *)call->data[DENSE_RESULT] + placements[DENSE_RESULT].offset;
  for (int term = 0; term < TERM_COUNT; term++) {
    DenseSlot slot = (DenseSlot)(DENSE_SCALE + term);
    if (product->base.has_slot[slot])
      job->destination.terms[term] = call_matrix(call, slot, placements[slot]);
  }
  multiply_panels(micro, job, (Span){0, product->rows}, &panel, 1);
}

void product_run_small(const DensePlan *plan, const Assignment *assignment) {
  const Product *product = (const Product *)plan;
  const BatchDimension *inner = &product->batch[product->batch_rank - 1];
  Multiplication job = {.depth = product->depth,
                        .destination =
                            plan_destination(plan, assignment->call, product->placements)};
  for (int64_t item = assignment->tasks.begin; item < assignment->tasks.end;) {
    Placement placements[DENSE_SLOT_COUNT];
    product_place_item(product, item, placements);
    for (int64_t end = smaller(round_up(item + 1, inner->size), assignment->tasks.end); item < end;
         item++) {
      multiply_small(product, assignment, placements, &job);
      if (assignment->call->epilogue)
        product_report(product, assignment, item, (Span){0, product->rows},
                       (Span){0, product->columns});
      for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++)
        placements[slot].offset += inner->strides[slot];
    }
  }
}

void product_run_vector(const DensePlan *plan, const Assignment *assignment) {
  const Product *product = (const Product *)plan;
  const DenseCall *call = assignment->call;
  Span rows = product_rows(product, assignment->tasks.begin, assignment->tasks.end);
  Multiplication job;
  job.left = matrix_at(call_matrix(call, product->left, product->placements[product->left]),
                       rows.begin, 0);
  job.depth = product->depth;
  job.destination = plan_destination(plan, call, product->placements);
  destination_move(&job.destination, rows.begin, 0);
  destination_transpose(&job.destination);
  plan->micro->multiply_vector(&job, call->data[product->right], span_length(rows));
  if (call->epilogue) product_report(product, assignment, 0, rows, (Span){0, 1});
}
