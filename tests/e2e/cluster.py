"""The lab, and what its API server says."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
LAB = Path(__file__).parent / "lab/lab"
HOME = Path(os.environ.get("LAB_HOME", Path.home() / ".cache/podresources-lab"))
RUN, SHARE = HOME / "run", HOME / "share"
# The node is emulated, and many times slower than hardware.
PATIENCE = 180


class Machine(NamedTuple):
    kubernetes: str
    options: tuple[str, ...] = ()


MACHINES = {
    "default": Machine("1.34.3"),
    "cgroup-v1": Machine("1.34.3", ("--cgroup-v1", "--driver", "cgroupfs", "--scope", "pod")),
    "kubelet-1.33": Machine("1.33.4"),
    "containerd-2": Machine("1.34.3", ("--containerd-2", "--kubelet-config", f"{ROOT}/tests/e2e/dra/kubelet.yaml")),
}
# Only `make fit-lab` boots the others.
ALL_MACHINES = {
    **MACHINES,
    "four-nodes": Machine("1.34.3", ("--four-numa-nodes",)),
    "nine-nodes": Machine("1.34.3", ("--nine-numa-nodes",)),
}


def until(condition, describe=None):
    """The first true result of `condition`. Polls gently, since the node needs the CPU."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {describe() if describe else condition}"
        time.sleep(1)
    return result


def node_uid(pod):
    """A mirror pod's own UID is not the one on the node."""
    return pod["metadata"].get("annotations", {}).get("kubernetes.io/config.hash", pod["metadata"]["uid"])


class Cluster:
    def __init__(self, machine):
        self.machine = machine
        version = ALL_MACHINES[machine].kubernetes
        path = f"{HOME}/kubernetes-{version}/bin:{os.environ['PATH']}"
        self.env = {**os.environ, "PATH": path, "KUBECONFIG": str(RUN / "kubeconfig"), "LAB_KUBERNETES": version}

    def run(self, *command, text=None, check=True):
        done = subprocess.run(list(map(str, command)), input=text or "", env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), f"{command}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done.stdout

    @contextmanager
    def running(self, command, output, env=None):
        """Yields a function that returns what has been printed. Then it kills the command, as a user's Ctrl-C would."""
        options = {"env": env or self.env, "stdin": subprocess.DEVNULL, "start_new_session": True}
        with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
            try:
                yield output.read_text
            finally:
                os.killpg(process.pid, signal.SIGKILL)  # Until it is waited for, even one that has ended is there.

    def lab(self, *arguments, **options):
        return self.run(LAB, *arguments, **options)

    def ssh(self, command, **options):
        return self.lab("ssh", command, **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def boot(self):
        self.lab("up", *ALL_MACHINES[self.machine].options)
        self.ssh(f"echo {self.machine} >/run/machine")

    def is_up_with(self, image):
        state = self.ssh("cat /run/machine && ctr -n k8s.io images list -q", check=False).split()
        return self.machine in state and image in state

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-o", "json") or "{}")

    def create(self, *objects):
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--validate=false", "-f", "-", text=items)

    def start(self, *pods):
        """Creates the pods, and returns their UIDs once they run."""
        self.create(*pods)
        return [node_uid(self.wait_for_phase(pod["metadata"]["name"])) for pod in pods]

    def wait_for_phase(self, name, phase="Running"):
        def reached():
            pod = self.get("pod", name)
            now = pod.get("status", {}).get("phase")
            assert now != "Failed" or phase == "Failed", pod["status"]
            return now == phase and pod

        return until(reached, lambda: self.kubectl("describe", "pod", name))

    def force_delete(self, name):
        self.kubectl("delete", "pod", name, "--force", "--grace-period=0", "--wait=false")

    def finish(self, name):
        self.kubectl("exec", name, "--", "sh", "-c", "kill 1", check=False)  # The exec may die with the container.
        self.wait_for_phase(name, "Succeeded")

    def living(self):
        """The UID of each pod that has not ended, by namespace/name."""
        pods = [p for p in self.get("pods", "-A").get("items", ()) if p["status"]["phase"] in ("Pending", "Running")]
        return {f"{pod['metadata']['namespace']}/{pod['metadata']['name']}": node_uid(pod) for pod in pods}
