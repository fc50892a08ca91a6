"""The lab's two DRA drivers, for GPUs and for NICs. They run on the node, from a directory with `token` and `ca.crt`.

A device is unhealthy while /run/unhealthy/<name> exists. A container that gets one has DEVICE_<name> in its
environment, if the runtime knows CDI. While /run/nameless exists they prepare claims without naming a device, as
DraNet does.
"""

import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import grpc

API = "https://127.0.0.1:6443/apis/resource.k8s.io/v1"
NODE = POOL = "localhost"
STANDARD = "resource.kubernetes.io"
PCIE_ROOTS = ("pci0000:40", "pci0000:80")
# Kubelet forgets a health report after 30 seconds.
REPORT_INTERVAL = 10

registration, registration_rpc = grpc.protos_and_services("registration.proto")
dra, dra_rpc = grpc.protos_and_services("dra.proto")
health, health_rpc = grpc.protos_and_services("health.proto")

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.load_verify_locations("ca.crt")
headers = {"Authorization": f"Bearer {Path('token').read_text().strip()}", "Content-Type": "application/json"}


def call(path, body=None):
    return urlopen(Request(f"{API}/{path}", body and json.dumps(body).encode(), headers), context=tls)


def gpu(index, node):
    """The machine has no GPU, so the driver itself says where this one is."""
    attributes = {
        f"{STANDARD}/numaNode": {"int": node},
        f"{STANDARD}/pcieRoot": {"string": PCIE_ROOTS[node]},
        "uuid": {"string": f"GPU-1ab00000-0000-4000-8000-00000000000{index}"},
    }
    return {"name": f"gpu-{index}", "attributes": attributes}


def nic(bus, node):
    """This is a real PCI device of the machine, and only sysfs knows its NUMA node."""
    attributes = {
        f"{STANDARD}/pciBusID": {"string": f"0000:{bus}:00.0"},
        f"{STANDARD}/pcieRoot": {"string": PCIE_ROOTS[node]},
    }
    return {"name": f"pci-0000-{bus}-00-0", "attributes": attributes}


class Driver:
    def __init__(self, name, *slices):
        self.name = name
        self.slices = slices
        self.devices = [device["name"] for devices in slices for device in devices]
        self.socket = f"/var/lib/kubelet/plugins_registry/{name}.sock"
        self.server = grpc.server(ThreadPoolExecutor(4))

    def start(self):
        self.write_cdi_spec()
        registration_rpc.add_RegistrationServicer_to_server(self, self.server)
        dra_rpc.add_DRAPluginServicer_to_server(self, self.server)
        health_rpc.add_DRAResourceHealthServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{self.socket}")
        self.server.start()
        threading.Thread(target=self.keep_published, daemon=True).start()

    def write_cdi_spec(self):
        edits = [{"name": d, "containerEdits": {"env": [f"DEVICE_{d.replace('-', '_')}={d}"]}} for d in self.devices]
        spec = {"cdiVersion": "0.5.0", "kind": f"{self.name}/device", "devices": edits}
        Path("/run/cdi").mkdir(exist_ok=True)
        Path(f"/run/cdi/{self.name}.json").write_text(json.dumps(spec))

    def keep_published(self):
        """Kubelet deletes the node's ResourceSlices whenever it starts, so a driver has to watch its own."""
        while True:
            try:
                with call(
                    f"resourceslices?watch=true&resourceVersion=0&fieldSelector=spec.driver={self.name}"
                ) as events:
                    self.publish()
                    for event in map(json.loads, events):
                        if event["type"] == "DELETED":
                            self.publish()
            except (OSError, HTTPException) as error:
                print(f"{self.name} cannot publish its devices: {error}", flush=True)
                time.sleep(2)

    def publish(self):
        pool = {"name": POOL, "generation": 1, "resourceSliceCount": len(self.slices)}
        for index, devices in enumerate(self.slices):
            spec = {"driver": self.name, "nodeName": NODE, "pool": pool, "devices": devices}
            try:
                call("resourceslices", {"metadata": {"name": f"{NODE}-{self.name}-{index}"}, "spec": spec}).close()
            except HTTPError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise

    def GetInfo(self, request, context):
        services = ["v1.DRAPlugin", "v1alpha1.DRAResourceHealth"]
        return registration.Info(type="DRAPlugin", name=self.name, endpoint=self.socket, supported_versions=services)

    def NotifyRegistrationStatus(self, request, context):
        return registration.Nothing()

    def NodePrepareResources(self, request, context):
        return dra.Results(by_uid={claim.uid: dra.Result(devices=self.allocated_to(claim)) for claim in request.claims})

    def allocated_to(self, claim):
        if Path("/run/nameless").exists():
            return []
        with call(f"namespaces/{claim.namespace}/resourceclaims/{claim.name}") as reply:
            results = json.load(reply)["status"]["allocation"]["devices"]["results"]
        return [
            dra.Device(
                requests=[r["request"]], pool=POOL, name=r["device"], cdi_ids=[f"{self.name}/device={r['device']}"]
            )
            for r in results
            if r["driver"] == self.name
        ]

    def NodeUnprepareResources(self, request, context):
        return dra.Results(by_uid={claim.uid: dra.Result() for claim in request.claims})

    def NodeWatchResources(self, request, context):
        sent, due = None, 0
        while context.is_active():
            states = {d: "UNHEALTHY" if Path("/run/unhealthy", d).exists() else "HEALTHY" for d in self.devices}
            if states != sent or time.monotonic() > due:
                sent, due, now = states, time.monotonic() + REPORT_INTERVAL, int(time.time())
                findings = [{"device": {"pool": POOL, "name": d}, "health": states[d], "time": now} for d in states]
                yield health.Report(devices=findings)
            time.sleep(1)


drivers = [
    Driver("gpu.example.com", [gpu(0, node=0), gpu(1, node=0)], [gpu(2, node=1), gpu(3, node=1)]),
    Driver("nic.example.com", [nic("41", node=0), nic("81", node=1)]),
]
for driver in drivers:
    driver.start()
drivers[0].server.wait_for_termination()
