// A growing string. Start from {0}; check text_status once, after the last append.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "core/status.h"

typedef struct {
  char *data; // NULL until something is appended
  size_t length, capacity;
  bool failed;
} Text;

void text_append(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
Status text_status(const Text *text);
void text_free(Text *text);
