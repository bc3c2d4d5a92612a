// Normal values: cuRAND's stream, computed directly.
#include "cpu/primitives.h"

typedef struct {
  const Loops *loops;
  Draw draw;
} Job;

static void draw_batches(void *context, char *workspace, int64_t first, int64_t end) {
  const Job *job = context;
  (void)workspace;
  for (int64_t batch = first; batch < end; batch++) job->loops->draw(&job->draw, batch);
}

static Status run(Cpu *cpu, const Dispatch *dispatch) {
  Job job = {cpu->loops, dispatch_draw(dispatch)};
  thread_pool_run(&cpu->pool, draw_batches, &job, divide_up(job.draw.count / 4, DRAW_BATCH),
                  (double)job.draw.count);
  return STATUS_OK;
}

const CpuPrimitive cpu_normal = {.run = run};
