// DLPack, threads, fork and the order of closing.
#include "host.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/dlpack.h"

static void count_deletion(DLManagedTensorVersioned *managed) { count_call(managed->manager_ctx); }

static DLManagedTensorVersioned six_floats(int *deletions) {
  static float values[] = {1, 2, 3, 4, 5, 6};
  static int64_t shape[] = {2, 3};
  DLManagedTensorVersioned managed = {
      .version = {1, 0},
      .deleter = count_deletion,
      .dl_tensor =
          {.data = values, .device = {DL_CPU, 0}, .ndim = 2, .dtype = {2, 32, 1}, .shape = shape},
  };
  managed.manager_ctx = deletions;
  return managed;
}

static void import_honours_null_strides_the_offset_and_the_flags(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  int deletions = 0;
  DLManagedTensorVersioned whole = six_floats(&deletions), part = whole;
  part.flags = DLPACK_READ_ONLY;
  part.deleter = NULL;
  part.dl_tensor.ndim = 1;
  part.dl_tensor.byte_offset = 8;
  lf_value tensors[] = {lf_tensor_value(0), lf_tensor_value(0)};
  OK(runtime, lf_from_dlpack(runtime, &whole, &tensors[0].tensor));
  OK(runtime, lf_from_dlpack(runtime, &part, &tensors[1].tensor));
  OK(runtime, run(runtime, "function f(whole, part) assert(whole[{2, 1}] == 4 and #part == 2 and "
                           "part[1] == 3 and not pcall(lf.fill, part, 0)) end"));
  OK(runtime, lf_call(runtime, "f", tensors, 2, NULL, 0));
  assert_int_equal(deletions, 0);
  lf_close(runtime);
  assert_int_equal(deletions, 1);
}

static void a_refused_import_is_deleted(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  int deletions = 0;
  DLManagedTensorVersioned bad[4];
  for (int i = 0; i < 4; i++) bad[i] = six_floats(&deletions);
  bad[0].version.major = 2;
  bad[1].dl_tensor.dtype.code = 5;
  bad[2].dl_tensor.device.type = 4;
  bad[3].dl_tensor.strides = (int64_t[]){3, -1};
  lf_tensor tensor;
  for (int i = 0; i < 4; i++)
    FAILS(runtime, lf_from_dlpack(runtime, &bad[i], &tensor), LF_ERROR_ARGUMENT, "lf_from_dlpack");
  lf_close(runtime);
  assert_int_equal(deletions, 4);
}

static void *delete_export(void *managed) {
  ((DLManagedTensorVersioned *)managed)->deleter(managed);
  return NULL;
}

static void in_a_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
  pthread_join(thread, NULL);
}

static DLManagedTensorVersioned *export_of(lf_runtime *runtime, const char *code) {
  DLManagedTensorVersioned *managed;
  lf_tensor tensor = evaluate_lua(runtime, code).tensor;
  OK(runtime, lf_to_dlpack(runtime, tensor, NULL, &managed));
  OK(runtime, lf_release(runtime, tensor));
  return managed;
}

static void bytes_keep_their_dtypes(void **state) {
  (void)state;
  static const struct {
    const char *code;
    uint8_t dlpack, bits;
    lf_dtype dtype;
  } CASES[] = {{"lf.tensor{-2}:to'i8'", 0, 0xfe, LF_I8},
               {"lf.tensor{-2}:to'f8_e4m3'", 10, 0xc0, LF_F8_E4M3},
               {"lf.tensor{-3}:to'f8_e5m2'", 12, 0xc2, LF_F8_E5M2}};
  lf_runtime *runtime = open_with((lf_options){0});
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    DLManagedTensorVersioned *managed = export_of(runtime, CASES[i].code);
    assert_int_equal(managed->dl_tensor.dtype.code, CASES[i].dlpack);
    assert_int_equal(managed->dl_tensor.dtype.bits, 8);
    lf_tensor tensor;
    lf_buffer buffer;
    uint8_t bits;
    OK(runtime, lf_from_dlpack(runtime, managed, &tensor));
    OK(runtime, lf_describe(runtime, tensor, &buffer));
    OK(runtime, lf_read(runtime, tensor, &bits, 1));
    assert_true(buffer.dtype == CASES[i].dtype && bits == CASES[i].bits);
  }
  lf_close(runtime);
}

static void exports_outlive_their_runtime(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0}), *reader = open_with((lf_options){0});
  in_a_thread(delete_export, export_of(runtime, "lf.ones{100}"));
  lf_memory_use use;
  OK(runtime, lf_trim(runtime));
  OK(runtime, lf_memory(runtime, &use));
  assert_int_equal(use.live, 0);

  DLManagedTensorVersioned *empty = export_of(runtime, "lf.ones{0}"),
                           *view = export_of(runtime, "lf.arange(1, 6):reshape{2, 3}:t()[2]");
  lf_close(runtime);
  assert_null(empty->dl_tensor.data);
  assert_true(view->dl_tensor.byte_offset == 0 && view->dl_tensor.strides[0] == 3);
  lf_tensor tensor;
  int64_t values[2];
  OK(reader, lf_from_dlpack(reader, view, &tensor));
  OK(reader, lf_read(reader, tensor, values, sizeof values));
  assert_true(values[0] == 2 && values[1] == 5);
  lf_close(reader);
  in_a_thread(delete_export, empty);
}

static void a_tensor_may_go_out_and_come_back(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  int deletions = 0;
  DLManagedTensorVersioned first = six_floats(&deletions), *managed = &first;
  for (int trip = 0; trip < 3; trip++) {
    lf_tensor tensor;
    OK(runtime, lf_from_dlpack(runtime, managed, &tensor));
    OK(runtime, lf_to_dlpack(runtime, tensor, NULL, &managed));
  }
  lf_close(runtime);
  assert_int_equal(deletions, 0);
  managed->deleter(managed);
  assert_int_equal(deletions, 1);
}

static const char ADD[] = "assert((lf.tensor{1} + lf.tensor{2}):item() == 3)";

static void *add(void *runtime) { return run(runtime, ADD) == LF_OK ? runtime : NULL; }

static void *work_alone(void *failures) {
  lf_runtime *runtime;
  bool failed =
      lf_open(NULL, &runtime) ||
      run(runtime, "local lf = require 'lunafuse' local x = lf.ones{300, 300}\n"
                   "for _ = 1, 20 do assert(lf.matmul(x, x):sum():item() == 300 ^ 3) end");
  lf_close(runtime);
  *(_Atomic int *)failures += failed;
  return NULL;
}

static void runtimes_move_between_threads_and_run_side_by_side(void **state) {
  (void)state;
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime, run(runtime, ADD));
  _Atomic int failures = 0;
  pthread_t threads[5];
  pthread_create(&threads[0], NULL, add, runtime);
  for (int i = 1; i < 5; i++) pthread_create(&threads[i], NULL, work_alone, &failures);
  void *moved;
  pthread_join(threads[0], &moved);
  for (int i = 1; i < 5; i++) pthread_join(threads[i], NULL);
  assert_ptr_equal(moved, runtime);
  assert_int_equal(failures, 0);
  lf_close(runtime);
}

// On the CPU the child works, though the parent's worker threads are gone.
static void a_forked_child_works_or_says_why(void **state) {
  (void)state;
#ifdef __SANITIZE_THREAD__
  skip(); // it does not support new threads in the child of a threaded process
#endif
  static const char LARGE[] = "assert(lf.ones{1 << 22}:exp():log():max():item() < 1.1)";
  lf_runtime *runtime = open_with((lf_options){0});
  OK(runtime, run(runtime, LARGE));
  bool on_cpu = strcmp(evaluate_lua(runtime, "lf.device()").string, "cpu") == 0;
  pid_t child = fork();
  if (child == 0) {
    lf_status status = run(runtime, LARGE);
    bool is_right =
        on_cpu ? status == LF_OK : status == LF_ERROR_DEVICE && strstr(lf_error(runtime), "forked");
    _exit(lf_close(runtime) || !is_right);
  }
  int status;
  waitpid(child, &status, 0);
  assert_int_equal(status, 0);
  assert_still_works(runtime);
  lf_close(runtime);
}

static size_t heap_in_use(void) {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// The finalizer runs while the state closes, and makes a tensor that Lua will never finalize.
static void opening_and_closing_leaves_nothing(void **state) {
  (void)state;
  size_t settled = 0;
  for (int round = 0; round < 200; round++) {
    lf_runtime *runtime = open_with((lf_options){.device = "cpu", .grants = LF_GRANT_DEBUG});
    OK(runtime, run(runtime, "holder = setmetatable({}, {__gc = function(self) late = "
                             "lf.capture(lf.ones, {9999}) pcall(lf.sum, self.t) end})\n"
                             "holder.t = lf.ones{9999}"));
    lf_close(runtime);
    if (round == 20) settled = heap_in_use();
  }
  // One leaked tensor a round would be 7 MB; malloc's own caches count as in use.
  assert_true(heap_in_use() <= settled + (512 << 10));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(import_honours_null_strides_the_offset_and_the_flags),
      cmocka_unit_test(a_refused_import_is_deleted),
      cmocka_unit_test(bytes_keep_their_dtypes),
      cmocka_unit_test(exports_outlive_their_runtime),
      cmocka_unit_test(a_tensor_may_go_out_and_come_back),
      cmocka_unit_test(runtimes_move_between_threads_and_run_side_by_side),
      cmocka_unit_test(a_forked_child_works_or_says_why),
      cmocka_unit_test(opening_and_closing_leaves_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
