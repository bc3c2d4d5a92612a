// Lays out a thread's workspace. It starts with each action's Values. A tile's registers are
// reused, the most recently freed first, to keep them few and in cache; a row's are kept
// throughout.
#include "cpu/plan.h"
#include "cpu/team.h"

static bool has_effect(const Action *action) {
  return action->kind == ACTION_STORE || action->kind == ACTION_FOLD ||
         action->kind == ACTION_CHECK_DIVISOR;
}

// Returns the size of the widest element that a tile's register has to hold.
static size_t find_uses(Plan *plan) {
  size_t widest = 1;
  for (int i = plan->count - 1; i >= 0; i--) {
    Action *action = &plan->actions[i];
    action->is_needed |= has_effect(action);
    if (!action->is_needed) continue;
    // A gather's register first holds its offsets.
    const size_t size = dtype_size(action->kind == ACTION_GATHER ? DTYPE_I64 : action->dtype);
    if (!action->per_row && size > widest) widest = size;
    for (int j = 0; j < 3; j++) {
      if (action->in[j] == NO_ACTION) continue;
      Action *input = &plan->actions[action->in[j]];
      if (!input->is_needed && !input->per_row) action->frees |= 1U << j;
      input->is_needed = true;
    }
  }
  return widest;
}

static uint32_t reserve(size_t *used, size_t bytes) {
  const size_t home = *used;
  *used += (size_t)round_up((int64_t)bytes, CACHE_LINE);
  return (uint32_t)home;
}

bool plan_assign_registers(Plan *plan) {
  const size_t register_bytes = (size_t)(plan->tiling.volume + LANES) * find_uses(plan);
  size_t used = 0;
  reserve(&used, (size_t)plan->count * sizeof(Values));
  for (int i = 0; i < plan->reduction_count; i++)
    plan->reductions[i].home = reserve(&used, 2 * plan_totals_bytes(plan));

  uint32_t idle[MAX_ACTIONS];
  int idle_count = 0;
  for (Action *action = plan->actions; action < plan->actions + plan->count; action++) {
    if (!action->is_needed) continue;
    if (action->per_row)
      action->home = reserve(&used, plan_totals_bytes(plan));
    else if (!has_effect(action))
      action->home = idle_count ? idle[--idle_count] : reserve(&used, register_bytes);
    // Only now, as a loop's output must not share a register with its inputs.
    for (int j = 0; j < 3; j++)
      if (action->frees >> j & 1) idle[idle_count++] = plan->actions[action->in[j]].home;
  }
  if (plan->tiling.step->program.kind == STEP_MATMUL)
    plan->panels = reserve(&used, (size_t)2 * PRODUCT_PANEL * sizeof(double));
  return used <= WORKSPACE_BYTES;
}
