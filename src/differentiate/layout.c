/* The strides of the tensors that pass between the graphs. Those that the user sees have eager's.
 * A hidden image has its channels last, as the convolution kernels like it. */
#include "differentiate/joint.h"

Type type_laid_out_like(Builder *b, const Type *x, const Size *order, Size *strides) {
  for (int d = 0; order && d < x->rank; d++) {
    if (order[d].hint == 0 && x->sizes[d].hint > 1) order = NULL;
  }
  Size next = fixed(1);
  for (Axes placed = 0; placed != axes_between(0, x->rank);) {
    int inner = -1;
    for (int d = x->rank - 1; d >= 0; d--) {
      if (placed & axis_bit(d)) continue;
      bool is_before =
          inner < 0 || (order && (order[d].hint < order[inner].hint ||
                                  (order[d].hint == order[inner].hint && x->sizes[d].hint == 1 &&
                                   x->sizes[inner].hint != 1)));
      if (is_before) inner = d;
    }
    strides[inner] = next;
    next = times(b, next, greatest(b, x->sizes[inner], fixed(1)));
    placed |= axis_bit(inner);
  }
  return (Type){.dtype = x->dtype, .rank = x->rank, .sizes = x->sizes, .strides = strides};
}

typedef struct ImageSearch {
  const Joint *joint;
  bool found;
} ImageSearch;

static void note_image(ValueId operand, void *context) {
  ImageSearch *search = context;
  search->found |= search->joint->is_image[operand];
}

Status joint_find_images(Joint *joint, Error *error) {
  enum { LEAST_CHANNELS = 16 }; /* fewer would not fill a vector */
  Builder *b = &joint->builder;
  joint->is_image = ARENA_NEW(&joint->scratch, bool, joint->forward_values + 1);
  if (!joint->is_image) return error_no_memory(error);
  for (ValueId v = 0; (uint32_t)v < joint->forward_values; v++) {
    const Node *node = graph_producer(b->graph, v);
    ImageSearch search = {joint, node->op == OP_CONVOLUTION};
    if (op_info(node->op)->class == CLASS_POINTWISE || node->op == OP_POOL ||
        node->op == OP_CONCATENATE)
      node_visit_operands(node, note_image, &search);
    joint->is_image[v] = search.found && size_of(b, v, 1).hint >= LEAST_CHANNELS;
  }
  return STATUS_OK;
}

Type joint_hidden_type(Joint *joint, ValueId value, const Type *eager, Size *strides) {
  Builder *b = &joint->builder;
  const Type *type = graph_type(b->graph, value);
  if (!joint->is_image[value])
    return type_laid_out_like(b, type, eager ? eager->strides : NULL, strides);
  Size order[MAX_RANK];
  for (int d = 0; d < type->rank; d++) order[d] = fixed(d == 1 ? 1 : MAX_RANK + 1 - d);
  return type_laid_out_like(b, type, order, strides);
}

Type joint_gradient_type(Joint *joint, Crossing crossing, Size *strides) {
  Builder *b = &joint->builder;
  const Type *eager = graph_type(b->captured, crossing.value);
  return crossing.position == NO_POSITION
             ? joint_hidden_type(joint, b->lowered[crossing.value], eager, strides)
             : type_laid_out_like(b, eager, eager->strides, strides);
}
