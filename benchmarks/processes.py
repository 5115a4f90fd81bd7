"""Timing whole processes."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory


def python(*arguments: object, quiet: bool = True, env: dict[str, str] | None = None) -> Cost:
    """Run Python with these arguments, to its end."""
    command, began = [sys.executable, *map(str, arguments)], time.perf_counter()
    sink = subprocess.DEVNULL if quiet else None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=sink, env=os.environ | (env or {})) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6))


def widedeep(*arguments: object, **how) -> Cost:
    return python("-m", "widedeep", *arguments, **how)
