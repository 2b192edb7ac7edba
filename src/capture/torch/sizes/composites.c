/* A call that is not bound to one operator runs C++ that reads sizes as plain ints. Its sizes stay
 * symbolic only where that C++ is known: either it passes no size on, or each one that it passes
 * can be told by its value. For that, sizes of the call with equal hints are assumed to be equal.
 */
#include "capture/torch/sizes/composites.h"

#include <string.h>

#include "capture/torch/arguments.h"
#include "capture/torch/classify.h"
#include "capture/torch/sizes/layout.h"
#include "capture/torch/sizes/rules.h"

/* These look at ranks, dtypes and layouts alone. */
static const char blind_callables[] =
    "to type type_as float double half bfloat16 int long short char byte bool cpu data T mT H mH "
    "real conj resolve_conj resolve_neg movedim moveaxis swapaxes swapdims adjoint positive "
    "__neg__ __abs__ __pos__ __pow__ __ipow__ __rpow__ __floordiv__ __ifloordiv__ __imod__ "
    "__iand__ __ior__ __ixor__ __rand__ __ror__ __rxor__ concat concatenate hstack vstack "
    "add sub mul div multiply divide true_divide subtract negative absolute clip less greater "
    "less_equal "
    "greater_equal not_equal arc* isfinite argsort msort special_* log_sigmoid selu prelu "
    "rand_like randn_like randint_like bernoulli dropout softmax log_softmax sum mean var std "
    "max min norm linalg_norm linalg_vector_norm zeros_like ones_like full_like empty_like "
    "new_tensor as_tensor asarray pow floor_divide remainder masked_fill masked_fill_ fill_ clamp "
    "where argmax argmin any all cumsum cat stack squeeze unsqueeze transpose gelu fliplr flipud "
    "nonzero argwhere masked_select bincount _unique* unique_consecutive "
    "dropout_ alpha_dropout* batch_norm l1_loss kl_div";

typedef struct Composite {
  const char *callables;
  const char *operators; /* that it may run, besides casts and its namesake */
  bool reads_operands;   /* the sizes that it passes are not only its own integers */
  /* Pins the sizes from which it computes other numbers, given its first two operands. False if all
   * must be. May be NULL. */
  bool (*prepare)(Tape *tape, const Varying *first, const Varying *second);
} Composite;

static void add_size(Tape *tape, Size size);

/* The scale comes from the size of a head, and grouped keys are repeated by a ratio. */
static bool prepare_attention(Tape *tape, const Varying *query, const Varying *key) {
  if (query->rank < 2 || key->rank != query->rank) return false;
  symbolic_pin(tape, query->sizes[query->rank - 1]);
  int heads = query->rank - 3;
  if (heads < 0 || query->sizes[heads].hint == key->sizes[heads].hint) return true;
  int64_t all = symbolic_pin(tape, query->sizes[heads]).hint;
  add_size(tape, size_constant(all / Py_MAX(symbolic_pin(tape, key->sizes[heads]).hint, 1)));
  return true;
}

/* Smoothing is divided by the number of classes, and a loss on probabilities by that of the rows.
 */
static bool prepare_entropy(Tape *tape, const Varying *scores, const Varying *target) {
  const TapeCall *call = tape->current_call;
  for (int i = 0; scores->rank > 0 && i < tape_call_size(call); i++) {
    if (PyFloat_Check(call->arguments[i]) && PyFloat_AS_DOUBLE(call->arguments[i]) != 0)
      symbolic_pin(tape, scores->sizes[scores->rank > 1]);
  }
  return target->rank < scores->rank;
}

static const Composite COMPOSITES[] = {
    {"rand randn randint randperm zeros ones full empty arange eye linspace new_zeros new_ones "
     "new_full new_empty broadcast_to",
     "expand empty normal_ uniform_ random_", false},
    {"einsum tensordot outer ger ravel broadcast_tensors meshgrid repeat_interleave linear matmul "
     "__matmul__ reshape flatten unflatten view_as reshape_as expand_as",
     "view reshape _unsafe_view flatten expand permute transpose t unsqueeze squeeze diagonal "
     "alias "
     "clone contiguous bmm mm mv dot addmm add add_ mul sum index_select",
     true},
    {"cross_entropy_loss nll_loss_nd",
     "log_softmax _log_softmax nll_loss_forward nll_loss2d_forward view contiguous clone sum neg "
     "eq "
     "masked_fill_ bitwise_not add mul div",
     true, prepare_entropy},
    {"scaled_dot_product_attention",
     "_fused_sdp_choice _scaled_dot_product_flash_attention_for_cpu scalar_tensor where ones tril "
     "unsqueeze expand clone view _unsafe_view transpose bmm mm add add_ mul _safe_softmax "
     "empty_like bernoulli_ div_",
     true, prepare_attention},
    {"feature_dropout* feature_alpha_dropout*", "new_empty bernoulli_ add add_ mul mul_ div_",
     true},
    {"instance_norm",
     "repeat view contiguous clone empty native_batch_norm _native_batch_norm_legit", true},
    {"cosine_similarity", "expand linalg_vector_norm clone clamp_min_ div mul sum", true},
};

/* One that would be bound, but for the casts of autocast. */
static const Composite AUTOCAST = {
    "", "_softmax native_layer_norm convolution clone slice where scalar_tensor _fused_sdp_choice "
        "_scaled_dot_product_flash_attention_for_cpu add sub mul div"};

static void pin_call(Tape *tape) {
  const TapeCall *call = tape->current_call;
  rules_pin_integers(tape, call);
  for (int i = 0; i < call->operand_count; i++) rules_pin_tensor(tape, call->operands[i].id);
  tape->symbols->composite = NULL;
}

/* ---- The sizes of a call ---- */

static const Size *look_up(const Symbols *symbols, int64_t hint, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    if (symbols->call_sizes.items[i].hint == hint) return &symbols->call_sizes.items[i];
  }
  return NULL;
}

static bool is_default(int64_t integer) { return integer >= -1 && integer <= 1; }

static void add_size(Tape *tape, Size size) {
  Symbols *symbols = tape->symbols;
  const Size *twin = look_up(symbols, size.hint, symbols->call_sizes.count);
  if (twin) {
    symbolic_equal(tape, *twin, size);
  } else if (is_default(size.hint) || !ARRAY_PUSH(&symbols->call_sizes, size)) {
    symbolic_pin(tape, size);
  }
}

static void add_sizes_of(Tape *tape, TapeId id) {
  Varying layout = layout_of(tape, id);
  layout_keep_sizes(tape, &layout, false);
  for (int d = 0; d < layout.rank; d++) add_size(tape, layout.sizes[d]);
}

static void add_integer(Tape *tape, PyObject *object, int position, int item) {
  if (!PyLong_CheckExact(object)) return;
  int overflow = 0;
  Size size = size_constant(PyLong_AsLongLongAndOverflow(object, &overflow));
  const TapeCall *call = tape->current_call;
  for (int i = 0; i < call->size_count; i++) {
    if (call->sizes[i].position == position && call->sizes[i].item == item)
      size = call->sizes[i].size;
  }
  add_size(tape, size);
}

static bool names_dimension(const TapeCall *call, int position) {
  if (position < call->positional_count) return false;
  PyObject *keyword = PyTuple_GET_ITEM(call->keyword_names, position - call->positional_count);
  return PyUnicode_CompareWithASCIIString(keyword, "dim") == 0;
}

static void collect_sizes(Tape *tape) {
  const TapeCall *call = tape->current_call;
  Symbols *symbols = tape->symbols;
  symbols->call_sizes.count = 0;
  for (int position = 0; position < tape_call_size(call); position++) {
    PyObject *argument = call->arguments[position];
    if (call->size_count == 0 && names_dimension(call, position)) continue;
    add_integer(tape, argument, position, -1);
    for (int i = 0; is_sequence(argument) && i < Py_SIZE(argument); i++) {
      add_integer(tape, PySequence_Fast_GET_ITEM(argument, i), position, i);
    }
  }
  symbols->own_size_count = symbols->call_sizes.count;
  for (int i = 0; symbols->composite->reads_operands && i < call->operand_count; i++) {
    add_sizes_of(tape, call->operands[i].id);
  }
}

static const Composite *find_composite(const Tape *tape, const char *name) {
  for (size_t i = 0; i < COUNT_OF(COMPOSITES); i++) {
    if (is_listed(COMPOSITES[i].callables, name)) return &COMPOSITES[i];
  }
  Invocation invocation;
  if (!tape->autocasts || !binder_bind_call(tape->current_call, &invocation)) return NULL;
  Py_XDECREF(invocation.gathered);
  return &AUTOCAST;
}

/* An operator of `torch.ops` is called by its own name. */
static const char *name_of(PyObject *callable) {
  const Overload *overload =
      (PyObject *)Py_TYPE(callable) == library.overload_type ? overload_of(callable) : NULL;
  PyErr_Clear();
  return overload ? overload->base_name : classify_name(callable);
}

static bool prepare(Tape *tape) {
  const TapeCall *call = tape->current_call;
  const Composite *composite = tape->symbols->composite;
  if (!composite->prepare) return true;
  if (call->positional_count < 2 || call->operand_count < 2) return false;
  Varying first = layout_of(tape, call->operands[0].id);
  Varying second = layout_of(tape, call->operands[1].id);
  return composite->prepare(tape, &first, &second);
}

void composite_begin(Tape *tape) {
  const char *name = name_of(tape->current_call->callable);
  bool is_blind = is_listed(blind_callables, name);
  tape->symbols->composite = is_blind ? NULL : find_composite(tape, name);
  if (tape->symbols->composite) {
    collect_sizes(tape);
    if (!prepare(tape)) pin_call(tape);
  } else if (is_blind) {
    rules_pin_integers(tape, tape->current_call);
  } else {
    pin_call(tape);
  }
}

/* ---- Its operators ---- */

/* The product of the dimensions from `*next` on that has this hint, if there is one. */
static bool take_group(Tape *tape, const Varying *base, int *next, int64_t hint, Size *group) {
  Size product = size_constant(1);
  int end = *next;
  while (end < base->rank && product.hint < hint)
    product = symbolic_multiply(tape, product, base->sizes[end++]);
  if (product.hint != hint) return false;
  *next = end;
  *group = product;
  return true;
}

/* The new sizes of a view. One of them may be left for the count of elements to decide. */
static bool recall_shape(Tape *tape, const Varying *base, Argument *items, uint32_t count) {
  const Symbols *symbols = tape->symbols;
  int next = 0, open_count = 0;
  int64_t pending = 1; /* the product of the sizes since the last whole group */
  for (uint32_t i = 0; i < count; i++) {
    Size *size = &items[i].integer, group;
    int64_t hint = size->hint;
    if (is_default(hint)) {
      open_count += hint < 0;
      if (hint < 0) next = base->rank;
      continue;
    }
    bool is_whole = take_group(tape, base, &next, pending * hint, &group);
    const Size *known =
        look_up(symbols, hint,
                is_whole && pending == 1 ? symbols->own_size_count : symbols->call_sizes.count);
    *size = known ? *known : is_whole && pending == 1 ? group : size_constant(-1);
    open_count += size->hint < 0;
    pending = is_whole ? 1 : pending * hint;
  }
  return open_count <= 1;
}

static bool recall_integers(const Symbols *symbols, Argument *items, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    if (items[i].kind != ARGUMENT_INTEGER || is_default(items[i].integer.hint) ||
        items[i].integer.hint == INT64_MAX) {
      continue;
    }
    const Size *known = look_up(symbols, items[i].integer.hint, symbols->call_sizes.count);
    if (!known) return false;
    items[i].integer = *known;
  }
  return true;
}

static bool recall_argument(const Operation *operation, const Overload *overload, int position,
                            Argument *argument) {
  Tape *tape = operation->tape;
  bool is_list = argument->kind == ARGUMENT_LIST;
  Argument *items = is_list ? (Argument *)argument->items : argument;
  uint32_t count = is_list ? argument->count : 1;
  if (!rules_may_vary(operation, overload, position)) {
    bool is_own = overload->parameters[position].kind != PARAMETER_INTEGER;
    if (is_own || tape->current_call->size_count > 0) rules_pin_integers(tape, tape->current_call);
    return true;
  }
  if (!is_list || !is_listed("view reshape _unsafe_view", overload->base_name))
    return recall_integers(tape->symbols, items, count);
  Varying base = layout_of(tape, operation->work->operands.items[0].id);
  int64_t hints[MAX_RANK];
  for (uint32_t i = 0; i < count; i++) hints[i] = items[i].integer.hint;
  if (recall_shape(tape, &base, items, count)) return true;
  for (uint32_t i = 0; i < count; i++) items[i].integer = size_constant(hints[i]);
  return false;
}

void composite_recall(const Operation *operation, const Overload *overload, Argument *arguments) {
  Tape *tape = operation->tape;
  const Composite *composite = tape->call_is_bound ? NULL : tape->symbols->composite;
  if (!composite) return;
  const char *name = operation->overload->base_name;
  bool is_known = is_listed(composite->operators, name) || is_listed("_to_copy to detach", name) ||
                  strcmp(name, name_of(tape->current_call->callable)) == 0 ||
                  (composite == &AUTOCAST && overload->is_pointwise);
  if (composite->reads_operands && strcmp(name, "expand") == 0)
    add_sizes_of(tape, operation->work->operands.items[0].id);
  for (int i = 0; is_known && i < overload->parameter_count; i++) {
    bool has_integers = arguments[i].kind == ARGUMENT_INTEGER || arguments[i].kind == ARGUMENT_LIST;
    if (has_integers && strcmp(overload->parameters[i].name, "ignore_index") != 0)
      is_known = recall_argument(operation, overload, i, &arguments[i]);
  }
  if (!is_known) pin_call(tape);
}
