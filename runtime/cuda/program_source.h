// A step's program as CUDA C++, in the form that kernels/program.cuh describes.
#pragma once
#include "core/step.h"
#include "core/text.h"

void write_program(Text *source, const Program *program);
