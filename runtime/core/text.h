// A growing string. Start from {0}; check text_status once, after the last append.
#pragma once
#include <locale.h>
#include <stdarg.h>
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

// Has this thread write numbers with a point, whatever locale the host has set, until the result is
// given to uselocale.
locale_t use_c_locale(void);
// As vsnprintf and snprintf, in that locale.
int text_vprint(char *buffer, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
int text_print(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
