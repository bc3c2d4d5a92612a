"""Runs a benchmark's jobs in processes that compile side by side and take turns to measure."""

import multiprocessing
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

# Two cores are left to the process that measures.
DEFAULT_COUNT = max(1, min(14, len(os.sched_getaffinity(0)) - 2))
TIMEOUT_SECONDS = 300


class Job(Protocol):
    """Its methods are called in this order, all in one worker and on one copy of it."""

    def load(self) -> float:
        """Gives the share of the device's memory that `prepare` needs."""

    def prepare(self) -> None:
        """Compiles, and runs nothing on the device, where another job is being timed."""

    def measure(self) -> Any:
        """Has the device to itself, and frees its memory again."""


@dataclass
class Outcome:
    job: Any
    result: Any = None
    error: str = ""
    seconds: dict[str, float] = field(default_factory=dict)  # spent in each method


class MemoryBudget:
    """The share of the device's memory that jobs being prepared may hold, given out in order."""

    def __init__(self, total: float) -> None:
        self.total, self.held = total, list[float]()
        self.line, self.change = threading.Lock(), threading.Condition()

    @contextmanager
    def hold(self, share: float) -> Iterator[None]:
        with self.line, self.change:
            self.change.wait_for(lambda: not self.held or sum(self.held) + share <= self.total)
            self.held.append(share)
        try:
            yield
        finally:
            with self.change:
                self.held.remove(share)
                self.change.notify()


current: list[Job] = []  # in a worker


def call_in_worker(method: str, job: Job | None) -> Any:
    if job:
        current[:] = [job]
    return getattr(current[0], method)()


class Worker:
    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.id = self.pool.submit(os.getpid).result()

    def call(self, method: str, outcome: Outcome) -> Any:
        start, job = time.monotonic(), outcome.job if method == "load" else None
        try:
            return self.pool.submit(call_in_worker, method, job).result(TIMEOUT_SECONDS)
        except Exception:
            self.stop()  # before the next job's turn, as it may hold memory or have lost its GPU
            raise
        finally:
            outcome.seconds[method] = time.monotonic() - start

    def stop(self) -> None:
        for process in multiprocessing.active_children():
            if process.pid == self.id:
                process.kill()
        self.pool.shutdown()


def run_jobs(jobs: Sequence[Job], count: int, report: Callable[[Outcome], None]) -> None:
    """Reports each job as it ends. One that fails or crashes does not stop the others."""
    budget, device = MemoryBudget(0.3), threading.Lock()
    idle = queue.SimpleQueue[Worker]()

    def run(job: Job) -> Outcome:
        outcome = Outcome(job)
        try:
            worker = idle.get_nowait()
        except queue.Empty:
            worker = Worker()
        try:
            with budget.hold(worker.call("load", outcome)):
                worker.call("prepare", outcome)
            with device:
                outcome.result = worker.call("measure", outcome)
            idle.put(worker)
        except Exception as problem:
            outcome.error = f"{type(problem).__name__}: {problem}".splitlines()[0]
        return outcome

    with ThreadPoolExecutor(count) as threads:
        try:
            for future in as_completed([threads.submit(run, job) for job in jobs]):
                report(future.result())
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            for process in multiprocessing.active_children():
                process.kill()
            raise
        while not idle.empty():  # each takes a second or so to leave the GPU
            threads.submit(idle.get().pool.shutdown)
