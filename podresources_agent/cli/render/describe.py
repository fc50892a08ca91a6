"""The description of one pod, in the style of `kubectl describe`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render import dra, placement, troubles, words
from podresources_agent.cli.render.text import UNKNOWN, Line, Piece, Span, padded, paragraph
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.units import format_size_down

_LABEL_WIDTH = 16
_NONE = "<none>"
_NO_METADATA = f"{UNKNOWN} (needs pod metadata: see doctor)"
_RESIZE_POLICIES = {pb.NOT_REQUIRED: "in place", pb.RESTART_CONTAINER: "restarts it"}

# A field has a label, and shows a line for each value. A field without values is left out.
Field = tuple[str, Iterable[Piece]]


def describe_reply(reply: pb.GetResponse, node: str, width: int) -> Iterator[Line]:
    """If the pod was found by an ID, the first line says whose ID it is."""
    if reply.container_id or reply.ended:
        name, short_id = words.name(reply.pod), words.short_id(reply.container_id)
        text = f"Container {reply.container} ({short_id}) of pod {name}."
        if not reply.container:
            unnamed = f"The sandbox or an unnamed container ({short_id})" if short_id else "A cgroup"
            text = f"{unnamed} of pod {name}."
        if reply.pod_ended:
            text += " The pod has ended, and this is its last known state."
        elif reply.ended:
            text += " That container has ended, and this is the pod as it is now."
        yield from (*paragraph([], text, width, "yellow" if reply.ended else "bold"), [])
    yield from describe(reply.pod, node, width)


def describe(pod: pb.Pod, node: str, width: int) -> Iterator[Line]:
    yield from _lines(_pod_fields(pod, node), "", width)
    for container in pod.containers:
        alignment = [("Alignment", _alignment(container.alignment))] if len(pod.containers) > 1 else []
        ids = _ids(container.id, container.cgroup_path, container.cgroup_id)
        yield []
        yield [Span(f"Container {container.name}:", "bold")]
        yield from _lines([*ids, *_assignment(container, pod), *alignment, *_enforcement(container, pod)], "  ", width)
    for container in pod.unlisted_containers:
        enforcement = _enforcement(container, pod) if container.HasField("enforced") else ()
        yield []
        yield [Span(f"Container {container.name}", "bold"), " (holds these, though kubelet does not list it):"]
        ids = _ids(container.id, container.cgroup_path, container.cgroup_id)
        yield from _lines([*ids, *_assignment(container, pod), *enforcement], "  ", width)
    shown = {"", *(each.name for each in (*pod.containers, *pod.unlisted_containers))}
    for cgroup in (each for each in pod.cgroups if each.container not in shown):
        yield []
        yield [Span(f"Container {cgroup.container}", "bold"), " (an init or ephemeral container):"]
        yield from _lines(_ids(cgroup.container_id, "", cgroup.id), "  ", width)


def _ids(container_id: str, path: str, cgroup_id: int) -> Iterator[Field]:
    yield "ID", [container_id or UNKNOWN]
    yield "Cgroup", [path] if path else []
    yield "Cgroup ID", [str(cgroup_id)] if cgroup_id else []


def _lines(fields: Iterable[Field], indent: str, width: int) -> Iterator[Line]:
    for label, values in fields:
        for number, value in enumerate(values):
            text, style = Span(value) if isinstance(value, str) else value
            yield from paragraph(padded([] if number else [f"{indent}{label}:"], _LABEL_WIDTH), text, width, style)


def _pod_fields(pod: pb.Pod, node: str) -> Iterator[Field]:
    yield "Name", [pod.name]
    yield "Namespace", [pod.namespace]
    yield "Node", [node] if node else []
    yield "UID", [pod.uid or UNKNOWN]
    yield "Version", [str(pod.resource_version)]
    yield "QoS class", [pod.qos_class or UNKNOWN]
    # `resize` is set whenever the API server has reported the pod. A state directory keeps only the owner and labels.
    absent = _NONE if pod.HasField("resize") else _NO_METADATA
    yield "Owner", [f"{pod.owner.kind}/{pod.owner.name}" if pod.HasField("owner") else absent]
    yield "Labels", [f"{name}={value}" for name, value in sorted(pod.labels.items())] or [absent]
    state = words.spoken(pb.Resize.State.Name(pod.resize.state)) if pod.HasField("resize") else absent
    yield "Resize", [f"{state}: {pod.resize.message}" if pod.resize.message else state]
    yield "Pod CPUs", [_cpus(pod)] if pod.cpu_ids else []
    yield "Pod memory", map(_memory, pod.memory)
    yield "Pod claims", (line for claim in pod.unlisted_claims for line in dra.describe_claim(claim))
    yield "Desired", [_resources(pod.desired)] if pod.HasField("desired") else []
    yield "Allocated", [_resources(pod.allocated)] if pod.HasField("allocated") else []
    yield "Classes", (f"{each.resource_name}: asks for {each.requested or 'none'}" for each in pod.classes)
    yield "Alignment", [*_alignment(pod.alignment), *placement.misalignments(pod), *placement.alignment_doubts(pod)]
    yield "Problems", troubles.sentences(pod)


def _assignment(container: pb.Container, pod: pb.Pod) -> Iterator[Field]:
    yield "CPUs", [_cpus(container) if container.cpu_ids else "the pod's" if pod.cpu_ids else "none exclusive"]
    yield "Memory", ["the pod's"] if pod.memory and not container.memory else map(_memory, container.memory)
    yield "Devices", _devices(container.devices)
    yield "Claims", (line for claim in container.claims for line in dra.describe_claim(claim))


def _enforcement(container: pb.Container, pod: pb.Pod) -> Iterator[Field]:
    yield "Desired", [_resources(container.desired)] if container.HasField("desired") else []
    yield "Allocated", [_resources(container.allocated) if container.HasField("allocated") else UNKNOWN]
    yield "Enforced", _enforced(container.enforced) if container.HasField("enforced") else [UNKNOWN]
    policies = {"cpu": container.cpu_resize_policy, "memory": container.memory_resize_policy}
    if any(policies.values()):
        yield "On resize", [", ".join(f"{n} {_RESIZE_POLICIES.get(policy, UNKNOWN)}" for n, policy in policies.items())]
    yield "Classes", map(_class, container.classes)
    doubt = placement.drift_doubt(container, pod)
    drifts = [Span(drift, "red") for drift in placement.drifts(container, pod)]
    yield "Drift", drifts or [f"{UNKNOWN} ({doubt})" if doubt else "none"]


def _alignment(alignment: pb.Alignment) -> Iterator[Piece]:
    verdict = words.alignment(alignment)
    is_aligned = alignment.verdict == pb.Alignment.ALIGNED
    yield Span(f"{verdict.text} on {words.on_numa(alignment.numa_nodes)}", verdict.style) if is_aligned else verdict
    traits = []
    if alignment.HasField("whole_cores"):
        traits.append("whole cores" if alignment.whole_cores else "shares a core")
    if alignment.HasField("one_last_level_cache"):
        traits.append("one last-level cache" if alignment.one_last_level_cache else "several last-level caches")
    if traits:
        yield ", ".join(traits)
    yield from dra.pcie_roots(alignment)


def _cpus(holder: pb.Pod | pb.Container) -> str:
    return f"{format_cpu_list(holder.cpu_ids)} on {words.on_numa(holder.cpu_numa_nodes)}"


def _memory(block: pb.Memory) -> str:
    kind = "" if block.type == "memory" else f" of {block.type}"
    return f"{format_size_down(block.size_bytes)}{kind} on {words.on_numa(block.numa_nodes)}"


def _devices(devices: Sequence[pb.Device]) -> Iterator[Piece]:
    for resource, indexes in words.by_resource(devices):
        is_counted = len(indexes) > words.MOST_IDS
        others = (each for each in devices[indexes.start : indexes.stop] if each.physical_ids and each.numa_nodes)
        stand_ins = {each.id for each in others if each.physical_ids[0] not in each.id}
        alike = Counter(
            ("" if is_counted else device.id, device.numa_source, device.unallocatable, tuple(device.numa_nodes))
            for device in devices[indexes.start : indexes.stop]
        )
        for (device_id, numa_source, is_unhealthy, nodes), number in alike.items():
            which = f"({words.count(number, 'device')})" if is_counted else device_id
            source = " (from sysfs)" if numa_source == pb.SYSFS else " (says its plugin)" * (device_id in stand_ins)
            text = f"{resource} {which} on {words.on_numa(nodes)}{source}"
            yield Span(f"{text}, unhealthy or without its plugin", "yellow") if is_unhealthy else text
        # Many IDs can add up to one share of a device.
        amounts: dict[tuple[str, ...], float] = {}
        for device in devices[indexes.start : indexes.stop]:
            key = tuple(device.physical_ids)
            amounts[key] = amounts.get(key, 0) + device.physical_amount / (len(key) or 1)
        ids = {device_id for device_id, *_ in alike}
        shares = (pb.Device(physical_ids=key, physical_amount=round(amount, 6)) for key, amount in amounts.items())
        yield from (f"- {text}" for each in shares if (text := words.hardware(each, known_as=ids)))


def _class(each: pb.ResourceClass) -> str:
    parts = [f"{each.in_force or UNKNOWN} in force"]
    if each.HasField("requested"):
        asker = "the pod asks" if each.from_pod else "asks"
        parts.append(f"{asker} for {each.requested or 'none'}{', which the node lacks' if each.missing else ''}")
    return f"{each.resource_name}: {'; '.join(parts)}"


def _millis(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else str(millis // 1000)


def _resources(resources: pb.Resources) -> str:
    def amounts(cpu: str, memory: str) -> str:
        values = {field.name: value for field, value in resources.ListFields()}
        parts = [f"cpu={_millis(values[cpu])}"] if cpu in values else []
        parts += [f"memory={format_size_down(values[memory])}"] if memory in values else []
        return ",".join(parts) or "none"

    limits = UNKNOWN if resources.limits_unknown else amounts("cpu_limit_millis", "memory_limit_bytes")
    return f"requests {amounts('cpu_request_millis', 'memory_request_bytes')}; limits {limits}"


def _enforced(enforced: pb.Enforced) -> Iterator[str]:
    values = {field.name: value for field, value in enforced.ListFields()}

    def value(field: str, spell: Callable[[int], str] = str) -> str:
        return spell(values[field]) if field in values else UNKNOWN if field in enforced.unknown_fields else "none"

    cpus = "the shared pool" if enforced.shared_pool else f"cpu {format_cpu_list(enforced.cpu_ids) or UNKNOWN}"
    yield f"runs on {cpus}, with memory from {words.on_numa(enforced.memory_nodes)}"
    memory, swap = value("memory_limit_bytes", format_size_down), value("swap_limit_bytes", format_size_down)
    yield f"limits cpu={value('cpu_limit_millis', _millis)},memory={memory},swap={swap}"
    if weights := [f"{words.spoken(n)} {values[n]}" for n in ("cpu_weight", "cpu_shares", "io_weight") if n in values]:
        yield ", ".join(weights)
    if enforced.HasField("oom_group"):
        yield f"out of memory kills {'all its processes' if enforced.oom_group else 'one process'}"
    yield from (f"block device {limit.device}: {limit.kind} {limit.value}" for limit in enforced.io_limits)
