"""Works out the pod that KubeVirt runs a virtual machine in.

KubeVirt adds memory for itself and small containers, which vary with its version and configuration. So a machine is
judged twice: with the least that it adds, and with the most.
"""

import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from podresources_agent.cli.manifests.workload import (
    Spec,
    Workload,
    at,
    map_at,
    maps_at,
    placement_of,
    support_container,
    workload_of,
)
from podresources_agent.fit.spec import HUGEPAGES, is_extended
from podresources_agent.model.quantity import parse_exact, parse_field
from podresources_agent.model.units import format_size_down
from podresources_agent.yaml_documents import Value

# Each path leads to the metadata and spec of a VirtualMachineInstance.
PATHS = {
    ("kubevirt.io", "VirtualMachineInstance"): "",
    ("kubevirt.io", "VirtualMachine"): "spec.template",
    ("kubevirt.io", "VirtualMachineInstanceReplicaSet"): "spec.template",
    ("pool.kubevirt.io", "VirtualMachinePool"): "spec.virtualMachineTemplate.spec.template",
}

_MI = 1 << 20
_KVM = "devices.kubevirt.io/kvm"
_EVEN_PARITY = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity"
_ADDITIONS = "how much KubeVirt adds to the machine's memory and CPUs"
_MULTUS = "the pod's known resources fit, but a NetworkAttachmentDefinition may add a device. Pass its pod instead"


class _Guest(NamedTuple):
    cpus: Fraction
    memory: int
    is_dedicated: bool
    is_guaranteed: bool


def launcher_pod(title: str, value: Spec, path: str) -> Workload:
    instance = map_at(value, path) if path else value
    if path and at(value, f"{path.removesuffix('template')}instancetype"):
        return Workload(title, doubt="its resources are in an instance type. Pass its VirtualMachineInstance instead")
    spec = map_at(instance, "spec")
    domain = map_at(spec, "domain")
    guest = _guest(domain)
    if not guest.memory:
        return Workload(
            title,
            doubt="the manifest sets no memory, so a preset or a default must set it. Pass the running "
            "VirtualMachineInstance instead",
        )
    devices = [*maps_at(domain, "devices.gpus"), *maps_at(domain, "devices.hostDevices")]
    counts = Counter(str(each["deviceName"]) for each in devices if each.get("deviceName"))
    limits: Spec = {name: text for name, text in map_at(domain, "resources.limits").items() if is_extended(name)}
    limits |= {name: str(count) for name, count in counts.items()} | {_KVM: "1"}

    def pod(cpus: Fraction, overhead: int, support: list[Value]) -> Spec:
        amounts = _pinned(domain, guest, cpus, overhead) if guest.is_guaranteed else {}
        compute: Spec = {"name": "compute", "resources": {"limits": {**amounts, **limits}}}
        return {
            "initContainers": support,
            "containers": [compute],
            "resourceClaims": spec.get("resourceClaims"),
            **placement_of(spec),
        }

    # Page tables take a 512th, each CPU 8Mi, and a passed-through device 1Gi. The rest grows from release to release.
    known = guest.memory // 512 + 8 * _MI * math.ceil(guest.cpus) + (1024 * _MI if devices else 0)
    has_sriov = any("sriov" in each for each in maps_at(domain, "devices.interfaces"))
    least, most = known + 138 * _MI, known + 1024 * _MI * (2 if has_sriov and not devices else 1)
    fewest, fullest = _cpus(domain, guest, _EVEN_PARITY in map_at(instance, "metadata.annotations"))
    workload = workload_of(title, pod(fewest, least, []), f"{path}.spec.domain".removeprefix("."))
    if guest.is_guaranteed:
        support = support_container("support", 64 * _MI * (2 + len(maps_at(spec, "volumes"))))
        note = f"This allows for {format_size_down(least)} to {format_size_down(most)} of memory that KubeVirt adds."
        workload = workload.or_else([pod(fullest, most, [{**support, "restartPolicy": "Always"}])], _ADDITIONS, note)
    has_multus = any("multus" in each for each in maps_at(spec, "networks"))
    return workload._replace(doubt=_MULTUS if has_multus else "", needs_pinned_cpus=guest.is_dedicated)


def _guest(domain: Spec) -> _Guest:
    """KubeVirt defaults a request to its limit, and the number of CPUs to the request."""
    cpu_limit, memory_limit = (_amount(domain, f"resources.limits.{name}") for name in ("cpu", "memory"))
    cpus = _amount(domain, "resources.requests.cpu") or cpu_limit
    memory = _amount(domain, "resources.requests.memory") or memory_limit
    is_dedicated = _is_true(domain, "cpu.dedicatedCpuPlacement")
    is_equal = 0 < cpus == cpu_limit and 0 < memory == memory_limit
    shape = [_amount(domain, f"cpu.{key}") for key in ("sockets", "cores", "threads")]
    if is_dedicated and any(shape):
        cpus = Fraction(math.prod(filter(None, shape)))
    memory = memory or _amount(domain, "memory.guest") or _amount(domain, "memory.hugepages.pageSize")
    is_guaranteed = is_dedicated or (is_equal and not _is_true(domain, "resources.overcommitGuestOverhead"))
    return _Guest(cpus or Fraction(1), math.ceil(memory), is_dedicated, is_guaranteed)


def _cpus(domain: Spec, guest: _Guest, asks_for_parity: bool) -> tuple[Fraction, Fraction]:
    """An isolated emulator thread takes a CPU, or two to make the total even. The cluster may ask for that too."""
    if not guest.is_dedicated:
        return guest.cpus, guest.cpus
    cpus = guest.cpus + _amount(domain, "ioThreads.supplementalPoolThreadCount")
    if not _is_true(domain, "cpu.isolateEmulatorThread"):
        return cpus, cpus
    even = cpus + 2 - cpus % 2
    return even if asks_for_parity else cpus + 1, even


def _pinned(domain: Spec, guest: _Guest, cpus: Fraction, overhead: int) -> Spec:
    amounts: Spec = {"cpu": f"{math.ceil(cpus * 1000)}m", "memory": str(guest.memory + overhead)}
    if page_size := at(domain, "memory.hugepages.pageSize"):
        pages = min(guest.memory, math.ceil(_amount(domain, "memory.guest")) or guest.memory)
        amounts |= {"memory": str(guest.memory - pages + overhead), f"{HUGEPAGES}{page_size}": str(pages)}
    return amounts


def _amount(domain: Spec, path: str) -> Fraction:
    text = at(domain, path)
    return parse_field(0 if text is None else text, parse_exact, f"domain.{path}")


def _is_true(domain: Spec, path: str) -> bool:
    """Kubernetes reads YAML 1.1, which has several words for each truth value."""
    text = str(at(domain, path) or "false").lower()
    if text not in ("true", "yes", "on", "y", "false", "no", "off", "n"):
        raise ValueError(f"domain.{path}: expected true or false")
    return text in ("true", "yes", "on", "y")
