"""Kubelet's Pods API in a process of its own, so that it does not compete with the measuring thread."""

from tests.bench.kubelet import SPAWN
from tests.support.pods_api import SimulatedPodsApi


class PodsApiProcess:
    def __init__(self, kubelet_root, pods):
        """`pods` has the encoded pods by UID."""
        self._pipe, theirs = SPAWN.Pipe()
        self._process = SPAWN.Process(target=_serve, args=(kubelet_root, pods, theirs))
        self._process.start()
        self._pipe.recv()

    def close(self):
        self._process.kill()
        self._process.join()

    def put(self, uid, data):
        """None deletes the pod."""
        self._pipe.send((uid, data))


def _serve(kubelet_root, pods, pipe):
    server = SimulatedPodsApi(kubelet_root)
    server.pods = pods
    server.start()
    pipe.send(None)
    while True:
        uid, data = pipe.recv()
        if data:
            server.put_encoded(uid, data)
        else:
            server.delete(uid)
