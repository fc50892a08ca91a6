"""A cluster of real daemons on simulated nodes, behind the stand-in API server."""

import itertools
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.agent import Agent
from tests.support.cluster_api import ClusterApi, Node, Pod, agent_pod
from tests.support.node import ScriptedNode
from tests.support.pods import gpu
from tests.support.waiting import wait_for

NODES = ("node-a", "node-b", "node-c")


def forward_port(agent):
    return int(wait_for(lambda: re.search(r"port forwarding on \S+:(\d+)", agent.log()), agent.log)[1])


class Fleet:
    """Each node has two NUMA nodes, with two GPUs each, and no pods. Tests share it, since daemons are dear to start.

    `api` is the ClusterApi, and `nodes` and `daemons` have a ScriptedNode and an Agent for each name.
    The API server says that each Node was created when its daemon started, so that no node's history lacks anything.
    """

    def __init__(self, directory):
        self._directory = directory
        self._numbers = itertools.count()
        self._stack = ExitStack()
        self._running = []
        self._started = {}
        self.api = ClusterApi(directory)
        self._stack.callback(self.api.stop)
        self.kubeconfig = self.api.kubeconfig
        self.nodes, self.daemons = {}, {}
        for name in NODES:
            root = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="pra", dir="/tmp"))
            node = self.nodes[name] = ScriptedNode(Path(root))
            node.install(two_socket_machine(), [gpu(number) for number in range(4)])
            node.kubelet.start()
            self._stack.callback(node.kubelet.stop)
            self._start(name)
        self.reset()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            for daemon in self.daemons.values():
                daemon.close()

    def run(self, node, pod, **fields):
        """Runs a pod on a node, and returns once the daemon has it. `fields` are those of cluster_api.Pod."""
        self.nodes[node].run(pod)
        self.nodes[node].enforce(pod)
        self._running.append((node, pod))
        self.api.add(Pod(pod.namespace, pod.name, node, metadata={"uid": pod.uid}, **fields))
        wait_for(lambda: pod.uid in self.daemons[node].uids(consistent=True).values())
        return pod

    def delete(self, node, pod):
        self._running.remove((node, pod))
        self.nodes[node].delete(pod)
        self.nodes[node].checkpoint()
        self.api.pods.pop((pod.namespace, pod.name), None)
        wait_for(lambda: pod.uid not in self.daemons[node].uids(consistent=True).values())

    def agent_pod(self, node):
        """The API server's pod of a node's agent, to change or to delete."""
        return next(pod for pod in self.api.pods.values() if pod.node == node and pod.ports)

    def add_down_node(self, name):
        """Adds a node that is NotReady, and whose agent's pod still looks as if it were running."""
        self.api.add(Node(name, status="NotReady", kubelet="silent"), agent_pod(name, 0))

    def replace_agent(self, node):
        """Stops the daemon, and starts another in a pod with another name."""
        old = self.agent_pod(node)
        del self.api.pods[old.namespace, old.name]
        self.daemons[node].close()
        self._start(node)
        self.daemons[node].wait_until_ready()
        self.api.add(agent_pod(node, forward_port(self.daemons[node]), name=f"{old.name}x", created=time.time()))

    def reset(self):
        """Undoes what a test has done. Whoever stops a kubelet or freezes a daemon has to undo that first."""
        self.api.break_tunnels()
        self.api.reset()
        for name in NODES:
            if self.daemons[name].process.poll() is not None:
                self.daemons[name].close()
                self._start(name)
            self.daemons[name].wait_until_stale(False)
            self.api.add(Node(name, {"kubernetes.io/hostname": name}, created=self._started[name]))
            self.api.add(agent_pod(name, forward_port(self.daemons[name]), created=self._started[name]))
        for node, pod in self._running.copy():
            self.delete(node, pod)

    def _start(self, node):
        log = self._directory / f"{node}-{next(self._numbers)}.log"
        self._started[node] = time.time()
        self.daemons[node] = Agent(
            self.nodes[node].root, log, forked=True, node_name=node, forward_address="127.0.0.1:0"
        )
