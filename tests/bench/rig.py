"""A node with its kubelet and its daemon, and the changes that the benchmarks make to it."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.devices import Devices
from podresources_agent.simulator.checkpoints import admission_checkpoints, device_checkpoint, dra_checkpoint
from podresources_agent.sockets import CHANNEL_OPTIONS, connect_error, grpc_target
from tests.bench.kubelet import KubeletProcess
from tests.bench.node import build, make_directories, plugin_replies, pod_object
from tests.bench.pods_api import PodsApiProcess
from tests.support.agent import Agent
from tests.support.waiting import wait_for

OURS = "/podresources.agent.v1.PodResources"
DEFAULTS = {"bookmark_interval": None, "metrics_address": "127.0.0.1:0"}
# Only there so that a broken daemon cannot hang the run.
TIMEOUT = 300


class Rig:
    """It lives on tmpfs, since cgroups and sysfs are in memory too."""

    def __init__(self, pods, replies=12, pods_api=False, **options):
        """`replies` is how many kubelet prepares for each change, which must cover the reads that follow it."""
        self._stack, self._replies = ExitStack(), replies
        self.root = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bench", dir="/dev/shm")))
        self.node, self.pods = build(self.root, pods, **options), pods
        self.allocatable, self._pool = self.node.kubelet.allocatable, set(self.node.shared_pool)
        self.kubelet = KubeletProcess(self.node.kubelet.socket)
        self._stack.callback(self.kubelet.close)
        self._pods_api = None
        if pods_api:
            self._pods_api = PodsApiProcess(self.node.kubelet_root, {pod.uid: pod_object(pod) for pod in pods})
            self._stack.callback(self._pods_api.close)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def refill(self, count=None):
        """Give kubelet this many new replies for the node as it was built."""
        self.kubelet.prepare(self.pods, self.allocatable, count or self._replies)()

    def prepare_admission(self, pod):
        """Returns two functions: one puts the pod in kubelet's reply, and the other makes all its files at once."""
        node, pods = self.node, [*self.pods, pod]
        pool = self._pool.difference(*(container.cpu_ids for container in pod.containers))
        node.replies |= plugin_replies([pod])
        files = admission_checkpoints(
            node.kubelet_root, node.device_plugins, pods, pool, self.allocatable, node.replies
        )
        if pod.has_claims:
            files[node.kubelet_root / "dra_manager_state"] = dra_checkpoint(pods)
        rename = _stage(files)
        encoded = self._pods_api and pod_object(pod)

        def make_files():
            rename()
            if self._pods_api:
                self._pods_api.put(pod.uid, encoded)
            make_directories(node, pod)

        return self.kubelet.prepare(pods, self.allocatable, self._replies), make_files

    def remove(self, pod):
        """The pod's entries stay in the checkpoints until the next admission."""
        self.refill()
        self.node.clean_up(pod)
        if self._pods_api:
            self._pods_api.put(pod.uid, None)
        shutil.rmtree(self.node.log_directory(pod))

    def prepare_health(self, unhealthy):
        """Returns two functions, as for an admission, that make just these devices unhealthy."""
        healthy = Devices.of(device for device in self.allocatable.devices if device not in unhealthy)
        path = self.node.device_plugins / "kubelet_internal_checkpoint"
        rename = _stage({path: device_checkpoint(self.pods, healthy, self.node.replies)})
        return self.kubelet.prepare(self.pods, replace(self.allocatable, devices=healthy), self._replies), rename

    @contextmanager
    def starting_agent(self, **settings):
        agent = Agent(self.root, self.root / "agent.log", **DEFAULTS | settings)
        try:
            agent.wait_until_listening()
            yield agent
        finally:
            agent.close()

    @contextmanager
    def agent(self, **settings):
        self.refill()
        with self.starting_agent(**settings) as agent:
            wait_until_ready(agent)
            assert not self._pods_api or agent.get(uid=self.pods[0].uid).HasField("owner"), agent.log()
            yield agent

    @contextmanager
    def bare_server(self, *polling):
        socket = self.root / "bare.sock"
        with subprocess.Popen([sys.executable, Path(__file__).with_name("baseline.py"), socket, *polling]) as process:
            try:
                wait_for(lambda: connect_error(socket) is None)
                yield process, socket
            finally:
                process.kill()


def _stage(files):
    """Write the files under dot names, as kubelet does. Returns a function that renames them into place."""
    staged = {path: path.with_name(f".{path.name}") for path in files}
    for path, text in files.items():
        staged[path].write_text(text)
    return lambda: [source.rename(path) for path, source in staged.items()]


def wait_until_ready(agent):
    wait_for(lambda: agent.stub.GetStatus(pb.GetStatusRequest(), timeout=TIMEOUT).ready, agent.log, TIMEOUT)


def watch(agent, **request):
    events = agent.stub.Watch(pb.WatchRequest(**request), timeout=TIMEOUT)
    events.initial_metadata()
    return events


def channel(socket):
    return grpc.insecure_channel(grpc_target(socket), CHANNEL_OPTIONS)
