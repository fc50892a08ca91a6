"""Every parser that we wrote, as a function of bytes, with inputs that it accepts.

Each either raises RefusedError, for an error that its caller in the daemon catches, or returns. What it returns is then
encoded, as the daemon would.
"""

import asyncio
import base64
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.manifests.reader import find_workloads
from podresources_agent.cli.room.scheduler import exclusion, left_out
from podresources_agent.client.calls import spec_message
from podresources_agent.enrich.pod import PodSources, Surroundings, describe_pod
from podresources_agent.hardware.names import ThingName
from podresources_agent.kube.client import split_events
from podresources_agent.kube.errors import BadReplyError
from podresources_agent.logs import Problems
from podresources_agent.messages.node import topology_message
from podresources_agent.messages.pods import container_message, fields_of, pod_message
from podresources_agent.model.cpulist import parse_cpu_list
from podresources_agent.model.devices import Devices
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.pci import pci_address
from podresources_agent.model.pods import Assignment, Claim, ClaimDevice, Container, Memory, Pod, TrackedPod
from podresources_agent.model.quantity import parse_bytes, parse_millis
from podresources_agent.procfs.cgroup import Memberships
from podresources_agent.procfs.stat import read_stat
from podresources_agent.settings.load import SPECS, SettingsError, load_settings
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.kubelet import list_reply
from podresources_agent.sources.activity import cgroups as activity
from podresources_agent.sources.activity.interrupts import IrqCounts, IrqReader
from podresources_agent.sources.activity.proc_stat import parse_stat
from podresources_agent.sources.apiserver.claims import parse_claim
from podresources_agent.sources.apiserver.pods import parse_pod
from podresources_agent.sources.blockio import read_blockio_classes
from podresources_agent.sources.cgroups import formats as cgroup_formats
from podresources_agent.sources.cgroups.pods import PodPlace
from podresources_agent.sources.checkpoints import formats as checkpoint_formats
from podresources_agent.sources.checkpoints.admissions import AdmissionCheckpoint
from podresources_agent.sources.checkpoints.changes import ManagerCheckpoint
from podresources_agent.sources.checkpoints.grants import PluginReply
from podresources_agent.sources.kubelet.client import KubeletError
from podresources_agent.sources.kubelet.pod_objects import KubeletPods
from podresources_agent.sources.kubelet.replies import AllocatableParser, ListParser
from podresources_agent.sources.kubelet_config.reader import PolicyReader
from podresources_agent.sources.resctrl import ResctrlReader
from podresources_agent.sources.sysfs import files as sysfs_files
from podresources_agent.sources.sysfs.topology import TopologyReader
from podresources_agent.store.store import Snapshot
from tests.fit.machines import ask, node, sidecar, spec, wants
from tests.fuzz import names
from tests.support.apiserver import container_json, pod_json
from tests.support.dra import claim_json, result_json
from tests.support.hardware import A, reply
from tests.support.pods import GPU, gpu, pod
from tests.support.pods_api import encode_pod
from tests.support.recording import frames

_FILES = frames("lifecycle")[0]["put"]


class RefusedError(Exception):
    """A parser refused its input in the way that it should."""


class UnservableError(Exception):
    """A parser let through a value that does not fit our messages."""


def encode(build):
    try:
        build().SerializeToString()
    except (ValueError, TypeError) as error:
        raise UnservableError(error) from None


def refusing(target, errors):
    def run(data):
        try:
            target(data)
        except errors as error:
            raise RefusedError(error) from None

    return run


def text(parse, check=None):
    def target(data):
        value = parse(data.decode(errors="surrogateescape"))
        if check:
            encode(lambda: check(value))

    return target


def file(read):
    def target(data):
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as handle:
            handle.write(data)
            handle.flush()
            read(Path(handle.name))

    return target


def checkpoint(manager):
    def target(data):
        (file := ManagerCheckpoint(manager)).update(data)
        for uid, parts in file.assignments.items():
            for part in parts:
                served = Container(uid + part.name, part.cpu_ids, part.devices, part.memory)
                encode(lambda served=served: container_message(served))

    return target


def plugin_reply(data):
    grant = PluginReply(base64.b64encode(data).decode()).take_grant("main", GPU)
    listed = TrackedPod("a", "b", (Assignment("main", devices=Devices.of([gpu(0), gpu(1)])),))
    encode(lambda: pod_message(describe_pod(listed, PodSources(grants=(grant,)), {}, Surroundings()), 1))


def admissions(data):
    (file := AdmissionCheckpoint()).update(data)
    for resources in (each for by_name in file.allocated.values() for each in by_name.values()):
        encode(lambda resources=resources: pb.Resources(**fields_of(resources)))


def kubelet_list(data):
    for each in (TrackedPod(**vars(entry)) for entries in ListParser().parse(data).values() for entry in entries):
        encode(lambda each=each: pod_message(describe_pod(each, PodSources(), {}, Surroundings()), 1))


def api_pod(data):
    serve_api_pod(parse_pod(json.loads(data), LabelFilter(["*"])))


def resource_claim(data):
    for each in parse_claim(json.loads(data), frozenset("u")) or ():
        text = "".join((*each.key, each.request, *dict(each.consumed)))
        encode(lambda text=text: pb.Device(id=text))


def kubelet_pod(data):
    (pods := KubeletPods(["*"])).put(data)
    for parsed in pods.unfinished().values():
        serve_api_pod(parsed)


def serve_api_pod(parsed):
    listed = Pod("a", "b", tuple(Container("main") for _ in parsed.containers))
    encode(lambda: pod_message(describe_pod(listed, PodSources(api_pod=parsed), {}, Surroundings()), 1))


def api_watch(data):
    """Where the chunks end makes no difference."""

    async def chunks(size):
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def events(size):
        return json.dumps([event async for event in split_events(chunks(size))])

    assert asyncio.run(events(len(data) + 1)) == asyncio.run(events(7))


def resctrl(data):
    """A line for each of its files."""
    with names.tree("resctrl", "info", "L3") as root:
        (root / "1").mkdir()
        paths = ("resctrl/info/L3/num_closids", "1/cpu_resctrl_groups", "resctrl/schemata")
        for path, content in zip(paths, data.split(b"\n", 2), strict=False):
            (root / path).write_bytes(content)
        reader = ResctrlReader(root / "resctrl", root, Problems())
        rdt, group = reader.read(), reader.group_of([1])
    encode(lambda: pb.Pod(name=group))
    if rdt:
        encode(lambda: pb.ClassResource(classes=map(fields_of, rdt.classes), max_classes=rdt.max_classes))


def numa_distances(data):
    with names.tree("devices", "system", "node", "node0") as root:
        (root / "devices/system/node/online").write_text("0-1")
        (root / "devices/system/node/node0/distance").write_bytes(data)
        first, _ = TopologyReader(root, root, Problems()).read().numa_nodes
    encode(lambda: pb.NumaNode(distances=dict(first.distances)))


def cgroup_counters(data):
    """The same text is in each file."""
    with names.tree("pod", "main") as root:
        for name in ("cpu.stat", "cpu.pressure", "io.stat", "memory.numa_stat", "hugetlb.2MB.numa_stat"):
            (root / "pod/main" / name).write_bytes(data)
        place = activity.CgroupPlace(PodPlace(f"{root}/pod", 0, str(root), ()), "main")
        activity.read_counts(place)
        found = activity.read_anonymous(place), activity.read_hugepages(place, 2 << 20)
    encode(lambda: pb.Interference(pages=[{"bytes_by_numa_node": each} for each in found if isinstance(each, dict)]))


def irq_counts(data):
    with names.tree("7") as root:
        (root / "7/actions").write_bytes(data)
        before, after = IrqCounts(0, {"7": b"0,15,7\n"}), IrqCounts(1, {"7": data})
        fired = IrqReader(root, root).fired(before, after, range(3), ())
    if isinstance(fired, list):
        encode(lambda: pb.Interference(interrupts=[{"name": each.name} for each in fired]))


def process(data):
    with names.tree("7") as root:
        for name in ("stat", "cgroup"):
            (root / "7" / name).write_bytes(data)
        read_stat(f"{root}/7")
        encode(lambda: pb.Interference.Process(owner="".join(Memberships(root).of(f"{root}/7"))))


def kubelet_file(name, beside=None):
    """The file with this name below the node's root directory has the data."""

    def target(data):
        with names.tree() as root:
            for path, content in {name: data, **(beside or {})}.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(content)
            policies = PolicyReader(Settings(host_root=root), Problems()).read(root)
        encode(lambda: topology_message(Snapshot(1, stale=False, node=replace(_MACHINE[0], policies=policies))))

    return target


def setting_values(data):
    for setting in SPECS.values():
        try:
            setting.parse(data.decode(errors="surrogateescape"))
        except ValueError:
            continue


def log_directory(name):
    for uid, pod_name in names.log_directory(name).items():
        encode(lambda uid=uid, pod_name=pod_name: pb.Pod(uid=uid, namespace=pod_name.namespace, name=pod_name.name))


def log_link(name_and_target):
    name, _, target = name_and_target.partition(" ")
    for pod_name, (link,) in names.log_link(name, target).items():
        container = {"name": link.container}
        encode(lambda pod_name=pod_name, container=container: pb.Pod(**pod_name._asdict(), containers=[container]))


def pod_cgroup(path):
    for uid in names.pod_cgroup(*path.split("/", 6)):
        encode(lambda uid=uid: pb.Pod(uid=uid))


_TAINT = {"key": "example.com/gpu", "effect": "NoSchedule"}


def manifest(data):
    for workload in find_workloads(data).workloads:
        for each in workload.specs:
            encode(lambda each=each: spec_message(each))
            prediction = ask(_MACHINE, each)
            assert prediction.containers or prediction.explanation
            node = {"metadata": {"name": "a", "labels": {"a": "1"}}, "spec": {"taints": [_TAINT]}}
            ", ".join([exclusion(each, node), *left_out(each, knows_nodes=False)])


def number(value):
    return pb.Enforced(cpu_limit_millis=value)


def io_limits(limits):
    return pb.Enforced(io_limits=map(fields_of, limits))


def recorded(name):
    return _FILES[f"var/lib/kubelet/{name}"]


_CLAIM = Claim("a", "b", (ClaimDevice("c", "d", "e", "f"),), ("g",))
_LISTED = pod("a", uid="u", cpus=[1], gpus=[0], memory=[Memory("memory", 1, (0,))], claims=[_CLAIM])
_API_POD = pod_json(
    "a",
    containers=[
        container_json("main", {"cpu": "1"}, resizePolicy=[{"resourceName": "cpu", "restartPolicy": "NotRequired"}])
    ],
    status={"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred", "message": "m"}]},
    labels={"app": "web"},
    annotations={"rdt.resources.beta.kubernetes.io/pod": "gold"},
    ownerReferences=[{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "u", "controller": True}],
)
_DRA = {"entries": [{"ClaimName": "c", "Namespace": "n", "PodUIDs": {"u": {}}}]}
_RESULT = result_json("gpu-0", request="gpu/big", adminAccess=True, consumedCapacity={"a/memory": "1Gi"})
_ALLOCATED = {"entries": {"u": {"ContainerResources": {"main": {"limits": {"cpu": "1"}}}}}, "checksum": 1}
_CONFIG = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
_CONFIG |= {"reservedSystemCPUs": "0-1", "cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
_FLAGS = "--config-dir /a --reserved-cpus=0-1 --feature-gates=AllAlpha=t --topology-manager-policy-options a=1,b=2"
_PROCESS = {"proc/7/comm": b"kubelet\n", "proc/7/cgroup": b"0::/\n", "proc/7/status": b"NSpid:\t7\n"}

_MACHINE = node(topology_manager_policy="best-effort")
_MANIFEST = {"kind": "Pod", "spec": spec(wants(2, gpu=3), init=[sidecar(huge="1Gi")])}

_TARGETS = {
    "cpu list": (text(parse_cpu_list, lambda ids: pb.Container(cpu_ids=ids)), "0-3,8"),
    "cpu mask": (text(sysfs_files.parse_mask, lambda ids: pb.Container(cpu_ids=ids)), "ff,0000000f"),
    "meminfo": (text(sysfs_files.parse_mem_total, lambda n: pb.NumaNode(memory_bytes=n)), "Node 0 MemTotal:  30 kB"),
    "sysfs count": (text(sysfs_files.parse_count, lambda n: pb.NumaNode(distances={0: n})), "21"),
    "sysfs id": (text(sysfs_files.parse_id, lambda n: pb.CpuGroup(id=n)), "8442"),
    "millicores": (text(parse_millis, number), "1.5e3"),
    "bytes": (text(parse_bytes, number), "64Mi"),
    "cpu.max": (text(cgroup_formats.cpu_max, number), "50000 100000"),
    "memory.max": (text(cgroup_formats.limit, number), "67108864"),
    "io.weight": (text(cgroup_formats.io_weight, number), "default 100"),
    "io.max": (text(cgroup_formats.io_max, io_limits), "8:0 rbps=1 wbps=max"),
    "blkio": (text(cgroup_formats.per_device("weight"), io_limits), "8:0 100"),
    "log directory": (text(log_directory), "ml_train-0_18a5-19b4"),
    "log link": (text(log_link), f"train-0_ml_main-{names.CONTAINER_ID}.log /main/3.log"),
    "pod cgroup, cgroupfs": (text(pod_cgroup), "kubepods/burstable/pod18a5-19b4"),
    "pod cgroup, systemd": (text(pod_cgroup), "kubepods.slice/kubepods-pod18a5_19b4.slice"),
    "container cgroup": (text(names.container_cgroup), f"crio-{names.CONTAINER_ID}.scope"),
    "pci address": (text(pci_address, lambda address: pb.Device(id=address)), "0000:3b:00.1"),
    "numa distances": (numa_distances, "10 21"),
    "resctrl": (resctrl, "16\nres:gold\n  L3:0=7ff;1=7ff\n  MB:0= 50"),
    "proc stat": (text(parse_stat), "cpu0 1 2 3 4 5 6 7 8 0 0\nintr 1"),
    "cgroup counters": (cgroup_counters, "usage_usec 1\nsome a total=2\n8:0 rios=3\nanon N0=4\ntotal=5 N1=5\n"),
    "irq counts": (irq_counts, "0,16,9\n"),
    "process": (process, "0::/../system.slice/a.service\n7 (a) R" + " 1" * 40),
    "api watch": (api_watch, '\n{"type": "BOOKMARK", "object": {"env": []}}\n{"type": "ERROR"}'),
    "who": (text(ThingName), "cpu:2-3"),
    "cpu checkpoint": (checkpoint(checkpoint_formats.CPU_MANAGER), recorded("cpu_manager_state")),
    "memory checkpoint": (checkpoint(checkpoint_formats.MEMORY_MANAGER), recorded("memory_manager_state")),
    "device checkpoint": (
        checkpoint(checkpoint_formats.DEVICE_MANAGER),
        recorded("device-plugins/kubelet_internal_checkpoint"),
    ),
    "plugin reply": (plugin_reply, reply({"NVIDIA_VISIBLE_DEVICES": A, "CUDA_DEVICE_SM_LIMIT": "5"}, ["/dev/nvidia0"])),
    "dra checkpoint": (checkpoint(checkpoint_formats.dra_manager()), json.dumps(_DRA)),
    "allocation checkpoint": (admissions, json.dumps(_ALLOCATED)),
    "kubelet list": (kubelet_list, list_reply([_LISTED])),
    "kubelet allocatable": (lambda data: AllocatableParser().parse(data), b"\x12\x02\x01\x02"),
    "api pod": (api_pod, json.dumps(_API_POD)),
    "resource claim": (resource_claim, json.dumps(claim_json("c", _RESULT, pods=["u"]))),
    "kubelet pod": (kubelet_pod, encode_pod(_API_POD)),
    "kubelet configuration": (kubelet_file("config.yaml"), json.dumps(_CONFIG)),
    "kubelet flag file": (kubelet_file("kubeadm-flags.env"), f'KUBELET_KUBEADM_ARGS="{_FLAGS}"\n'),
    "kubelet command line": (kubelet_file("proc/7/cmdline", _PROCESS), f"kubelet {_FLAGS}".replace(" ", "\0")),
    "block i/o classes": (file(read_blockio_classes), "Classes:\n  slow: &a\n    - Weight: 80\n  other: *a\n"),
    "our configuration": (
        file(lambda path: load_settings({}, {}, str(path))),
        "poll-interval: 1s\nreserved-cpus: [1]\n",
    ),
    "manifest, json": (manifest, json.dumps(_MANIFEST)),
    "manifest, yaml": (manifest, yaml.safe_dump(_MANIFEST)),
    "setting values": (setting_values, "1m30s"),
}
# What each may raise, where that is not ValueError. A reader raises nothing: it reports a problem, or skips the name.
_ERRORS = {
    **dict.fromkeys(("kubelet list", "kubelet allocatable"), KubeletError),
    **dict.fromkeys(("kubelet pod", "kubelet configuration", "kubelet flag file", "kubelet command line"), ()),
    **dict.fromkeys(("numa distances", "pci address", "resctrl", "setting values", "plugin reply"), ()),
    **dict.fromkeys(("log directory", "log link", "container cgroup"), names.ImpossibleNameError),
    **dict.fromkeys(("pod cgroup, cgroupfs", "pod cgroup, systemd"), names.ImpossibleNameError),
    **dict.fromkeys(("cgroup counters", "irq counts", "process"), ()),
    "api watch": BadReplyError,
    "our configuration": SettingsError,
}
TARGETS = {
    name: (refusing(run, _ERRORS.get(name, ValueError)), seed if isinstance(seed, bytes) else seed.encode())
    for name, (run, seed) in _TARGETS.items()
}
