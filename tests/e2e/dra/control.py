"""Runs the lab's DRA drivers from the host, and writes claims for their devices."""

import json
import shutil
from pathlib import Path

from tests.e2e.cluster import RUN, SHARE, until
from tests.e2e.pods import container, pod

HERE = Path(__file__).parent
PCIE_ROOTS = ("pci0000:40", "pci0000:80")
SLICE_COUNT = 3


class Drivers:
    def __init__(self, cluster):
        self.cluster = cluster

    def install(self):
        self.cluster.kubectl("apply", "-f", HERE / "objects.yaml")
        shutil.copytree(HERE, SHARE / "dra", dirs_exist_ok=True)
        shutil.copy(RUN / "certs/apiserver.crt", SHARE / "dra/ca.crt")
        (SHARE / "dra/token").write_text(self.cluster.kubectl("-n", "kube-system", "create", "token", "dra-driver"))
        self.start()

    def uninstall(self):
        self.cluster.kubectl("delete", "pods,resourceclaims", "--all")
        self.stop()
        self.cluster.ssh("rm -rf /var/lib/kubelet/plugins_registry/*.sock /run/unhealthy /run/nameless")
        self.cluster.kubectl("delete", "resourceslices", "--all")
        self.cluster.kubectl("delete", "-f", HERE / "objects.yaml")

    def start(self):
        self.cluster.ssh(
            "systemd-run -q --collect -u dra -E PYTHONPATH=/opt/plugin --working-directory /share/dra python3 driver.py"
        )
        self.wait_for_slices()

    def stop(self):
        self.cluster.ssh("systemctl stop dra")

    def slices(self):
        """The UID of each ResourceSlice."""
        return {each["metadata"]["uid"] for each in self.cluster.get("resourceslices").get("items", ())}

    def wait_for_slices(self, other_than=frozenset()):
        until(lambda: len(self.slices() - other_than) == SLICE_COUNT, lambda: self.cluster.ssh("journalctl -u dra"))

    def restart_kubelet(self):
        """Returns once kubelet has deleted the ResourceSlices, and the drivers have published new ones."""
        old = self.slices()
        self.cluster.ssh("systemctl restart kubelet")
        self.wait_for_slices(other_than=old)

    def set_health(self, device, *, healthy):
        self.cluster.ssh(f"mkdir -p /run/unhealthy; {'rm' if healthy else 'touch'} /run/unhealthy/{device}")

    def reporting(self):
        """The drivers whose health reports kubelet has."""
        return set(json.loads(self.cluster.ssh("cat /var/lib/kubelet/dra_health_state")))

    def allocations(self):
        """What the scheduler gave: the devices of each request, by claim. Admin access is left out."""
        claims = {}
        for each in self.cluster.get("resourceclaims").get("items", ()):
            for result in each["status"].get("allocation", {}).get("devices", {}).get("results", ()):
                if not result.get("adminAccess"):
                    requests = claims.setdefault(each["metadata"]["name"], {})
                    requests.setdefault(result["request"], []).append(result["device"])
        return claims


def claim(name, *, admin=False, **nodes):
    """`gpu=1` adds a request named "gpu" for one GPU on NUMA node 1, and `nic=1` likewise."""

    def request(kind, node):
        on_node = f'device.attributes["resource.kubernetes.io"].pcieRoot == "{PCIE_ROOTS[node]}"'
        exactly = {"deviceClassName": kind, "selectors": [{"cel": {"expression": on_node}}]}
        return {"name": kind, "exactly": exactly | ({"adminAccess": True} if admin else {})}

    spec = {"devices": {"requests": [request(kind, node) for kind, node in nodes.items()]}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def claimant(name, claim_name, *requests, cpu=None):
    """A pod for the scheduler. It has a container for each of `requests`, or else one with the whole claim."""
    containers = [container(request, cpu) for request in requests or ["main"]]
    for each in containers:
        each["resources"]["claims"] = [{"name": "devices", **({"request": each["name"]} if requests else {})}]
    return pod(name, *containers, nodeName=None, resourceClaims=[{"name": "devices", "resourceClaimName": claim_name}])
