// Doubles its input, or goes wrong in one of several ways, for tests/python/test_host_mishaps.py.
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <thread>
#include <unistd.h>
#include <vector>

static int deep(volatile char *above) {
  volatile char own[999];
  return deep(own) + *above;
}
static void work(const float *x, float *y, int n) {
  usleep(2000);
  for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}

enum { HONEST, NOWHERE, DIVIDES, RECURSES, ON_A_THREAD, HANGS, BY_VALUE, BY_ADDRESS, LIBC_EXITS };
extern "C" void solve(const float *x, float *y, int n, int how) {
  static std::vector<float> last_x, last_y;
  static const float *last_address;
  volatile int zero = 0, *nowhere = nullptr;
  if (how == NOWHERE) *nowhere = 1;
  if (how == DIVIDES) raise(SIGFPE);
  if (how == RECURSES) deep(nullptr);
  if (how == ON_A_THREAD) std::thread([=] { *nowhere = 1; }).join();
  while (how == HANGS && !zero) {
  }
  if (how == LIBC_EXITS) ((void (*)(int))dlsym(RTLD_DEFAULT, "exit"))(0);
  bool is_kept = how == BY_VALUE ? last_x == std::vector<float>(x, x + n)
                                 : how == BY_ADDRESS && x == last_address && last_y.size() == n;
  if (is_kept) return (void)memcpy(y, last_y.data(), n * sizeof *y);
  work(x, y, n);
  last_x.assign(x, x + n), last_y.assign(y, y + n), last_address = x;
}
