// Dispatches that are held back while kernels compile. The script goes on meanwhile and asks for
// more kernels, so even those of plain calls compile in parallel. The backlog runs before anything
// else that uses the stream, and before a host gets control, so that nothing can tell.
#pragma once
#include "cuda/gpu.h"

// Whether it may join the backlog.
bool backlog_suits(const Gpu *gpu, const Prepared *prepared);
// With the context current: whether the backlog could still run, once so much more was allocated.
bool backlog_has_headroom(size_t bytes);
Status backlog_add(Gpu *gpu, const Dispatch *dispatch);
// With the context current. A dispatch that fails stays first, for the next call to try again.
Status backlog_run(Gpu *gpu);
void backlog_close(Gpu *gpu);
