#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool reserve(Text *text, size_t needed) {
  if (needed <= text->capacity) return true;
  char *data = realloc(text->data, 2 * needed);
  if (!data) return false;
  text->data = data;
  text->capacity = 2 * needed;
  return true;
}

void text_append(Text *text, const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  int added = vsnprintf(NULL, 0, format, arguments);
  if (added < 0 || !reserve(text, text->length + (size_t)added + 1))
    text->failed = true;
  else
    text->length += (size_t)vsnprintf(text->data + text->length, (size_t)added + 1, format, again);
  va_end(again);
  va_end(arguments);
}

Status text_status(const Text *text) { return text->failed ? FAIL_NO_HOST_MEMORY() : STATUS_OK; }

void text_free(Text *text) {
  free(text->data);
  *text = (Text){0};
}
