"""The C API's statuses as exceptions, and Python's exceptions as Lua's errors."""

import traceback
from pathlib import Path

# Lua keeps only the start of a long message.
MATCHED_BYTES = 500


class Error(RuntimeError):
    """The base of this package's exceptions."""


class ArgumentError(Error, ValueError, TypeError):
    """A value cannot be used, or the runtime is closed."""


class ScriptError(Error):
    """Lua code did not compile, or raised. The message ends with the Lua traceback."""


class OutOfMemoryError(Error, MemoryError):
    """A device is full, or the runtime's memory limit was reached."""


class DeviceError(Error):
    """A device cannot be used, or has failed."""


class TimeLimitError(Error):
    """A call ran past the runtime's time limit."""


class InterruptError(Error):
    """Runtime.interrupt stopped the call."""


class CandidateError(Exception):
    """Its text alone is the reason in a candidate's row."""


# In the order of lf_status.
KINDS = [
    Error,
    ArgumentError,
    ScriptError,
    OutOfMemoryError,
    DeviceError,
    TimeLimitError,
    InterruptError,
]


def describe_exception(exception: Exception) -> bytes:
    """What a script sees of an exception that a callback raised."""
    text = str(exception).strip()
    if not isinstance(exception, CandidateError):
        frames = traceback.extract_tb(exception.__traceback__)
        place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        text = f"{type(exception).__name__}{place}: {text}"
    return text.replace("\0", "").encode(errors="replace")


def make_error(status: int, message: bytes, raised: Exception | None) -> Exception:
    """A callback's exception that no script has caught comes out as itself."""
    kind, text = KINDS[status] if status < len(KINDS) else Error, message.decode(errors="replace")
    if kind is ScriptError and raised and describe_exception(raised)[:MATCHED_BYTES] in message:
        lua_part = text[max(text.rfind("stack traceback:"), 0) :]
        vars(raised).setdefault("__notes__", []).append(f"Lua {lua_part}")
        return raised
    return kind(text)
