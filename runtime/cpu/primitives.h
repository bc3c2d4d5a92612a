// What the CPU does for each row of core/primitives.def.
#pragma once
#include "cpu/state.h"

typedef struct {
  Status (*prepare)(Cpu *cpu, const Preparation *preparation); // NULL if there is nothing to choose
  Status (*run)(Cpu *cpu, const Dispatch *dispatch);
} CpuPrimitive;

#define PRIMITIVE(identifier, name, ...) extern const CpuPrimitive cpu_##name;
#include "core/primitives.def"
#undef PRIMITIVE

// Keeps cpu->plan as the command's state, and describes it after its `name`.
Status keep_plan(const Cpu *cpu, const Preparation *preparation, const char *name);
// Appends the program to a description, an instruction to a line.
void list_program(Text *text, const Program *program);

// map.c. These also take small matmuls.
// Fills in cpu->plan.
void map_plan(Cpu *cpu, const Step *step);
// Runs a plan whose step has its addresses.
Status map_run(Cpu *cpu, const Plan *plan);
// Both, for a step that is part of another.
Status map_run_step(Cpu *cpu, const Step *step);

// reduce.c
// Runs any step along rows whose plan is the command's state.
Status rows_run(Cpu *cpu, const Dispatch *dispatch);
