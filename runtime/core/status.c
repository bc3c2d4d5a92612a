#include "core/status.h"

#include <string.h>

#include "core/text.h"

static _Thread_local char message[2048];

void set_failure_message(const char *format, ...) {
  char next[sizeof message];
  va_list arguments;
  va_start(arguments, format);
  text_vprint(next, sizeof next, format, arguments);
  va_end(arguments);
  memcpy(message, next, strlen(next) + 1);
}

const char *failure_message(void) { return message; }
