"""The PCIe distances, link widths and network names of held devices. Each scrape reads them from sysfs."""

from collections.abc import Collection, Iterable, Iterator
from itertools import cycle, islice

from prometheus_client.core import Metric

from podresources_agent.hardware.links import links_of
from podresources_agent.hardware.pairs import held_pci
from podresources_agent.hardware.vacancies import device_allotments
from podresources_agent.model.allotments import allotments_of
from podresources_agent.model.pcie import PciKind
from podresources_agent.model.pods import Pod
from podresources_agent.server.metrics.families import Families, clip
from podresources_agent.server.metrics.holdings import MAX_DEVICES_PER_RESOURCE
from podresources_agent.server.metrics.pods import CONTAINER, POD, labels_of
from podresources_agent.server.pcie import PcieSurvey
from podresources_agent.sources.sysfs.pci_tree import PciTree


def pcie_metrics(families: Families, pods: Collection[Pod], survey: PcieSurvey) -> Iterator[Metric]:
    holdings = [(labels_of(pod), held_pci(pod)) for pod in pods]
    every = ((pod, pair) for pod, each in holdings for pair in survey.pairing.pairs(each))
    pairs = [(pod, pair, pair.level.name) for pod, pair in every if pair.level and not pair.problem]
    yield families.info(
        "pcie_distance_info",
        "1 for each GPU of a pod. The labels give the pod's nearest NIC, and the distance as nvidia-smi topo -m "
        "names it.",
        (*POD, "gpu", "nic", "distance"),
        ((*pod, pair.gpu, pair.nic, level) for pod, pair, level in pairs),
    )
    yield families.gauge(
        "pcie_closer_free",
        "1 if a free NIC or GPU would shorten the PCIe distance between a pod's GPU and its NIC, and 0 if none would.",
        (*POD, "gpu"),
        (((*pod, pair.gpu), None if pair.closer_problem else bool(pair.closer)) for pod, pair, _ in pairs),
    )
    # Many pods can share a device, so these series name none.
    addresses = sorted({address for _, holding in holdings for address in holding.routes})
    every_link = ((address, link) for address in addresses for link in links_of(survey.tree.ends(address)))
    links = [((address, link.lower), link) for address, link in every_link if not link.problem]
    yield families.gauge(
        "pcie_link_lanes",
        "The lanes in use on a PCIe link between a held device and its root port.",
        ("pci_address", "link"),
        ((labels, link.width) for labels, link in links),
    )
    yield families.gauge(
        "pcie_link_possible_lanes",
        "The lanes that both ends of a PCIe link support.",
        ("pci_address", "link"),
        ((labels, link.possible_width) for labels, link in links),
    )
    # These labels are not on device_info, because a device can have several names, and loses them when it enters a pod.
    yield families.info(
        "device_interface_info",
        "1 for each network interface or RDMA device of a held device, under its name on the node.",
        (*CONTAINER, "resource", "device", "pci_address", "type", "interface"),
        (
            (*labels, address, label, name)
            for labels, address in islice(_held_nics(pods, survey.tree), MAX_DEVICES_PER_RESOURCE)
            for label, kind in (("net", "net"), ("rdma", "infiniband"))
            for name in survey.tree.names(address, kind)
        ),
    )


def _held_nics(pods: Iterable[Pod], tree: PciTree) -> Iterator[tuple[tuple[str, ...], str]]:
    """A virtual function has its own names. IDs go with devices in order, as in device_info."""
    for pod in pods:
        for container, each in device_allotments(allotments_of(pod)):
            for device_id, part in zip(cycle(each.ids), each.backing.parts, strict=False):
                if part.address and tree.device(part.address).kind is PciKind.NIC:
                    labels = *labels_of(pod), container, each.resource_name, clip(device_id)
                    yield labels, part.function_address
