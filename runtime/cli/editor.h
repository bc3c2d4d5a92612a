// Reads lines from the terminal, with editing, history, completion and pasting.
#pragma once
#include "lunafuse.h"

typedef struct Editor Editor;

// NULL if memory runs out.
Editor *editor_open(lf_runtime *runtime);
void editor_close(Editor *editor);

// One line, or all those of a paste, until the next call. NULL after Ctrl-D or Ctrl-C. `unfinished`
// is what the line continues, or "".
const char *editor_read(Editor *editor, const char *unfinished);
// Adds to the history, which is kept in ~/.lunafuse_history.
void editor_remember(Editor *editor, const char *text, size_t length);
