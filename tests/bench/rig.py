"""The processes that a benchmark runs, and ways to measure them."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

from podresources_agent.sockets import CHANNEL_OPTIONS, connect_error, grpc_target
from tests.bench.node import build, kubelet_process
from tests.support.agent import Agent
from tests.support.waiting import wait_for

DEFAULTS = {"poll_interval": None, "bookmark_interval": None, "metrics_address": "127.0.0.1:0"}


class Rig:
    """A node with its kubelet, on tmpfs since cgroups and sysfs are in memory too."""

    def __init__(self, pods, **options):
        self._stack = ExitStack()
        self.root = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bench", dir="/dev/shm")))
        self.node = build(self.root, pods, **options)
        self.kubelet = self._stack.enter_context(kubelet_process(self.node))

    def close(self):
        self._stack.close()

    @contextmanager
    def agent(self, **settings):
        agent = Agent(self.root, self.root / "agent.log", **DEFAULTS | settings)
        try:
            agent.wait_until_listening()
            agent.wait_until_ready()
            yield agent
        finally:
            agent.close()

    @contextmanager
    def bare_server(self):
        socket = self.root / "bare.sock"
        with subprocess.Popen([sys.executable, Path(__file__).with_name("baseline.py"), socket]) as process:
            try:
                wait_for(lambda: connect_error(socket) is None)
                yield process, socket
            finally:
                process.kill()


def channel(socket):
    return grpc.insecure_channel(grpc_target(socket), CHANNEL_OPTIONS)


def cpu_seconds(process):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def seconds(function):
    began_at = time.perf_counter()
    function()
    return time.perf_counter() - began_at


def median_ms(samples):
    return statistics.median(samples) * 1000
