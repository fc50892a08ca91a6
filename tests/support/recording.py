"""Plays a recording of a real node (see tests/traces/README.md): its files, and kubelet's very bytes."""

import base64
import gzip
import json
import shutil
from pathlib import Path

from podresources_agent.model.evidence import apply_changes
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.simulator.files import put
from podresources_agent.simulator.kubelet import SimulatedKubelet
from tests.support.pods_api import SimulatedPodsApi

TRACES = Path(__file__).parents[1] / "traces"
NAMES = sorted(path.name.removesuffix(".jsonl.gz") for path in TRACES.glob("*.jsonl.gz"))


def frames(name):
    with gzip.open(TRACES / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


class RecordedNode:
    def __init__(self, root):
        self.root = root
        self.kubelet = SimulatedKubelet(root / "var/lib/kubelet/pod-resources/kubelet.sock")
        self.kubelet.calls = []
        self.pods_api, self._has_pods_api = SimulatedPodsApi(root / "var/lib/kubelet"), False
        self.replies = {"list": None, "allocatable": None}
        self.kubelet.answers[LIST] = lambda request: self.replies["list"] or b""
        self.kubelet.answers[GET_ALLOCATABLE] = lambda request: self.replies["allocatable"] or b""
        for directory in ("var/log/pods", "var/log/containers"):
            (root / directory).mkdir(parents=True, exist_ok=True)

    @property
    def is_up(self):
        return self.replies["list"] is not None

    def play(self, frame):
        if "list" in frame and frame["list"] is None:
            self.stop()
        self.apply(frame)
        if self._has_pods_api:
            self.pods_api.start()
        for event in frame.get("pod_events", ()):
            self.pods_api.send(base64.b64decode(event))
        if self.is_up:
            self.kubelet.start()

    def stop(self):
        self.kubelet.stop()
        self.pods_api.stop()

    def apply(self, frame):
        """Everything but the sockets."""
        if "pods" in frame:
            self._has_pods_api = frame["pods"] is not None
            changes = {uid: pod and base64.b64decode(pod) for uid, pod in (frame["pods"] or {}).items()}
            self.pods_api.pods = apply_changes(dict(self.pods_api.pods), changes) if self._has_pods_api else {}
        for key in self.replies.keys() & frame.keys():
            self.replies[key] = None if frame[key] is None else base64.b64decode(frame[key])
        for name, content in frame.get("put", {}).items():
            self._put(self.root / name, content)
        for path in (self.root / name for name in frame.get("remove", ())):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    @staticmethod
    def _put(path, content):
        if content is None:
            path.mkdir(parents=True, exist_ok=True)
        elif isinstance(content, dict):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(content["link"])
        else:
            put(path, content)
