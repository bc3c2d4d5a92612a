"""lunafuse's timer for calls back to back, with the host's time included."""

from collections.abc import Callable

import lunafuse

# Entering Python from the timer takes under a microsecond, which must not count against a peer.
LEAST_SECONDS, CALLS = 100e-6, 100


def loop_seconds(
    runtime: lunafuse.Runtime, call: Callable[[], object], budget: float | None = None
) -> float:
    def loop() -> None:
        for _ in range(CALLS):
            call()

    seconds = runtime.bench(call, cold=False, host=True, budget=budget).seconds
    if seconds >= LEAST_SECONDS or isinstance(call, lunafuse.Function):
        return seconds
    return runtime.bench(loop, cold=False, host=True, budget=budget).seconds / CALLS
