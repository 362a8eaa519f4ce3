"""Worker processes, in which a crash or a hang fails one item and no other.

Each calling thread owns one worker process, and exchanges pickles with it over its standard
streams. The timeout applies to the time between heartbeats, so a long clip is not a hung one.

loky 3.7 and pebble 5.2 do not meet these requirements. In loky, one crash fails every pending
item. Pebble's timeout is on an item's total time. Neither starts inside a daemonic process, such
as a Dask worker, and the workers of both keep running after their parent is killed.
"""

import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from lipread.core.errors import WorkerError
from lipread.core.progress import enable_progress_logging, logger
from lipread.core.results import Failure

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TIMEOUT_SECONDS = 120.0
_STARTUP_TIMEOUT_SECONDS = 60.0  # includes importing the function's module
_HEARTBEAT_INTERVAL_SECONDS = 0.2
_PENDING_ITEMS_PER_WORKER = 8
# Starting a worker costs about as much as this much input.
_CLIPS_PER_WORKER = 20
_BYTES_PER_WORKER = 4_000_000

_workers: "weakref.WeakKeyDictionary[threading.Thread, _Worker]" = weakref.WeakKeyDictionary()
_parent_pipe: BinaryIO | None = None  # set only in a worker process
_last_heartbeat_time = 0.0


def limit_library_threads() -> None:
    """Limit BLAS, OpenMP and OpenCV to one thread each. Call it before they are imported."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def choose_job_count(paths: Sequence[str | Path]) -> int:
    """Return the number of workers whose startup cost these clips repay."""
    sampled_paths = filter(os.path.isfile, paths[:_CLIPS_PER_WORKER])
    byte_count = sum(map(os.path.getsize, sampled_paths))
    return min(count_cores(), 1 + len(paths) // _CLIPS_PER_WORKER + byte_count // _BYTES_PER_WORKER)


def map_clips(
    function: Callable[[Item], Result], items: Sequence[Item], job_count: int
) -> Iterator[Result | Failure]:
    """Yield `function(item)` in input order, or a `Failure` if its worker crashed or hung.

    With one job or one item, the function runs in this process.
    """
    if min(job_count, len(items)) <= 1:
        return map(function, items)
    call = functools.partial(try_in_worker, function, DEFAULT_TIMEOUT_SECONDS)
    return _map_in_local_pool(call, items, job_count)


def map_in_workers(
    function: Callable[[Item], Result], items: Sequence[Item], job_count: int
) -> Iterator[Result]:
    """Like `map_clips`, but with no timeout, and a crash raises `WorkerError`."""
    if min(job_count, len(items)) <= 1:
        return map(function, items)
    return _map_in_local_pool(functools.partial(run_in_worker, function, None), items, job_count)


def _map_in_local_pool(
    call: Callable[[Item], Result], items: Sequence[Item], job_count: int
) -> Iterator[Result]:
    with open_local_pool(job_count) as pool:
        yield from pool.iter_results(pool.executor.submit(call, item) for item in items)


@dataclass(frozen=True)
class WorkerPool:
    """An executor whose threads each hand their items to a worker process."""

    executor: Executor
    job_count: int

    def iter_results(self, futures: Iterable["Future[Result]"]) -> Iterator[Result]:
        """Yield results in order. `futures` is consumed lazily, so memory use is bounded."""
        pending: deque[Future[Result]] = deque()
        max_pending = _PENDING_ITEMS_PER_WORKER * self.job_count
        for future in futures:
            pending.append(future)
            while pending and (pending[0].done() or len(pending) >= max_pending):
                yield self.wait_for_result(pending.popleft())
        while pending:
            yield self.wait_for_result(pending.popleft())

    def wait_for_result(self, future: "Future[Result]") -> Result:
        return future.result()


@contextlib.contextmanager
def open_local_pool(job_count: int) -> Iterator[WorkerPool]:
    """Open a pool on this machine. On exit, its workers are killed, even in mid-item."""
    threads: list[threading.Thread] = []
    executor = ThreadPoolExecutor(
        job_count, initializer=lambda: threads.append(threading.current_thread())
    )
    try:
        yield WorkerPool(executor, job_count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        stop_workers(threads)


def run_in_worker(
    function: Callable[[Item], Result], timeout_seconds: float | None, item: Item
) -> Result:
    """Return `function(item)` from this thread's worker process, or re-raise its exception.

    Raises `WorkerError` if the worker dies, or sends no heartbeat for `timeout_seconds`.
    """
    thread = threading.current_thread()
    worker = _workers.get(thread)
    if not worker or worker.process.poll() is not None:
        worker = _workers[thread] = _Worker()
    result: Result = worker.call(pickle.dumps((function, item)), timeout_seconds)
    return result


def try_in_worker(
    function: Callable[[Item], Result], timeout_seconds: float | None, item: Item
) -> Result | Failure:
    """Like `run_in_worker`, but return a `Failure` in place of raising `WorkerError`."""
    try:
        return run_in_worker(function, timeout_seconds, item)
    except WorkerError as error:
        return Failure(str(error))


def stop_workers(threads: Iterable[threading.Thread]) -> None:
    """Kill the worker processes of `threads`."""
    for worker in filter(None, map(_workers.get, list(threads))):
        worker.process.kill()
        worker.process.wait()


def is_worker_process() -> bool:
    return _parent_pipe is not None


def send_heartbeat() -> None:
    """Report progress to the parent process. Outside a worker, this does nothing."""
    global _last_heartbeat_time
    if _parent_pipe and time.monotonic() - _last_heartbeat_time > _HEARTBEAT_INTERVAL_SECONDS:
        _last_heartbeat_time = time.monotonic()
        _send_message(_parent_pipe, ("heartbeat", None))


class _Worker:
    """The parent's handle on a worker process."""

    def __init__(self) -> None:
        code = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as parallel; "
            f"parallel._serve_requests({bool(logger.handlers)})"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._close = weakref.finalize(self, _close_process, self.process)

    def call(self, request: bytes, timeout_seconds: float | None) -> Any:
        timed_out = threading.Event()
        try:
            _send_message(self.process.stdin, request)
            kind, value = self._receive(timeout_seconds and _STARTUP_TIMEOUT_SECONDS, timed_out)
            while kind == "heartbeat":
                kind, value = self._receive(timeout_seconds, timed_out)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._close()
            if timed_out.is_set():
                raise WorkerError(
                    f"the worker process hung: no progress for {timeout_seconds:g} s"
                ) from None
            raise WorkerError(
                f"the worker process died with status {self.process.returncode}; "
                "if memory ran out, use fewer --jobs"
            ) from None
        if kind == "exception":
            raise value
        return value

    def _receive(self, timeout_seconds: float | None, timed_out: threading.Event) -> Any:
        """Read one message. Pipe reads have no portable timeout, so a timer kills the worker."""

        def kill_worker() -> None:
            timed_out.set()
            self.process.kill()

        timer = threading.Timer(timeout_seconds or 0, kill_worker)
        timer.daemon = True
        if timeout_seconds:
            timer.start()
        try:
            return pickle.load(self.process.stdout)  # type: ignore[arg-type]
        finally:
            timer.cancel()


def _close_process(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # closes the pipes and reaps the process
        pass


def _send_message(pipe: Any, message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve_requests(log_progress: bool) -> None:
    """Run the worker's main loop. It exits when its input closes, so it dies with its parent."""
    global _parent_pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    request_pipe, _parent_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # anything that the function prints must not corrupt the protocol
    limit_library_threads()
    if log_progress:
        enable_progress_logging()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            while True:
                requests.put(pickle.load(request_pipe))
        finally:
            os._exit(1)

    threading.Thread(target=read_requests, daemon=True).start()
    while request := requests.get():
        try:
            function, item = pickle.loads(request)
            _send_message(_parent_pipe, ("heartbeat", None))
            _send_message(_parent_pipe, ("result", function(item)))
        except Exception as error:
            error.add_note(traceback.format_exc())
            _send_message(_parent_pipe, ("exception", error))
