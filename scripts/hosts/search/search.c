// Semantic search. For each line of the standard input, it prints the nearest lines of a file.
//   cc search.c $(pkg-config --cflags --libs lunafuse) -o search
//   ./search THIS_FOLDER MODEL_FOLDER TEXTS
// The model is https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2.
#define _POSIX_C_SOURCE 200809L
#include <lunafuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN = 3 };

static lf_status add(lf_runtime *runtime, lf_value text) {
  return lf_call(runtime, "add", &text, 1, NULL, 0);
}

static lf_status print_match(lf_runtime *runtime, lf_value match) {
  lf_value similarity, text;
  lf_status status = lf_get(runtime, match, lf_string_value("similarity"), &similarity);
  if (!status) status = lf_get(runtime, match, lf_string_value("text"), &text);
  if (!status) printf("%.4f %s\n", similarity.number, text.string);
  lf_release_value(runtime, match);
  return status;
}

static lf_status search(lf_runtime *runtime, lf_value query) {
  lf_value arguments[] = {query, lf_integer_value(SHOWN)}, matches, match;
  lf_status status = lf_call(runtime, "search", arguments, 2, &matches, 1);
  if (status) return status;
  for (size_t i = 1; !status && i <= matches.length; i++) {
    status = lf_get(runtime, matches, lf_integer_value((int64_t)i), &match);
    if (!status) status = print_match(runtime, match);
  }
  if (!status) lf_release_value(runtime, matches);
  fflush(stdout);
  return status;
}

// Blank lines are skipped.
static lf_status for_each_line(FILE *file, lf_runtime *runtime,
                               lf_status (*take)(lf_runtime *runtime, lf_value line)) {
  lf_status status = LF_OK;
  char *line = NULL;
  size_t capacity = 0;
  while (!status && getline(&line, &capacity, file) >= 0) {
    line[strcspn(line, "\r\n")] = '\0';
    if (*line) status = take(runtime, lf_string_value(line));
  }
  free(line);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s SCRIPT_FOLDER MODEL_FOLDER TEXTS\n", argv[0]);
    return 2;
  }
  FILE *texts = fopen(argv[3], "r");
  if (!texts) {
    perror(argv[3]);
    return 1;
  }
  lf_runtime *runtime;
  lf_value model = lf_string_value(argv[2]);
  lf_options options = {.grants = LF_GRANT_FILES, .readable_folder = argv[1]};
  lf_status status = lf_open(&options, &runtime);

  if (!status) status = lf_run_string(runtime, "require 'index'", "search");
  if (!status) status = lf_call(runtime, "load_model", &model, 1, NULL, 0);
  if (!status) status = for_each_line(texts, runtime, add);
  if (!status) status = for_each_line(stdin, runtime, search);
  if (status) fprintf(stderr, "%s\n", lf_error(runtime));
  lf_close(runtime);
  fclose(texts);
  return status != LF_OK;
}
