// For meson, which runs it: the toolkit that core/toolkit.c finds when the build is set up.
#include <stdio.h>

#include "core/toolkit.h"

// Prints its folder, how it was found, and its headers' folders. Those passed over go to stderr.
int main(void) {
  const Toolkit *toolkit;
  Status status = toolkit_find(&toolkit);
  fputs(toolkit_passed_over(), stderr);
  if (status != STATUS_OK) return 1;
  printf("%s\n%s", toolkit->root, toolkit->place);
  for (int i = 0; i < toolkit->headers.count; i++) printf("\n%s", toolkit->headers.paths[i]);
  return 0;
}
