"""Lets threads use the API server. Callers block, while one background thread does the I/O of them all."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from podresources_agent.errors import ClusterCause, ClusterError, UnavailableError
from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import ApiError, KubeconfigError
from podresources_agent.kube.kubeconfig import Context
from podresources_agent.model.causes import CauseType

T = TypeVar("T")

CLOSED = "the client is closed"
_CLOSE_SECONDS = 2.0


class RequestError(ClusterError):
    """An ApiError as a client's caller sees it. Code that knows more about the request can tell more from `error`."""

    def __init__(self, error: ApiError) -> None:
        message, self.error = str(error), error
        if isinstance(error, KubeconfigError):
            cause = ClusterCause.KUBECONFIG
            fix = "Check --kubeconfig, $KUBECONFIG and --context, and that kubectl works with them"
        elif error.cause_type is CauseType.UNAUTHENTICATED:
            cause, fix = ClusterCause.UNAUTHENTICATED, "Log in to the cluster again, and check that kubectl works"
        else:
            cause, fix = ClusterCause.API_SERVER, "Check that kubectl works with the same kubeconfig and context"
            message += f": {error.text}" if error.text else ""
        super().__init__(cause, message, error.fix or fix)


class ApiServer:
    """Threads may share it."""

    def __init__(self, context: Context) -> None:
        self.client = ApiClient(lambda: context)
        self._lock = threading.RLock()
        self._is_closed = False
        self._closing = asyncio.Event()
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=self._run_loop, name="podresources-cluster", daemon=True)
        self._thread.start()
        self._loop = self._started.result()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine that uses `client` on the background thread, and waits for it. Raises RequestError."""
        with self._lock:
            if self._is_closed:
                coroutine.close()
                raise UnavailableError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UnavailableError(CLOSED) from None
        except ApiError as error:
            raise RequestError(error) from None

    def close(self) -> None:
        """Ends every request and tunnel."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # The garbage collector can call this on any thread.
            self._thread.join(_CLOSE_SECONDS)

    def _run_loop(self) -> None:
        """The loop is made here. On Windows, one made on the main thread would take over the wake-up for signals."""
        try:
            asyncio.run(self._serve())
        except Exception as error:
            self._started.set_exception(error)

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_exception_handler(_log_unless_cancelled)
        async with self.client:
            self._started.set_result(asyncio.get_running_loop())
            await self._closing.wait()
            # Requests are cancelled before their connections close, so that they do not blame the server.
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()


def _log_unless_cancelled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """If a tunnel is closed just as gRPC dials it, asyncio's sock_accept sets a result on its own cancelled future."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)
