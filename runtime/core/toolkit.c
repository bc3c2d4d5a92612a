#include "core/toolkit.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// meson gives the first two, and tests/python/test_toolkit.py all three.
#ifndef TOOLKIT_OPTION
#define TOOLKIT_OPTION ""
#endif
#ifndef TOOLKIT_OF_BUILD
#define TOOLKIT_OF_BUILD ""
#endif
#ifndef TOOLKIT_USUAL
#define TOOLKIT_USUAL "/usr/local/cuda"
#endif

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = TOOLKIT_OLDEST / 1000 };

// The layouts of NVIDIA's installer, conda and pip's CUDA 13; of Debian; and of pip's CUDA 12,
// where each wheel has a folder.
#if defined(__aarch64__)
#define DEBIAN_LIBRARIES "lib/aarch64-linux-gnu"
#else
#define DEBIAN_LIBRARIES "lib/x86_64-linux-gnu"
#endif
static const char *const LIBRARY_FOLDERS[] = {
    "lib64",      "lib",        DEBIAN_LIBRARIES,   "cuda_nvrtc/lib",
    "cublas/lib", "curand/lib", "cuda_runtime/lib", NULL};
// Each is a header that shows its folder to be the toolkit's.
static const char *const HEADERS[] = {
    "include/cuda_fp16.h",         "targets/*/include/cuda_fp16.h", "include/cccl/cuda",
    "targets/*/include/cccl/cuda", "cuda_runtime/include/cuda.h",   "cuda_nvcc/include/crt",
    "cuda_cccl/include/cuda",      "curand/include/curand.h",       NULL};

static struct {
  Toolkit toolkit;
  int driver_version; // 0 without one
  char passed_over[1024];
} search;

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
  return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool has(const char *folder, const char *name, char path[PATH_MAX]) {
  return join(path, folder, name) && access(path, F_OK) == 0;
}

// Ends a path before the last `part` in it, and returns whether there is one.
static bool cut_at(char *path, const char *part) {
  char *last = NULL;
  for (char *next = path; (next = strstr(next, part)); next++) last = next;
  if (last) *last = '\0';
  return last != NULL;
}

// Looks for a file in a list of folders, such as the PATH.
static bool find_in_list(const char *variable, const char *name, char path[PATH_MAX]) {
  for (const char *next = secure_getenv(variable); next && *next; next += *next == ':') {
    int length = (int)strcspn(next, ":");
    if (snprintf(path, PATH_MAX, "%.*s/%s", length, next, name) < PATH_MAX && length &&
        access(path, F_OK) == 0)
      return true;
    next += length;
  }
  return false;
}

static void add_folder(Folders *folders, const char *path) {
  char *real = realpath(path, NULL);
  bool is_new = real && folders->count < TOOLKIT_MOST_FOLDERS;
  for (int i = 0; is_new && i < folders->count; i++) is_new = strcmp(folders->paths[i], real) != 0;
  if (is_new)
    folders->paths[folders->count++] = real;
  else
    free(real);
}

static void add_headers(Toolkit *toolkit, const char *header) {
  char pattern[3 * PATH_MAX], *end = pattern;
  for (const char *next = toolkit->root; *next; next++) {
    if (strchr("\\*?[", *next)) *end++ = '\\';
    *end++ = *next;
  }
  snprintf(end, PATH_MAX, "/%s", header);
  glob_t found;
  if (glob(pattern, 0, NULL, &found) == 0 && cut_at(found.gl_pathv[0], "/"))
    add_folder(&toolkit->headers, found.gl_pathv[0]);
  globfree(&found);
}

static void take(Toolkit *toolkit) {
  char path[PATH_MAX];
  for (const char *const *folder = LIBRARY_FOLDERS; *folder; folder++)
    if (has(toolkit->root, *folder, path)) add_folder(&toolkit->libraries, path);
  for (const char *const *header = HEADERS; *header; header++) add_headers(toolkit, *header);
  if (!has(toolkit->root, "bin/nvcc", toolkit->nvcc)) *toolkit->nvcc = '\0';
  // NVRTC opens this by name, and some of pip's do not look beside themselves.
  memcpy(path, toolkit->nvrtc, sizeof path);
  cut_at(path, "/");
  snprintf(path + strlen(path), sizeof path - strlen(path), "/libnvrtc-builtins.so.%d.%d",
           toolkit->version / 1000, toolkit->version % 1000 / 10);
  dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static bool pass_over(const char *place, const char *root, const char *reason) {
  size_t used = strlen(search.passed_over);
  char label[512]; // a folder is named once
  snprintf(label, sizeof label, "%.300s (", root);
  if (!strstr(search.passed_over, label))
    snprintf(search.passed_over + used, sizeof search.passed_over - used, "%s%s%s) %.300s",
             used ? "; " : "", label, place, reason);
  return false;
}

static bool try_nvrtc(const char *place, const char *root, const char *file, int major) {
  if (search.driver_version && major > search.driver_version / 1000)
    return pass_over(place, root, "is newer than the NVIDIA driver");
  void *nvrtc = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (!nvrtc) return pass_over(place, root, dlerror());
  int (*get_version)(int *, int *) = (int (*)(int *, int *))dlsym(nvrtc, "nvrtcVersion"), minor;
  if (!get_version || get_version(&major, &minor)) {
    dlclose(nvrtc);
    return pass_over(place, root, "has an NVRTC that does not work");
  }
  Toolkit *toolkit = &search.toolkit;
  *toolkit = (Toolkit){.place = place, .version = 1000 * major + 10 * minor};
  snprintf(toolkit->nvrtc, sizeof toolkit->nvrtc, "%s", file);
  snprintf(toolkit->root, sizeof toolkit->root, "%s", root);
  take(toolkit);
  return true;
}

// If the user has named the place, it is worth a word when nothing is there.
static bool try_root(const char *place, const char *given, bool is_named) {
  if (!given || !*given) return false;
  char root[PATH_MAX], name[64], file[PATH_MAX];
  if (!realpath(given, root)) return is_named && pass_over(place, given, "does not exist");
  for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
    for (const char *const *folder = LIBRARY_FOLDERS; *folder; folder++) {
      snprintf(name, sizeof name, "%s/libnvrtc.so.%d", *folder, major);
      if (has(root, name, file) && try_nvrtc(place, root, file, major)) return true;
    }
  }
  return is_named && pass_over(place, root, "has no NVRTC of CUDA 12 or 13");
}

static bool try_variable(const char *name, bool is_named) {
  return try_root(name, secure_getenv(name), is_named);
}

static bool try_nvcc_on_path(void) {
  char nvcc[PATH_MAX], root[PATH_MAX];
  return find_in_list("PATH", "nvcc", nvcc) && realpath(nvcc, root) && cut_at(root, "/bin/") &&
         try_root("nvcc on the PATH", root, true);
}

// If this code is the Python package's: pip's wheels, then the conda environment that holds it.
static bool try_beside_package(void) {
  Dl_info self;
  char folder[PATH_MAX], root[PATH_MAX];
  if (!dladdr(&search, &self)) return false;
  snprintf(folder, sizeof folder, "%s", self.dli_fname);
  return cut_at(folder, "/lunafuse/_core.") &&
         ((has(folder, "nvidia/cu13", root) && try_root("pip's wheels", root, false)) ||
          (has(folder, "nvidia", root) && try_root("pip's wheels", root, false)) ||
          (cut_at(folder, "/lib/python") && try_root("Python's prefix", folder, false)));
}

// LD_LIBRARY_PATH and ldconfig's folders, which is where Debian's package is.
static bool try_loader(void) {
  for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
    char file[PATH_MAX], root[PATH_MAX];
    snprintf(file, sizeof file, "libnvrtc.so.%d", major);
    void *nvrtc = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!nvrtc) continue;
    struct link_map *map;
    bool is_known = dlinfo(nvrtc, RTLD_DI_LINKMAP, (void *)&map) == 0 &&
                    realpath(map->l_name, root) && cut_at(root, "/");
    if (is_known) {
      snprintf(file, sizeof file, "%s", map->l_name);
      cut_at(root, "/lib");
      cut_at(root, "/cuda_nvrtc");
    }
    bool is_taken = is_known && try_nvrtc("the library path", root, file, major);
    dlclose(nvrtc);
    if (is_taken) return true;
  }
  return false;
}

// This starts nothing.
static int driver_version(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  int (*get_version)(int *) = driver ? (int (*)(int *))dlsym(driver, "cuDriverGetVersion") : NULL;
  int version;
  return get_version && get_version(&version) == 0 && version >= TOOLKIT_OLDEST ? version : 0;
}

static void follow_the_rule(void) {
  search.driver_version = driver_version();
  const char *chosen = secure_getenv("LUNAFUSE_TOOLKIT");
  if (chosen && *chosen)
    try_root("LUNAFUSE_TOOLKIT", chosen, true);
  else
    (void)(try_root("-Dtoolkit_path", TOOLKIT_OPTION, true) || try_variable("CUDA_HOME", true) ||
           try_nvcc_on_path() || try_variable("CONDA_PREFIX", false) || try_beside_package() ||
           try_root("found by the build", TOOLKIT_OF_BUILD, false) ||
           try_root("the usual place", TOOLKIT_USUAL, true) || try_loader());
}

Status toolkit_find(const Toolkit **toolkit) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, follow_the_rule);
  *toolkit = &search.toolkit;
  if (search.toolkit.place) return STATUS_OK;
  return FAIL(
      STATUS_UNAVAILABLE,
      "found no CUDA toolkit to use: %s. Install CUDA %s, and name its folder in CUDA_HOME; "
      "for Python, pip install 'lunafuse[cuda%d]'",
      search.passed_over, search.driver_version / 1000 == OLDEST_MAJOR ? "12" : "12 or 13",
      search.driver_version / 1000 == OLDEST_MAJOR ? OLDEST_MAJOR : NEWEST_MAJOR);
}

const char *toolkit_passed_over(void) { return search.passed_over; }

static int is_named(struct dl_phdr_info *loaded, size_t size, void *soname) {
  (void)size;
  const char *name = strrchr(loaded->dlpi_name, '/');
  return name && strncmp(name + 1, soname, strlen(soname)) == 0;
}

// A process can hold only one of each, with cuBLASLt, and shares it with its host and extensions.
// So it comes in the order that the loader would take for those.
void toolkit_locate(const Toolkit *toolkit, const char *soname, char path[PATH_MAX]) {
  if (!dl_iterate_phdr(is_named, (void *)soname)) {
    if (find_in_list("LD_LIBRARY_PATH", soname, path)) return;
    for (int i = 0; i < toolkit->libraries.count; i++)
      if (has(toolkit->libraries.paths[i], soname, path)) return;
  }
  snprintf(path, PATH_MAX, "%s", soname);
}

const char *toolkit_nvcc(const Toolkit **owner) {
  const char *chosen = secure_getenv("LUNAFUSE_NVCC");
  bool is_chosen = chosen && *chosen;
  if (is_chosen || toolkit_find(owner) != STATUS_OK || !*(*owner)->nvcc) *owner = NULL;
  return *owner ? (*owner)->nvcc : is_chosen ? chosen : "nvcc";
}
