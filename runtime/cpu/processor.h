// What the processor has to offer.
#pragma once
#include <stddef.h>

typedef struct Loops Loops;

enum { CACHE_LINE = 64, MAX_INSTRUCTION_SETS = 3 };

// Lists the loops that this processor can run, fastest first, and returns how many there are.
int processor_loops(const Loops *loops[MAX_INSTRUCTION_SETS]);
void processor_model(char *model, size_t size);
