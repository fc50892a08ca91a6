"""A node with 250 pods and 1,024 DRA devices, half of which 128 pods hold, with both sources on the API server."""

import random
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from podresources_agent.model.dra import Health
from tests.bench.changes import ADMISSIONS_WITH_OPTION, admission_times, latency_rows
from tests.bench.measure import on_disk, row, used_memory
from tests.bench.node import make_pod, next_pod, usual_pods
from tests.bench.rig import Rig
from tests.support.apiserver import FakeApiServer, container_json, pod_json
from tests.support.dra import BUS_ID, claim, device, device_json, slice_json
from tests.support.history import usage
from tests.support.sysfs import write_sysfs
from tests.support.waiting import wait_for

DEVICES, PER_SLICE, PER_CLAIM, CLAIMS = 1024, 128, 4, 128


def address(number):
    return f"0000:{number // 256 + 0x80:02x}:{number // 8 % 32:02x}.{number % 8}"


def with_claim(pod, number, count=PER_CLAIM):
    names = (f"gpu-{number * PER_CLAIM + n}" for n in range(count))
    own = claim(f"{pod.name}-gpus", *(device(name, "gpus") for name in names), namespace=pod.namespace)
    return replace(pod, containers=(replace(pod.containers[0], claims=(own,)), *pod.containers[1:]))


def publish(api, pods):
    for first in range(0, DEVICES, PER_SLICE):
        # Like NVIDIA's, a device has about ten attributes, of which few are of use to us.
        devices = (
            device_json(
                f"gpu-{n}", {BUS_ID: address(n), "uuid": f"GPU-{n:036}"} | {f"more{i}": "text" for i in range(8)}
            )
            for n in range(first, first + PER_SLICE)
        )
        api.put(slice_json(f"gpus-{first}", *devices, count=DEVICES // PER_SLICE))
    for pod in pods:
        containers = [container_json(each.name, {"cpu": "1"}, {"memory": "1Gi"}) for each in pod.containers]
        claims = [{"name": "gpus", "resourceClaimName": each.name} for each in pod.containers[0].claims]
        containers[0]["resources"]["claims"] = [{"name": "gpus"} for _ in claims]
        names = {"namespace": pod.namespace, "node": "node-a"}
        api.put(pod_json(pod.name, pod.uid, containers=containers, spec={"resourceClaims": claims}, **names))


@contextmanager
def dra_node(**settings):
    pods = [with_claim(pod, n) if n < CLAIMS else pod for n, pod in enumerate(usual_pods(250))]
    with Rig(pods) as rig, FakeApiServer(rig.root) as api:
        write_sysfs(rig.root, rig.node.topology, {address(n): n % 2 for n in range(DEVICES)})
        rig.node.report_dra_health({device(f"gpu-{n}").key: Health(True) for n in range(DEVICES)})
        publish(api, pods)
        with rig.agent(dra_inventory=True, pod_metadata=True, kubeconfig=api.kubeconfig, **settings) as agent:
            wait_for(lambda: not agent.list().metadata_problem and agent.allocatable().dra_devices)
            free = agent.allocatable().free_dra_devices
            assert len(free) == DEVICES - CLAIMS * PER_CLAIM
            assert all(each.numa_nodes and each.health for each in free)
            yield rig, agent


def dra():
    with dra_node() as (rig, agent):
        ours, raw = admission_times(rig, agent, ADMISSIONS_WITH_OPTION, lambda: with_claim(next_pod(), CLAIMS))
        mib = used_memory(agent)
    case = f" and {DEVICES:,} DRA devices"
    latency_rows(ours, raw, case)
    row(f"Resident memory with the API server{case}", f"{mib:.0f} MiB", "", "90 MiB", mib <= 90)


def dra_history():
    def size():
        rows = usage(agent).rows  # The daemon saves before it answers.
        with closing(sqlite3.connect(Path(state, "history.db"))) as db:
            return len({each.uid for each in rows}), len(db.serialize())

    kinds = {
        "one of them": lambda: with_claim(make_pod(random.randrange(10_000, 10**9)), CLAIMS, 1),
        "four of them, a plugin's GPU, CPUs and memory": lambda: with_claim(next_pod(), CLAIMS),
    }
    with on_disk() as state, dra_node(state_dir=state) as (rig, agent):
        whole = f"{size()[1] / 1024:.0f} KiB for the whole node"
        for kind, new_pod in kinds.items():
            pods_before, before = size()
            admission_times(rig, agent, 50, new_pod)
            pods, after = size()
            assert pods - pods_before == 50
            kib = (after - before) / 50 / 1024
            row(f"{DEVICES:,} DRA devices: disk for a pod with {kind}", f"{kib:.1f} KiB", whole, "5 KiB", kib < 5)
