"""A signal in the middle of lf.save leaves no file behind.   test_interrupted_save.py LUNAFUSE"""

import os
import signal
import subprocess
import unittest

from experiment_case import Case

# Sends the process a signal from inside fsync, when the whole file is written but not in place. It
# can also refuse unnamed files, as NFS does.
SHIM = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static void *idle(void *nothing) { for (;;) pause(); }
__attribute__((constructor)) static void start_a_thread(void) {
  pthread_create(&(pthread_t){0}, NULL, idle, NULL);
}
int fsync(int file) {
  kill(getpid(), atoi(getenv("SIGNAL")));
  usleep(50000);
  return 0;
}
int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  if ((flags & O_TMPFILE) == O_TMPFILE && *getenv("LIKE_NFS")) return errno = EOPNOTSUPP, -1;
  return syscall(SYS_openat, AT_FDCWD, path, flags, va_arg(rest, int));
}
int open(const char *path, int flags, ...) __attribute__((alias("open64")));
"""


class InterruptedSave(Case):
    def setUp(self):
        super().setUp()
        self.shim = self.folder / "shim.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", self.shim]
        subprocess.run(command, input=SHIM, text=True, check=True)
        self.saved = self.folder / "saved"
        self.saved.mkdir()

    def value_after(self, number, like_nfs):
        self.call("-e", "lf.save('saved/x.npy', lf.ones { 9 })")
        plain = dict(self.env)
        self.env.update(LD_PRELOAD=str(self.shim), SIGNAL=str(int(number)), LIKE_NFS=like_nfs)
        self.call("-e", "lf.save('saved/x.npy', lf.ones { 9 } * 2)", status=-number)
        self.env = plain
        self.assertEqual([path.name for path in self.saved.iterdir()], ["x.npy"])
        return float(self.call("-e", "print(lf.load('saved/x.npy'):mean():item())"))

    def test_the_old_file_stays_and_no_other_appears(self):
        try:
            os.close(os.open(self.saved, os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            self.skipTest("this file system has no unnamed files")
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.assertEqual(self.value_after(number, like_nfs=""), 1)

    def test_with_no_unnamed_files_the_save_is_finished_first(self):
        self.assertEqual(self.value_after(signal.SIGTERM, like_nfs="1"), 2)


if __name__ == "__main__":
    unittest.main()
