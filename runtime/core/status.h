// Errors. A function that can fail returns a Status and leaves a message for the calling thread.
#pragma once

typedef enum {
  STATUS_OK,
  STATUS_INVALID,     // bad input
  STATUS_NO_MEMORY,   // nothing was changed, so the call may be repeated once memory is free
  STATUS_UNAVAILABLE, // a device or library is missing
  STATUS_IO,
  STATUS_DEVICE, // the driver or the compiler failed
} Status;

// The arguments may include failure_message(), to put context in front of it.
void set_failure_message(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
const char *failure_message(void);

// Sets the message and evaluates to `status`: return FAIL(STATUS_INVALID, "size %d", size);
#define FAIL(status, ...) (set_failure_message(__VA_ARGS__), (status))
#define FAIL_NO_HOST_MEMORY() FAIL(STATUS_NO_MEMORY, "out of host memory")

#define TRY(call)                                                                                  \
  do {                                                                                             \
    Status tried_ = (call);                                                                        \
    if (tried_ != STATUS_OK) return tried_;                                                        \
  } while (0)
