#include "capture/torch/sizes/rules.h"

#include <string.h>

#include "capture/torch/sizes/composites.h"
#include "capture/torch/sizes/layout.h"
#include "ir/infer.h"

/* Operators that treat 0 and 1 as any other size. A size from data passes through them freely. */
static const char oblivious[] =
    "sum mean prod any all count_nonzero cumsum index index_select index_put index_add embedding "
    "scatter_add nonzero_static cat stack slice select unbind unsqueeze t transpose permute alias "
    "detach zeros ones full empty new_* *_like arange scalar_tensor linear mm addmm to _to_copy "
    "copy fill zero where masked_fill gelu silu softmax _softmax sort flip";

/* ---- Pinning ---- */

static bool varies(const Tape *tape, TapeId id) {
  return tape_tensor(tape, id)->geometry.varying || tape_root(tape, id)->geometry.varying;
}

static bool may_pin(Tape *tape) {
  return !tape->current_call->refuses_pins ||
         tape_spoil(tape, TAPE_SIZED, "it needs as constants sizes that keep changing");
}

void rules_pin_tensor(Tape *tape, TapeId id) {
  if (!varies(tape, id) || !may_pin(tape)) return;
  Varying own = layout_of(tape, id), root = layout_of(tape, tape_storage(tape, id)->root);
  layout_pin(tape, &own);
  layout_pin(tape, &root);
}

void rules_pin_integers(Tape *tape, const TapeCall *call) {
  for (int i = 0; i < call->size_count && may_pin(tape); i++) {
    symbolic_pin(tape, call->sizes[i].size);
  }
}

static void pin_operation(const Operation *operation) {
  const Workspace *work = operation->work;
  rules_pin_integers(operation->tape, operation->tape->current_call);
  for (uint32_t i = 0; i < work->operands.count; i++) {
    rules_pin_tensor(operation->tape, work->operands.items[i].id);
  }
}

void rules_begin_call(Tape *tape) {
  const TapeCall *call = tape->current_call;
  if (!tape->symbols) return;
  for (int i = 0; tape->symbols->is_staged && tape->grad_is_enabled && i < call->operand_count;
       i++) {
    if (tape_tensor(tape, call->operands[i].id)->requires_grad)
      tape_spoil(tape, TAPE_SIZED, "it needs gradients after a region or a size from data");
  }
  if (!tape->call_is_bound && tape->outcome == TAPE_RECORDED) composite_begin(tape);
}

void rules_end_operation(Operation *operation) {
  Tape *tape = operation->tape;
  if (!tape->symbols) return;
  bool is_inferred = tape->symbols->is_inferred;
  tape->symbols->is_inferred = false;
  if (is_inferred || tape->outcome != TAPE_RECORDED) return;
  bool does_nothing = !operation->returns_data && !operation->overload->changes_view;
  for (uint32_t i = 0; i < operation->work->results.count; i++) {
    const Result *result = &operation->work->results.items[i];
    does_nothing &= result->parent != TAPE_NONE &&
                    tape_tensor(tape, result->parent)->object == result->sighting.object;
  }
  if (does_nothing) {
    rules_pin_integers(tape, tape->current_call);
  } else {
    pin_operation(operation);
  }
}

/* ---- Arguments ---- */

/* Eager refuses a number that its tensor's dtype cannot hold, and a power by its sign. */
static bool takes_any_integer(const Operation *operation, const Overload *overload) {
  const Workspace *work = operation->work;
  for (uint32_t i = 0; i < work->results.count; i++) {
    DType dtype = work->results.items[i].sighting.geometry.dtype;
    if (dtype_bytes(dtype) < sizeof(float) && dtype != DTYPE_BOOL) return false;
  }
  return !is_listed("pow *norm *shift*", overload->base_name);
}

bool rules_may_vary(const Operation *operation, const Overload *overload, int position) {
  const Parameter *parameter = &overload->parameters[position];
  if (parameter->kind == PARAMETER_TENSOR && parameter->is_list) return true;
  if (parameter->kind != PARAMETER_INTEGER) return takes_any_integer(operation, overload);
  return !is_listed("dim* *_dim *_dims axis reduction groups decimals", parameter->name);
}

static void place_integers(const Operation *operation, const Invocation *invocation,
                           Argument *arguments) {
  Tape *tape = operation->tape;
  const TapeCall *call = tape->current_call;
  for (int i = 0; tape->call_is_bound && i < call->size_count; i++) {
    Size size = symbolic_simplify(tape, call->sizes[i].size);
    int item = 0;
    int position = binder_place(call, operation->invocation, &call->sizes[i], &item);
    Argument *first = &arguments[position];
    uint32_t count = 1;
    if (first->kind == ARGUMENT_LIST) {
      count = item < 0 ? first->count : 1;
      first = (Argument *)first->items + (item < 0 ? 0 : item);
    }
    if (first->kind != ARGUMENT_INTEGER ||
        !rules_may_vary(operation, invocation->overload, position)) {
      size = symbolic_pin(tape, size);
      count = 0;
    }
    for (uint32_t j = 0; j < count; j++) first[j].integer = size;
  }
}

/* ---- Results ---- */

typedef struct Inferring {
  Operation *operation;
  Tape *tape;
  ViewCall view;
  bool is_oblivious;
} Inferring;

static bool is_real(const Geometry *real, Varying *layout) {
  for (int d = 0; d < layout->rank; d++) {
    if (layout->strides[d].hint == real->strides[d]) continue;
    if (real->sizes[d] != 1) return false;
    layout->strides[d] = size_constant(real->strides[d]);
  }
  return true;
}

/* The tape treats a view that covers its root as the root, so it must always do so. */
static void keep_coverage(Tape *tape, const Result *result, const Varying *layout) {
  const Geometry *real = &result->sighting.geometry;
  const Geometry *real_root = &tape_root(tape, result->parent)->geometry;
  if (layout->offset.hint != 0 || geometry_count(real) != geometry_count(real_root)) return;
  Varying root = layout_of_geometry(tape, real_root);
  if (geometry_equal(real, real_root)) {
    layout_keep_equal(tape, layout, &root);
  } else if (geometry_is_dense(real) && geometry_span(real) == geometry_span(real_root)) {
    symbolic_equal(tape, layout->offset, root.offset);
    symbolic_equal(tape, layout_count(tape, layout), layout_count(tape, &root));
  }
}

static bool lay_out_view(Inferring *in, const Result *result, Varying *layout) {
  const Sighting *real = &result->sighting;
  const Tracked *root = tape_root(in->tape, result->parent);
  int64_t offset = (real->data - root->data) / (int64_t)dtype_bytes(real->geometry.dtype);
  if (real->geometry.dtype != root->geometry.dtype || layout->offset.hint != offset ||
      !is_real(&real->geometry, layout)) {
    return false;
  }
  if (!in->is_oblivious || !layout_depends_on_data(in->tape, layout)) {
    layout_keep_strides(in->tape, layout);
  }
  keep_coverage(in->tape, result, layout);
  return true;
}

/* A copy of a dense tensor keeps even the strides that do not matter. */
static bool lay_out_new(const Inferring *in, const Geometry *real, Varying *layout) {
  const Varying *model = &in->view.base;
  if (!layout_fill_dense(in->tape, real, layout)) return false;
  for (int d = 0; model->rank == layout->rank && d < layout->rank; d++) {
    bool is_odd = real->sizes[d] == 1 && size_is_constant(layout->strides[d]);
    if (is_odd && real->strides[d] > 1 && model->strides[d].hint == real->strides[d])
      layout->strides[d] = model->strides[d];
  }
  return true;
}

static bool lay_out(Inferring *in, const Result *result, Varying *layout) {
  Tape *tape = in->tape;
  const Geometry *real = &result->sighting.geometry;
  if (geometry_count(real) == 0) return false;
  layout_keep_sizes(tape, layout, in->is_oblivious);
  bool is_view =
      in->operation->work->operands.count > 0 && layout_fill_view(tape, &in->view, layout);
  if (result->parent == TAPE_NONE) return !is_view && lay_out_new(in, real, layout);
  if (is_view) return lay_out_view(in, result, layout);
  const Tracked *target = tape_tensor(tape, result->parent);
  if (target->object != result->sighting.object || !in->operation->overload->writes) return false;
  if (!geometry_same_sizes(&target->geometry, real)) return false;
  Varying written = layout_of(tape, result->parent);
  for (int d = 0; d < layout->rank; d++) symbolic_equal(tape, layout->sizes[d], written.sizes[d]);
  if (!geometry_equal(&target->geometry, real)) return layout_fill_dense(tape, real, layout);
  *layout = written;
  return true;
}

/* Whether a write meets another operand was decided at the hints. */
static void keep_overlaps(const Operation *operation) {
  Tape *tape = operation->tape;
  const Workspace *work = operation->work;
  for (uint32_t i = 0; i < work->operands.count; i++) {
    const Operand *written = &work->operands.items[i];
    for (uint32_t j = 0; written->parameter->is_written && j < work->operands.count; j++) {
      TapeId other = work->operands.items[j].id;
      const Tracked *a = tape_tensor(tape, written->id), *b = tape_tensor(tape, other);
      if (a == b || a->storage != b->storage) continue;
      if (a->data != b->data || !geometry_equal(&a->geometry, &b->geometry)) {
        rules_pin_tensor(tape, written->id);
        rules_pin_tensor(tape, other);
        continue;
      }
      Varying first = layout_of(tape, written->id), second = layout_of(tape, other);
      layout_keep_equal(tape, &first, &second);
    }
  }
}

/* What an oblivious operator left free, any other must keep. */
static void keep_operands(const Operation *operation) {
  Tape *tape = operation->tape;
  for (uint32_t i = 0; tape->symbols->has_data_symbols && i < operation->work->operands.count;
       i++) {
    Varying layout = layout_of(tape, operation->work->operands.items[i].id);
    layout_keep_sizes(tape, &layout, false);
    layout_keep_strides(tape, &layout);
  }
}

static bool infer_results(Inferring *in, const InferredCall *call, Dimensions *inferred) {
  Tape *tape = in->tape;
  Workspace *work = in->operation->work;
  for (uint32_t i = 0; i < work->results.count; i++) {
    const Geometry *real = &work->results.items[i].sighting.geometry;
    inferred[i].rank = real->rank;
    for (int d = 0; d < real->rank; d++) inferred[i].sizes[d] = size_constant(real->sizes[d]);
  }
  if (is_listed("*empty_strided as_strided*", call->name) ||
      !infer_sizes(tape->graph, &tape->symbols->facts, call, inferred, (int)work->results.count)) {
    return false;
  }
  symbolic_settle(tape);
  if (!in->is_oblivious) keep_operands(in->operation);
  if (work->operands.count > 0) in->view.base = layout_of(tape, work->operands.items[0].id);
  for (uint32_t i = 0; i < work->results.count; i++) {
    Result *result = &work->results.items[i];
    Varying layout = {.rank = inferred[i].rank};
    memcpy(layout.sizes, inferred[i].sizes, sizeof layout.sizes);
    if (!lay_out(in, result, &layout)) return false;
    result->sighting.geometry.varying = layout_store(tape, &layout);
  }
  return true;
}

static bool has_symbols(const Operation *operation) {
  const TapeCall *call = operation->tape->current_call;
  bool found = call->size_count > 0;
  for (uint32_t i = 0; !found && i < operation->work->operands.count; i++) {
    found = varies(operation->tape, operation->work->operands.items[i].id);
  }
  return found;
}

void rules_infer(Operation *operation, const Invocation *invocation, Argument *arguments) {
  Tape *tape = operation->tape;
  if (!tape->symbols) return;
  tape->symbols->is_inferred = true;
  const Overload *overload = invocation->overload;
  if (operation->is_measured) {
    rules_pin_integers(tape, tape->current_call);
    rules_measure(operation);
  }
  if (operation->is_measured || !has_symbols(operation) ||
      operation_is_named(operation, "_assert_async"))
    return;
  Workspace *work = operation->work;
  place_integers(operation, invocation, arguments);
  composite_recall(operation, overload, arguments);
  keep_overlaps(operation);
  InferredCall call = {overload->base_name, overload->is_pointwise, arguments,
                       overload->parameter_count};
  if (is_listed("bernoulli_ uniform_ normal_ random_ exponential_", call.name))
    call.is_pointwise = true;
  Inferring in = {operation,
                  tape,
                  {call.name, arguments, call.argument_count},
                  call.is_pointwise || is_listed(oblivious, call.name)};
  Dimensions *inferred = memory_allocate((work->results.count + 1) * sizeof *inferred);
  if (!inferred || !overload->is_aten || !infer_results(&in, &call, inferred)) {
    pin_operation(operation);
    for (uint32_t i = 0; i < work->results.count; i++) {
      work->results.items[i].sighting.geometry.varying = NULL;
    }
  }
  memory_free(inferred);
}
