// The attributes of a command of DOMAIN_TENSORS. Nothing fuses with it: it is given its inputs as
// they lie in memory, and contiguous room for its results. Its buffers are those, in that order.
// A last input that is symbolic is not in memory: the command gets the step that computes it, whose
// buffers come after all of those.
//
// One that updates an input must, as a step does, write nothing while the device's halt flag is
// set.
#pragma once
#include "core/command.h"

enum { ATTRIBUTE_WORDS = 5, MAX_WHOLE_TENSORS = 12 };

typedef struct {
  bool is_given; // a result that nothing wants is not, and its buffer is NULL
  DType dtype;
  Layout layout;      // with no offset
  uintptr_t low_bits; // of its address; see KNOWN_ADDRESS_BITS
} TensorForm;

typedef struct {
  uint64_t attribute_words[ATTRIBUTE_WORDS]; // the node's
  int input_count;
  TensorForm tensors[MAX_WHOLE_TENSORS];
} WholeTensors;

// NULL unless the command is of DOMAIN_TENSORS.
static inline const WholeTensors *command_tensors(const Command *command) {
  return primitive_info(command->primitive)->domain == DOMAIN_TENSORS ? command->attributes : NULL;
}

static inline const Step *dispatch_inner_step(const Dispatch *dispatch) {
  Dispatch inner = *dispatch;
  inner.buffers += MAX_WHOLE_TENSORS;
  return dispatch_step(&inner);
}
