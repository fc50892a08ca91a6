"""Records what the lab's kubelet does with random pods, for test_lab_cases.py to compare with the agent's predictions.

Each case is saved as a frame in the format of tests/traces, with the pod's `spec` and kubelet's `outcome`.
"""

import base64
import json
import os
import sys
from collections import Counter
from contextlib import suppress
from itertools import groupby
from random import Random

import grpc

from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.sockets import CHANNEL_OPTIONS, grpc_target
from tests.e2e.cluster import PATIENCE, RUN, Cluster, until
from tests.e2e.release import PREVIOUS_COMMIT, Release
from tests.fit import random_pods
from tests.fit.filling import Filler
from tests.fit.rounds import ROOM_ROUNDS, ROUNDS, save

KUBELET = "var/lib/kubelet"
HARDWARE = [
    "sys/devices/system/cpu/{online,present,possible}",
    "sys/devices/system/cpu/cpu[0-9]*/topology/*",
    "sys/devices/system/cpu/cpu[0-9]*/cache/index3/{id,level,type,shared_cpu_list}",
    "sys/devices/system/node/online",
    "sys/devices/system/node/node*/{cpulist,distance,meminfo,hugepages/*/nr_hugepages}",
    "sys/bus/pci/devices/*/numa_node",
    "sys/fs/cgroup/cgroup.controllers",
]
CHANGING = [
    f"{KUBELET}/{{config.yaml,*_manager_state,allocated_pods_state,device-plugins/kubelet_internal_checkpoint}}",
    "sys/fs/cgroup/kubepods.slice/{,*/}*-pod*.slice/cgroup.events",
]


class Recorder:
    def __init__(self, cluster):
        self.cluster = cluster
        self._files = {}

    def read(self, patterns):
        files = {}
        listing = f"cd / && grep -HsZ '' {' '.join(patterns)}; ls -d var/log/pods/* 2>/dev/null; true"
        for line in self.cluster.ssh(listing).splitlines():
            path, is_file, text = line.partition("\0")
            files[path] = f"{files.get(path, '')}{text}\n" if is_file else None
        return files

    def configure(self, setup):
        self.cluster.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
        until(lambda: not self.listed())
        limit = {"max-allowable-numa-nodes": "9"} if setup.machine == "nine-nodes" else {}
        settings = {
            "topologyManagerPolicy": setup.policy,
            "topologyManagerScope": setup.scope,
            "topologyManagerPolicyOptions": dict.fromkeys(setup.topology_options, "true") | limit,
            "cpuManagerPolicyOptions": dict.fromkeys(setup.cpu_options, "true"),
            "featureGates": dict.fromkeys(setup.gates, True),
            "maxPods": setup.max_pods,
        }
        steps = [
            f"cd /{KUBELET} && sed -i -E '/^({'|'.join(settings)}):/d' config.yaml && cat >>config.yaml",
            "systemctl stop kubelet && rm -rf /run/unhealthy *_manager_state && mkdir /run/unhealthy",
            *(f"echo {int(n not in setup.offline_cpus)} >/sys/devices/system/cpu/cpu{n}/online" for n in range(1, 8)),
            "systemctl start kubelet",
        ]
        self.cluster.ssh(" && ".join(steps), text="".join(f"{k}: {json.dumps(v)}\n" for k, v in settings.items()))
        self.hardware = self.read(HARDWARE)
        self.node_of_cpu = {
            cpu: int(path.split("/")[-2].removeprefix("node"))
            for path, text in self.hardware.items()
            if path.endswith("/cpulist")
            for cpu in parse_cpu_list(text)
        }
        self.wait_for_devices(7)

    def wait_for_devices(self, count):
        def devices():
            reply = v1.AllocatableResourcesResponse.FromString(base64.b64decode(self.ask(GET_ALLOCATABLE)))
            return {name for each in reply.devices for name in each.device_ids}

        until(lambda: len(devices()) == count)

    def play(self, name):
        random, residents, broken = Random(name), [], None
        for number in range(ROUNDS[name].pods):
            while residents and random.random() < 0.25 * len(residents) + 0.1:
                self.cluster.force_delete(residents.pop(random.randrange(len(residents))))
            if random.random() < (0.3 if broken else 0.04):
                broken = None if broken else f"GPU-{random.randrange(4)}"
                self.cluster.ssh(f"touch /run/unhealthy/{broken}" if broken else "rm /run/unhealthy/*")
                self.wait_for_devices(6 if broken else 7)
            until(lambda: self.listed() == sorted(residents))

            pod = getattr(random_pods, ROUNDS[name].maker)(random, f"{name}-{number:02}")
            case = {**self.frame(), "spec": pod["spec"]}
            case["outcome"] = self.create(pod)
            if case["outcome"]["reason"]:
                self.cluster.force_delete(pod["metadata"]["name"])
            else:
                residents.append(pod["metadata"]["name"])
            yield case

    def frame(self):
        before, self._files = self._files, {**self.hardware, **self.read(CHANGING)}
        return {
            "put": {path: text for path, text in self._files.items() if before.get(path, "") != text},
            # A cgroup goes with its one file.
            "remove": sorted(path.removesuffix("/cgroup.events") for path in before.keys() - self._files.keys()),
            "list": self.ask(LIST),
            "allocatable": self.ask(GET_ALLOCATABLE),
        }

    def listed(self):
        pods = v1.ListPodResourcesResponse.FromString(base64.b64decode(self.ask(LIST))).pod_resources
        return sorted(pod.name for pod in pods if pod.namespace == "default")

    def ask(self, method):
        def reply():
            """The tunnel accepts connections even while kubelet is down."""
            target = grpc_target(RUN / "kubelet.sock")
            with grpc.insecure_channel(target, CHANNEL_OPTIONS) as channel, suppress(grpc.RpcError):
                return [channel.unary_unary(method)(b"", timeout=PATIENCE)]

        return base64.b64encode(until(reply)[0]).decode()

    def create(self, pod):
        name = pod["metadata"]["name"]
        self.cluster.create(pod)
        created = until(lambda: "startTime" in (found := self.cluster.get("pod", name))["status"] and found)
        if reason := created["status"].get("reason", ""):
            return {"reason": reason, "message": created["status"]["message"], "placed": {}}
        placed, cpu_ids = self.placed(created["metadata"]["uid"])
        if "volumes" not in pod["spec"]:
            self.cluster.wait_for_phase(name)
        return {"reason": "", "placed": placed, "cpu_ids": cpu_ids}

    def placed(self, uid):
        """By container and resource, the nodes of each thing. From the checkpoints, and not through our readers."""
        files, placed = self.read(CHANGING), {}

        def entries(manager, key):
            """The pod as a whole has the empty name."""
            state = json.loads(files[f"{KUBELET}/{manager}_manager_state"])
            whole = (state.get("podEntries") or {}).get(uid, {}).get(key)
            return state.get("entries", {}).get(uid, {}) | ({"": whole} if whole else {})

        cpu_ids = entries("cpu", "cpuSet")
        for name, cpus in cpu_ids.items():
            placed.setdefault(name, {})["cpu"] = [[self.node_of_cpu[cpu]] for cpu in parse_cpu_list(cpus)]
        for name, blocks in entries("memory", "memoryBlocks").items():
            placed.setdefault(name, {}).update((block["type"], [block["numaAffinity"]]) for block in blocks or ())
        checkpoint = json.loads(files[f"{KUBELET}/device-plugins/kubelet_internal_checkpoint"])
        for entry in checkpoint["Data"]["PodDeviceEntries"] or ():
            if entry["PodUID"] == uid:
                nodes = {}
                for node, ids in entry["DeviceIDs"].items():
                    for device in ids:
                        nodes.setdefault(device, []).extend([int(node)] if node != "-1" else [])
                placed.setdefault(entry["ContainerName"], {})[entry["ResourceName"]] = list(nodes.values())
        return placed, cpu_ids


def main(names):
    rounds = ROUNDS | ROOM_ROUNDS
    if names == ["room"]:
        names = list(ROOM_ROUNDS)
    if unknown := set(names) - rounds.keys():
        sys.exit(f"{unknown.pop()} is none of room, {', '.join(rounds)}")
    # The rounds on nine nodes are for a kubelet that is newer than the lab's own.
    names = names or [
        name for name in rounds if (rounds[name].machine == "nine-nodes") == ("LAB_KUBELET" in os.environ)
    ]
    image = Cluster("default").lab("image", PREVIOUS_COMMIT).strip() if ROOM_ROUNDS.keys() & names else ""
    for machine, chosen in groupby(names, lambda name: rounds[name].machine):
        cluster = Cluster(machine)
        try:
            cluster.boot()
            release = Release(cluster, image)
            for name in chosen:
                if name in ROOM_ROUNDS:
                    record_room(cluster, release, name)
                else:
                    record(cluster, name)
        finally:
            cluster.lab("down")


def record_room(cluster, release, name):
    recorder, cases = Recorder(cluster), []
    recorder.configure(ROOM_ROUNDS[name])
    release.install("--set=forwarding.enabled=true")
    release.agree()
    for case in Filler(recorder, ROOM_ROUNDS[name]).play(name):
        cases.append(case)
        save(name, cases)
        print(f"{name}, case {len(cases)}: said {case['said']}, admitted {case['filled']}", flush=True)
    print(name, dict(Counter(kind for case in cases for kind in case["kinds"])), flush=True)


def record(cluster, name):
    recorder, cases = Recorder(cluster), []
    recorder.configure(ROUNDS[name])
    for case in recorder.play(name):
        cases.append(case)
        save(name, cases)
        print(f"{name}, pod {len(cases)}: {case['outcome']['reason'] or 'admitted'}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
