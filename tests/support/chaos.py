"""Changes to a simulated node in any order, including orders that no kubelet would take."""

import random
import shutil
import uuid
from contextlib import suppress
from dataclasses import replace

from podresources_agent.model.api_pod import ApiContainer, ApiPod, ApiView, Owner, Resize, ResizeState
from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.dra import Health, Inventory
from podresources_agent.model.methods import GET_ALLOCATABLE
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.cgroups import container_id
from podresources_agent.simulator.files import put
from podresources_agent.simulator.kubelet import list_reply
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.cgroups import CgroupLayout
from tests.support.dra import BUS_ID, claim, device, device_json, gpu_json, pools_of, slice_json
from tests.support.node import ScriptedNode
from tests.support.pods import container, gpu, pod
from tests.support.sysfs import write_sysfs

MACHINE = two_socket_machine(cores_per_socket=2, memory_bytes=8 << 30)
NIC = Device("example.com/nic", "0000:81:00.0")
DEVICES = (gpu(0), gpu(1), gpu(2), NIC)
DRA_DEVICES = (gpu_json(0), gpu_json(2), device_json("gpu-3", {BUS_ID: NIC.id}), device_json("pci-0000-81-00-0"))
CLAIMS = (
    claim("pair", device("gpu-0", "left"), device("gpu-2", "right")),
    claim("nic", "pci-0000-81-00-0"),
    claim("overlap", "gpu-2", "gpu-3"),
)
PAUSES = (0.03, 0.03, 0.2, 0.2, 2, 6, 35)


class Chaos:
    def __init__(self, root, seed):
        self.random = random.Random(seed)
        self.node = node = ScriptedNode(root, self.random.choice([CgroupLayout(2), CgroupLayout(1, "cgroupfs")]))
        node.install(MACHINE, DEVICES)
        node.lists_pod_level = self.random.random() < 0.5
        write_sysfs(root, MACHINE, {NIC.id: 1})
        self.now, self.connection, self.is_up = 1.0, 1, True
        self.pods, self.api_pods, self.log = [], {}, []
        self.api_problem, self.pods_api, self.inventory = None, None, self.random.choice([None, Inventory()])
        steps = [self.run, self.admit, self.admit, self.delete, self.delete, self.list, self.unlist, self.reassign]
        steps += [self.record, self.make_cgroup, self.start, self.stop, self.remove_cgroup, self.remove_logs]
        steps += [self.resize, self.report, self.restart, self.relist, self.relist, self.sicken, self.list_twice]
        steps += [self.announce, self.announce, self.announce, self.retract, self.upset_pods_api, self.upset_api_server]
        steps += [self.publish_slices, self.publish_slices, self.report_dra_health]
        self.steps = steps + [self.run, self.meddle] * 3 + [self.hide, self.corrupt] * self.random.choice([0, 1])

    def read(self):
        """The arguments of Stepper.step."""
        kubelet = self.node.kubelet
        reply, allocatable = list_reply(kubelet.pods), kubelet.answers[GET_ALLOCATABLE](b"")
        api_server = ApiView(self.api_pods, self.api_problem) if self.api_pods else None
        sources = api_server, self.pods_api, self.inventory
        return self.now, reply if self.is_up else None, self.connection, allocatable, *sources

    def change(self):
        for step in self.random.choices(self.steps, k=self.random.choice([0, 1, 1, 1, 2, 3])):
            is_new = step in (self.run, self.admit, self.list) or not self.pods
            subject = self.new_pod() if is_new else self.random.choice(self.pods[-5:])
            self.log.append(f"{self.now:.2f} {step.__name__} {subject.name} {subject.uid[:4]} {set(subject.items)}")
            with suppress(FileNotFoundError):  # What the step needs has gone already.
                step(subject)

    def pause(self):
        self.now += self.random.choice(PAUSES)

    def new_pod(self):
        name, uid = self.random.choice(["a", "b", "c", "etcd-node-a"]), uuid.UUID(int=self.random.getrandbits(128))
        init = [self.container("init")] if self.random.random() < 0.15 else []
        main = self.container(self.random.choice(["main", "main", "other"]))
        self.pods.append(pod(name, main, uid=uid.hex if name == "etcd-node-a" else str(uid), unlisted=init))
        if self.random.random() < 0.15:
            cpus = {*main.cpu_ids, *self.random.sample(range(2, 8), 2)}
            whole = {"cpu_ids": tuple(sorted(cpus)), "memory": (Memory("memory", 4 << 20, (min(cpus) // 4,)),)}
            self.pods[-1] = replace(self.pods[-1], containers=(main, container("pooled")), **whole)
        return self.pods[-1]

    def container(self, name):
        cpus = sorted(self.random.sample(range(2, 8), self.random.choice([0, 0, 1, 2])))
        memory = [Memory("memory", 1 << 20, (cpus[0] // 4,))] if cpus else []
        devices, claims = (self.random.sample(each, self.random.choice([0, 1])) for each in (DEVICES, CLAIMS))
        return container(name, cpus, devices=devices, memory=memory, claims=claims)

    def run(self, each):
        self.admit(each)
        self.start(each)

    def admit(self, each):
        self.node.admit(each)

    def delete(self, each):
        self.node.unlist(each)
        self.api_pods.pop(each.uid, None)
        self.node.clean_up(each)

    def list(self, each):
        self.node.list(each)

    def list_twice(self, each):
        self.node.kubelet.pods += (each,)

    def unlist(self, each):
        self.node.unlist(each)

    def reassign(self, each):
        self.node.list(changed := replace(each, containers=(self.container(each.containers[0].name),)))
        if self.random.random() < 0.5:
            self.node.checkpoint(changed)

    def record(self, each):
        self.node.checkpoint(each)

    def make_cgroup(self, each):
        self.node.cgroups.create(each)

    def start(self, each):
        self.node.cgroups.start_containers(each)
        self.node.make_log_directory(each)
        self.node.enforce(each)

    def stop(self, each):
        self.node.cgroups.stop_containers(each)

    def remove_cgroup(self, each):
        self.node.cgroups.remove(each)

    def remove_logs(self, each):
        shutil.rmtree(self.node.log_directory(each))

    def resize(self, each):
        if self.node.cgroups.container_path(each, each.containers[0].name).exists():
            self.node.enforce(each, **self.random.choice([{"cpu_limit_millis": len(self.log)}, {"cpu_ids": (1, 2)}]))

    def meddle(self, each):
        """As runtimes do: an NRI plugin moves a container, gVisor leaves it empty, and CRI-O adds shared CPUs."""
        main = each.containers[0]
        if not (directory := self.node.cgroups.container_path(each, main.name)).exists():
            return
        added = self.random.sample(range(8), self.random.choice([1, 2, 6, 7, 8]))
        self.node.enforce(each, cpu_ids=tuple(sorted({*main.cpu_ids, *added})))
        put(directory / "cgroup.events", f"populated {self.random.choice('0111')}\n")
        crio = directory.with_name(f"crio-{container_id(each, main.name)}")
        if main.cpu_ids and not crio.exists():
            directory.rename(crio)
            if self.random.random() < 0.5:
                put(crio / "cgroup-child/cpuset.cpus.effective", ",".join(map(str, main.cpu_ids)))

    def report(self, each):
        others = {uid: other for uid, other in self.api_pods.items() if other.name != each.name}
        state = {"acknowledged": True, "finished": self.random.random() < 0.4, "labels": (("n", str(len(self.log))),)}
        request = self.random.choice(["", "left", "right"])
        state |= {"claims": ("pair",), "containers": (ApiContainer("main", claims=(("pair", request),)),)}
        self.api_pods = others | {each.uid: ApiPod(each.namespace, each.name, each.uid, **state)}

    def announce(self, each):
        state = {"resize": Resize(self.random.choice(list(ResizeState))), "owner": Owner("v1", "Job", "j", "j")}
        new = ApiPod(each.namespace, each.name, each.uid, acknowledged=self.random.random() < 0.8, **state)
        self.pods_api = ApiView({**(self.pods_api or ApiView()).pods, each.uid: new}, None)

    def retract(self, each):
        if self.pods_api:
            self.pods_api = ApiView({uid: other for uid, other in self.pods_api.pods.items() if uid != each.uid}, None)

    def upset_pods_api(self, _):
        self.pods_api = self.random.choice([None, self.pods_api and replace(self.pods_api, problem="down")])

    def upset_api_server(self, _):
        self.api_problem = None if self.api_problem else "down"

    def restart(self, _):
        self.is_up, self.connection = self.random.random() < 0.7, self.connection + 1
        self.forgotten, self.node.kubelet.pods = self.node.kubelet.pods, ()

    def relist(self, _):
        self.is_up = True
        for each in getattr(self, "forgotten", ()):
            if self.random.random() < 0.9:
                self.node.list(each)
        self.forgotten = ()

    def sicken(self, _):
        kubelet = self.node.kubelet
        kubelet.allocatable = replace(kubelet.allocatable, devices=Devices.of(self.random.sample(DEVICES, 3)))

    def publish_slices(self, _):
        devices = self.random.sample(DRA_DEVICES, self.random.choice([0, 3, 4]))
        pools = pools_of(slice_json("all", *devices, count=self.random.choice([1, 1, 2])))
        self.inventory = self.inventory and Inventory(pools, self.api_problem)

    def report_dra_health(self, _):
        keys = (device(each["name"]).key for each in DRA_DEVICES)
        self.node.report_dra_health({key: Health(self.random.choice([True, True, False, None])) for key in keys})

    def hide(self, _):
        path = self.node.root / self.random.choice(["sys/fs/cgroup", "var/log/pods", "var/log/containers"])
        away = path.with_name(f"{path.name}-away")
        if away.exists():
            shutil.rmtree(path, ignore_errors=True)
            away.rename(path)
        else:
            path.rename(away)

    def corrupt(self, _):
        names = ["cpu_manager_state", "allocated_pods_state", "device-plugins/kubelet_internal_checkpoint"]
        (self.node.kubelet_root / self.random.choice(names)).write_text("{")
