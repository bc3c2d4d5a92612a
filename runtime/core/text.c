#include "core/text.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t c_locale;
static void open_c_locale(void) { c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

locale_t use_c_locale(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_c_locale);
  return uselocale(c_locale);
}

int text_vprint(char *buffer, size_t size, const char *format, va_list arguments) {
  locale_t previous = use_c_locale();
  int length = vsnprintf(buffer, size, format, arguments);
  uselocale(previous);
  return length;
}

int text_print(char *buffer, size_t size, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = text_vprint(buffer, size, format, arguments);
  va_end(arguments);
  return length;
}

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
  int added = text_vprint(NULL, 0, format, arguments);
  if (added < 0 || !reserve(text, text->length + (size_t)added + 1))
    text->failed = true;
  else
    text->length +=
        (size_t)text_vprint(text->data + text->length, (size_t)added + 1, format, again);
  va_end(again);
  va_end(arguments);
}

Status text_status(const Text *text) { return text->failed ? FAIL_NO_HOST_MEMORY() : STATUS_OK; }

void text_free(Text *text) {
  free(text->data);
  *text = (Text){0};
}
