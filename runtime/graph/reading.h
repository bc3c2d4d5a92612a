// For the builder alone: the instructions that bring a node's elements into a step, by loading them
// or by computing them on the way.
#pragma once
#include "graph/builder.h"

#define ATTEMPT(call)                                                                              \
  do {                                                                                             \
    Obstacle met_ = (call);                                                                        \
    if (met_) return met_;                                                                         \
  } while (0)

// Each of these sets `value` to the place of the instruction that yields the result.
Obstacle emit(Builder *builder, Instruction instruction, int *value);
// `constant` is the node that the number comes from, or NULL if it is fixed.
Obstacle emit_scalar(Builder *builder, const Node *constant, Scalar number, DType type, int *value);
// An instruction whose operand is `source`, which is a position or in memory.
Obstacle emit_operand(Builder *builder, Instruction instruction, const Node *source,
                      const Addressing *addressing, int *value);
// The elements of `input`, as `type`, for a reader of shape `shape` under `addressing`.
Obstacle read_input(Builder *builder, const Layout *shape, const Addressing *addressing,
                    Node *input, DType type, int *value);
// The same, under an addressing of the memory that the input is a view of.
Obstacle read_source(Builder *builder, Node *input, const Addressing *addressing, DType type,
                     int *value);
// An elementwise operation, a cast, a remap or OP_NONZERO.
Obstacle compute(Builder *builder, Node *node, const Addressing *addressing, int *value);
// Brings what an instruction has made of the node to the node's dtype.
Obstacle finish_value(Builder *builder, const Node *node, int *value);

// Returns its slot.
int add_operand(Builder *builder, const Node *source, const Addressing *addressing);
// The addresses that the step reaches in a node that is in memory.
Span span_of(const Builder *builder, const Node *source, const Addressing *addressing);
bool is_same_memory(const Builder *builder, const Node *source, Addressing addressing,
                    const Member *write);
// The write of this step, if any, that stores within the span. The search starts `after` a member.
const Member *overlapping_write(const Builder *builder, Span span, const Member *after);

// remap_reading.c
Obstacle compute_remap(Builder *builder, Node *node, const Addressing *addressing, int *value);
Obstacle find_shifts(Builder *builder, const Addressing *addressing, Shifts *shifts);
// Their sum, of which there must be one or more.
Obstacle emit_offset(Builder *builder, const Shifts *shifts, DType type, int *offset);
