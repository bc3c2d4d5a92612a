// The kinds of a user kernel's parameters. Both C and CUDA compile this.
#pragma once

typedef enum {
  PARAMETER_OTHER, // void, or a struct
  PARAMETER_BOOL,
  PARAMETER_SIGNED,
  PARAMETER_UNSIGNED,
  PARAMETER_FLOAT,
  PARAMETER_BFLOAT,
  PARAMETER_E4M3,
  PARAMETER_E5M2,
  PARAMETER_VALUE, // of an extension's function, which converts it itself: a tensor, a list
} ParameterKind;
