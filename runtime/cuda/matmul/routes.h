// The ways to run a product. On STATUS_NO_MEMORY each has queued nothing.
#pragma once
#include "cuda/matmul/choice.h"

Status run_small(Gpu *gpu, const Problem *problem);
Status run_dots(Gpu *gpu, const Problem *problem, const DotPlan *plan);
Status run_tiles(Gpu *gpu, const Problem *problem, const TilePlan *plan);
Status run_cublas(Gpu *gpu, const Problem *problem);

// Copies a factor to `memory`, in the layout of factor_packed, and makes it describe the copy.
Status pack_factor(Gpu *gpu, const Problem *problem, Factor *factor, char *memory);
