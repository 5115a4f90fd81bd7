"""Threads for kernels: a shared pool, and a board on which threads take turns without returning to Python.

Work is cut into a fixed number of *lanes*, and a lane's result does not depend on which thread runs it. A thread
takes its own lane first and then any that is unclaimed. So results repeat bit for bit, and a thread that is late,
descheduled or interrupted holds no one up.
"""

import ctypes
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
import polars as pl
from llvmlite import binding, ir
from numba import types

from widedeep.batch import Indices
from widedeep.kernels.jit import inline
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import WORD, Arguments, call, instruction

Item = TypeVar("Item")
Result = TypeVar("Result")

_SPINS = 2000
_X86 = platform.machine().lower() in ("x86_64", "amd64")

if sys.platform == "win32":
    binding.add_symbol("sched_yield", ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value)


@cache
def cores() -> int:
    """The cores that this process may use. Polars' count heeds affinity and a container's quota."""
    return pl.thread_pool_size()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "widedeep")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _submit(work: Callable[[Item], Result], item: Item) -> Future[Result]:
    return _pool().submit(copy_context().run, work, item)


def together(work: Callable[[int], object], count: int) -> None:
    """Call `work(0)` to `work(count - 1)` on several threads. The caller does whatever the pool has not begun."""
    others = [_submit(work, index) for index in range(1, count)]
    try:
        work(0)
        for index in range(count - 1, 0, -1):
            if others[index - 1].cancel():
                work(index)
    finally:
        begun = [other for other in others if not other.cancel()]
        wait(begun)
    for other in begun:
        other.result()


def side_by_side(jobs: Sequence[Callable[[], object]], threads: int) -> None:
    """Call each job, on up to this many threads. The first runs on the caller's."""
    count = min(threads, cores(), len(jobs))
    together(lambda first: [job() for job in jobs[first::count]], count)


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map`, in order, with about `threads` items in progress at once."""
    if min(threads, cores()) == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_submit(work, item))
            if len(pending) > min(threads, cores()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def new_board(lanes: int) -> Indices:
    """For each lane the next phase to claim, and last the count of finished ones, each on its own cache line."""
    return aligned_zeros(lanes + 1, 16, dtype=np.int64)


@instruction(types.boolean)
def _advance(builder: Any, given: Arguments) -> Any:
    """_advance(array, index, expected): add one if the element is as expected, and say whether it was."""
    expected = given.cast(2, types.int64)
    outcome = builder.cmpxchg(given.pointer(0), expected, builder.add(expected, expected.type(1)), "acq_rel", "acquire")
    return builder.extract_value(outcome, 1)


@instruction(types.void)
def _increment(builder: Any, given: Arguments) -> None:
    builder.atomic_rmw("add", given.pointer(0), ir.IntType(64)(1), "acq_rel")


@instruction(types.int64)
def _read(builder: Any, given: Arguments) -> Any:
    if _X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    return builder.load_atomic(given.pointer(0), "acquire", 8)


@instruction(types.void)
def _yield(builder: Any, given: Arguments) -> None:
    call(builder, "sched_yield", WORD)


@inline
def claim(board: Indices, lane: int, phase: int) -> bool:
    """Whether the caller is the one to run this lane's phase. It must then call `finish`."""
    return _advance(board, (lane, 0), phase)


@inline
def finish(board: Indices) -> None:
    _increment(board, (len(board) - 1, 0))


@inline
def await_phase(board: Indices, phase: int) -> None:
    """Wait until every lane has finished `phase`: spinning at first, then giving the core away."""
    lanes, spins = len(board) - 1, 0
    while _read(board, (lanes, 0)) < (phase + 1) * lanes:
        spins += 1
        if spins > _SPINS:
            _yield(0)
