// PRIMITIVE_PIECES: a step with boxes that no kernel takes whole. One piece of its product at a
// time goes to scratch memory, and a reduce step follows. Boxes that are larger than a piece are
// split. The command's attribute is an int64_t: about how many points a piece may have.
#pragma once
#include "core/device.h"

// Whether a piece holds enough whole boxes to multiply well, or else they can be split. That is
// slower than a reduce step of its own, so it is only for points that are not stored anyway.
bool box_pieces_suit(const Step *step, int64_t points);
Status box_pieces_prepare(Device *device, const Preparation *preparation);
Status box_pieces_run(Device *device, const Dispatch *dispatch);

// The sides of a piece of about that many points. It has whole boxes, or else at least `least_part`
// points of one; 0 stands for a whole box.
void box_piece_extent(const Step *step, int64_t least_part, int64_t points, int64_t *extent);
// Adds their number to the description, if there are several.
void describe_pieces(const Preparation *preparation, const int64_t *extent);
