"""A worker pool on a Dask cluster."""

import importlib
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from lipread.core.errors import LipreadError, require_extra
from lipread.core.parallel import WorkerPool
from lipread.core.progress import logger

Result = TypeVar("Result")

_CONNECT_TIMEOUT_SECONDS = 10
_STARTUP_TIMEOUT_SECONDS = 60
_MAX_RECONNECT_SECONDS = 30.0  # enough for Dask's nanny to restart a worker
_POLL_INTERVAL_SECONDS = 1.0
_LOST_CLUSTER_MESSAGE = "the connection to the cluster was lost; run again to resume"


@dataclass(frozen=True)
class _ClusterPool(WorkerPool):
    client: Any
    reconnect_seconds: float

    def wait_for_result(self, future: "Future[Result]") -> Result:
        """Wait while the cluster has workers. Without any, Dask would keep the task queued."""
        deadline = None
        while not wait([future], _POLL_INTERVAL_SECONDS).done:
            if self._has_workers():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + self.reconnect_seconds
                logger.warning(
                    "warning: the cluster has no workers; waiting %g s", self.reconnect_seconds
                )
            elif time.monotonic() > deadline:
                raise LipreadError(
                    "the cluster has no workers left; start one, and run again to resume"
                )
        return future.result()

    def _has_workers(self) -> bool:
        if self.client.status != "running":
            raise LipreadError(_LOST_CLUSTER_MESSAGE)
        try:
            return bool(self.client.nthreads())
        except OSError as error:
            raise LipreadError(_LOST_CLUSTER_MESSAGE) from error


@contextmanager
def open_cluster_pool(address: str, timeout_seconds: float) -> Iterator[WorkerPool]:
    """Connect to a Dask scheduler. `timeout_seconds` limits the wait for a replacement worker."""
    with require_extra("cluster"):
        distributed = importlib.import_module("distributed")  # it has no type annotations
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LipreadError(f"cannot connect to a Dask scheduler at {address}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_STARTUP_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise LipreadError(f"the scheduler at {address} has no workers") from error
        job_count = max(sum(client.nthreads().values()), 1)
        reconnect_seconds = min(timeout_seconds, _MAX_RECONNECT_SECONDS)
        try:
            yield _ClusterPool(
                client.get_executor(pure=False), job_count, client, reconnect_seconds
            )
        except (distributed.KilledWorker, CancelledError, ConnectionResetError) as error:
            raise LipreadError(_LOST_CLUSTER_MESSAGE) from error
