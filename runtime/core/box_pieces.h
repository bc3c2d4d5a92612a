// PRIMITIVE_PIECES: a step with boxes that no kernel takes whole. One piece of its product at a
// time goes to scratch memory, and a reduce step follows. Boxes that are larger than a piece are
// split. The command's attribute is an int64_t: about how many points a piece may have.
#pragma once
#include "core/device.h"

// False if the boxes cannot be split, and a piece would hold too few of them to multiply well.
bool box_pieces_suit(const Step *step, int64_t points);
Status box_pieces_prepare(Device *device, const Preparation *preparation);
Status box_pieces_run(Device *device, const Dispatch *dispatch);
