// A convolution step's shape is [images, outputs, depth, height, width]. Compiles as C and CUDA
// C++.
#pragma once

enum { CONV_IMAGE, CONV_CHANNEL, CONV_DEPTH, CONV_HEIGHT, CONV_WIDTH, CONV_RANK };
enum { CONV_FIRST_AXIS = CONV_DEPTH, WINDOW_AXES = CONV_RANK - CONV_FIRST_AXIS };
