"""The agent as installed in the lab, and the ways to ask it."""

import json
import subprocess
import sys

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.sockets import CHANNEL_OPTIONS, grpc_target
from tests.e2e.cluster import HOME, PATIENCE, ROOT, RUN, SHARE, until
from tests.support.mirror import Mirror, name_of

NAME = "podresources-agent"
CHART = ROOT / "deploy/helm" / NAME
SOCKET = "/run/podresources-agent/kubelet.sock"
# The lab forwards it from the node.
LOCAL_SOCKET = RUN / "agent.sock"
# Upgrades are tested from this release. The lab builds its image, and unpacks its chart, from the commit.
PREVIOUS_VERSION, PREVIOUS_COMMIT = "0.2.0", "283e52b"


class Release:
    def __init__(self, cluster, image):
        self.cluster = cluster
        self.image = image
        self._installed = None
        self._mirrors = []
        options = [*CHANNEL_OPTIONS, ("grpc.max_reconnect_backoff_ms", 1000)]
        self.channel = grpc.insecure_channel(grpc_target(LOCAL_SOCKET), options)
        self.stub = PodResourcesStub(self.channel)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", "kube-system", *arguments, **options)

    def helm(self, *arguments):
        return self.cluster.run("helm", "-n", "kube-system", *arguments)

    def install(self, *options):
        """With these options, unless it is so already. One machine gets the plain manifests, so that they run too."""
        if self._installed == options:
            return
        if self.cluster.machine == "kubelet-1.33":
            self._apply_manifests()
        else:
            self.upgrade(*options)
        self.wait_for_rollout()
        self._installed = options

    def upgrade(self, *options):
        self._installed = options
        repository, tag = self.image.split(":")
        profile = ["-f", CHART / "profiles/cgroup-v1.yaml"] if self.cluster.machine == "cgroup-v1" else []
        image = f"--set-string=image.repository={repository},image.tag={tag}"
        self.helm("upgrade", "--install", NAME, CHART, image, *profile, *options)

    def install_previous(self, *options):
        self._installed = None
        chart = HOME / "commits" / PREVIOUS_COMMIT / CHART.relative_to(ROOT)
        image = f"--set-string=image.repository={self.image.split(':')[0]},image.tag={PREVIOUS_COMMIT}"
        self.helm("upgrade", "--install", NAME, chart, image, *options)

    def delete_pod(self):
        self.kubectl("delete", "pods", "-l", f"app.kubernetes.io/name={NAME}")

    def restart(self):
        """Replaces the agent's pod, and waits until the new one is ready."""
        self.delete_pod()
        until(lambda: [s for pod in self.pods() for s in pod["status"].get("containerStatuses", ()) if s["ready"]])
        self.agree()

    def _apply_manifests(self):
        repository, tag = self.image.split(":")
        self.cluster.run("cp", "-rT", ROOT / "deploy/kustomize/default", SHARE / "kustomize")
        file = SHARE / "kustomize/kustomization.yaml"
        new = f'newName: {repository}\n    newTag: "{tag}"'
        file.write_text(file.read_text().replace("newName: registry.invalid/podresources-agent", new))
        self.cluster.kubectl("apply", "-k", file.parent)

    def uninstall(self):
        self._installed = None
        self.helm("uninstall", NAME, "--ignore-not-found")
        until(lambda: not self.pods())

    def wait_for_rollout(self):
        status = self.kubectl("rollout", "status", f"ds/{NAME}", f"--timeout={PATIENCE}s", check=False)
        assert "successfully" in status, self.kubectl("describe", "pods") + self.log()

    def pods(self):
        return self.cluster.get("-n", "kube-system", "pods", "-l", f"app.kubernetes.io/name={NAME}").get("items", [])

    def log(self):
        return self.kubectl("logs", f"ds/{NAME}", check=False)

    def exec(self, *command, **options):
        return self.kubectl("exec", f"ds/{NAME}", "--", *command, **options)

    def http(self, path):
        """The status and the body."""
        url = f"http://{self.pods()[0]['status']['podIP']}:9480{path}"
        reply = self.cluster.ssh(f"curl -s -w '%{{http_code}}' {url}")
        return int(reply[-3:]), reply[:-3]

    def grpcurl(self, method, service="podresources.agent.v1.PodResources", **request):
        command = ["grpcurl", "-plaintext", "-d", json.dumps(request), f"unix://{SOCKET}", f"{service}/{method}"]
        return json.loads(self.exec(*command))

    def call(self, method, **request):
        message = getattr(pb, f"{method}Request")(**request)
        return getattr(self.stub, method)(message, timeout=PATIENCE, wait_for_ready=True)

    def get(self, name):
        return self.call("Get", namespace="default", name=name, consistent=True).pod

    def uids(self):
        return {name_of(pod): pod.uid for pod in self.call("List").pods}

    def watch(self, pods=(), **request):
        """A mirror, which checks Watch's promises after every event."""
        call = self.stub.Watch(pb.WatchRequest(**request), wait_for_ready=True)
        self._mirrors.append(Mirror(call, pods, request.get("resource_version", 0)))
        return self._mirrors[-1]

    def close_watches(self):
        while self._mirrors:
            self._mirrors.pop().close()

    def agree(self, *mirrors):
        """Waits until List and the mirrors have just the pods that the API server has, with the same UIDs."""

        def views():
            return [self.cluster.living(), self.uids(), *(mirror.uids() for mirror in mirrors)]

        def same():
            truth, *others = views()
            return all(view == truth for view in others) and not self.call("GetStatus").stale

        until(same, views)


def ask(*arguments, text=""):
    """Runs a command here, against the node's socket."""
    command = [sys.executable, "-m", "podresources_agent", *arguments, "--socket", str(LOCAL_SOCKET)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    print(f"$ {' '.join(arguments)}\n{done.stdout}{done.stderr}")
    return done


def story(mirror, *names):
    """What a mirror saw of those pods' assignments, such as ["DELETED a POD_ENDED", "ADDED b"]."""
    return [line for line in mirror.story() if line.split()[0] != "MODIFIED" and line.split()[1] in names]


def devices(pod):
    return sorted(device.id for container in pod.containers for device in container.devices)
