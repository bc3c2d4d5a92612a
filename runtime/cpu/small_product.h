// Matmuls too small to be worth a call to BLAS. They run as maps, in which one action multiplies.
#pragma once
#include "cpu/plan.h"

bool product_is_small(const Step *step);
// Packs the product's values on a tile into `out`. `panels` has room for 2 * PRODUCT_PANEL doubles.
void small_product(const Plan *plan, const Tile *tile, char *out, char *panels);
