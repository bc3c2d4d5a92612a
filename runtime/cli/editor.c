#include "cli/editor.h"

#include <ctype.h>
#include <histedit.h>
#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

// Between the first two codes, a terminal wraps what is pasted in the other two.
#define MARK_PASTES "\033[?2004h"
#define STOP_MARKING_PASTES "\033[?2004l"
#define PASTE_START "\\e[200~"
#define PASTE_END L"[201~" // after an escape

enum { HISTORY_ENTRIES = 1000, ESCAPE = 033 };

struct Editor {
  EditLine *line;
  History *history;
  char *history_path; // NULL without a home
  lf_runtime *runtime;
  const char *unfinished;
  bool marks_pastes;
};

static Editor *editor_of(EditLine *line) {
  void *editor;
  el_get(line, EL_CLIENTDATA, &editor);
  return editor;
}

static const char *prompt(EditLine *line) { return *editor_of(line)->unfinished ? ".. " : "lf> "; }

static size_t word_length(const char *words) { return strcspn(words, "\n"); }
static const char *next_word(const char *words) { return words + word_length(words) + 1; }

static size_t shared_length(const char *words) {
  size_t length = word_length(words);
  for (const char *word = words; *word; word = next_word(word))
    while (strncmp(word, words, length) != 0) length--;
  while (length && (words[length] & 0xc0) == 0x80) length--; // not into a UTF-8 character
  return length;
}

static void list_in_columns(const char *words) {
  struct winsize size = {0};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  size_t width = 0, column = 0, room = size.ws_col ? size.ws_col : 80;
  for (const char *word = words; *word; word = next_word(word))
    if (word_length(word) + 2 > width) width = word_length(word) + 2;
  for (const char *word = words; *word; word = next_word(word), column += width) {
    if (column + width > room) column = 0;
    printf("%s%-*.*s", column ? "" : "\n", (int)width, (int)word_length(word), word);
  }
  putchar('\n');
}

static unsigned char offer(EditLine *line, const char *words, size_t typed) {
  if (!*words) return CC_ERROR;
  size_t shared = shared_length(words);
  if (shared == typed && *next_word(words)) {
    list_in_columns(words);
    return CC_REDISPLAY;
  }
  char *rest = strndup(words + typed, shared - typed);
  if (rest) el_insertstr(line, rest);
  free(rest);
  return CC_REFRESH;
}

static unsigned char complete(EditLine *line, int key) {
  (void)key;
  const LineInfo *info = el_line(line);
  const char *word = info->cursor;
  bool only_indented = strspn(info->buffer, " ") >= (size_t)(word - info->buffer);
  if (only_indented) return el_insertstr(line, "  ") == 0 ? CC_REFRESH : CC_ERROR;
  while (word > info->buffer && (isalnum((unsigned char)word[-1]) || word[-1] == '_')) word--;

  const Editor *editor = editor_of(line);
  char *text;
  int length = (int)(info->cursor - info->buffer);
  if (asprintf(&text, "%s%.*s", editor->unfinished, length, info->buffer) < 0) return CC_ERROR;
  const char *words = lf_complete(editor->runtime, text);
  free(text);
  return offer(line, words, (size_t)(info->cursor - word));
}

// Inserts what is pasted as it is, so that its tabs complete nothing and its lines wait for Enter.
static unsigned char paste(EditLine *line, int key) {
  (void)key;
  wchar_t character, line_end = 0; // whichever of CR and LF comes first; the other is dropped
  while (el_wgetc(line, &character) == 1 && character != ESCAPE) {
    bool ends_line = character == L'\r' || character == L'\n';
    if (ends_line && !line_end) line_end = character;
    if (!ends_line || character == line_end)
      el_winsertstr(line, (wchar_t[]){ends_line ? L'\n' : character, 0});
  }
  for (const wchar_t *end = PASTE_END; *end && el_wgetc(line, &character) == 1; end++) {
  }
  return CC_REFRESH;
}

static History *load_history(const char *path) {
  History *entries = history_init();
  if (!entries) return NULL;
  HistEvent event;
  history(entries, &event, H_SETSIZE, HISTORY_ENTRIES);
  history(entries, &event, H_SETUNIQUE, 1);
  if (path) history(entries, &event, H_LOAD, path);
  return entries;
}

static void configure(Editor *editor) {
  EditLine *line = editor->line;
  el_set(line, EL_CLIENTDATA, editor);
  el_set(line, EL_PROMPT, prompt);
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_SIGNAL, 1);
  el_set(line, EL_HIST, history, editor->history);
  el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
  el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
  el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
  el_source(line, NULL); // ~/.editrc
  el_set(line, EL_ADDFN, "complete", "Complete a name", complete);
  el_set(line, EL_BIND, "^I", "complete", NULL);
  el_set(line, EL_ADDFN, "paste", "Insert pasted text", paste);
  el_set(line, EL_BIND, PASTE_START, "paste", NULL);
}

Editor *editor_open(lf_runtime *runtime) {
  // In the C locale libedit would drop every character that is not ASCII.
  if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1) setlocale(LC_CTYPE, "C.UTF-8");
  Editor *editor = malloc(sizeof *editor);
  if (!editor) return NULL;
  const char *home = getenv("HOME"), *terminal = getenv("TERM");
  *editor = (Editor){
      .runtime = runtime,
      .marks_pastes = isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0,
  };
  if (home && asprintf(&editor->history_path, "%s/.lunafuse_history", home) < 0)
    editor->history_path = NULL;
  editor->history = load_history(editor->history_path);
  editor->line = editor->history ? el_init("lunafuse", stdin, stdout, stderr) : NULL;
  if (!editor->line) {
    editor_close(editor);
    return NULL;
  }
  configure(editor);
  return editor;
}

void editor_close(Editor *editor) {
  if (editor->line) el_end(editor->line);
  if (editor->history) history_end(editor->history);
  free(editor->history_path);
  free(editor);
}

const char *editor_read(Editor *editor, const char *unfinished) {
  editor->unfinished = unfinished;
  if (editor->marks_pastes) fputs(MARK_PASTES, stdout);
  int count;
  const char *text = el_gets(editor->line, &count);
  if (editor->marks_pastes) fputs(STOP_MARKING_PASTES, stdout);
  if (!text) putchar('\n');
  fflush(stdout);
  return text;
}

// The file is read again, so that consoles side by side do not overwrite each other's entries.
void editor_remember(Editor *editor, const char *text, size_t length) {
  while (length && isspace((unsigned char)text[length - 1])) length--;
  char *entry = length ? strndup(text, length) : NULL;
  if (!entry) return;
  HistEvent event;
  history(editor->history, &event, H_ENTER, entry);
  History *kept = editor->history_path ? load_history(editor->history_path) : NULL;
  if (kept) {
    history(kept, &event, H_ENTER, entry);
    history(kept, &event, H_SAVE, editor->history_path);
    history_end(kept);
  }
  free(entry);
}
