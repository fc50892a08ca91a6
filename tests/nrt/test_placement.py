"""Which zone a container is given, and how that is written."""

from dataclasses import replace

import pytest

from podresources_agent.model.devices import NO_DEVICES, Device
from podresources_agent.model.labels import LabelFilter
from podresources_agent.model.pods import Conflict, Memory
from podresources_agent.nrt.counted_pods import SeenPod
from podresources_agent.nrt.placement import placement
from podresources_agent.nrt.placement_format import ContainerName, encode
from podresources_agent.sources.apiserver.pods import parse_pod
from tests.support.apiserver import container_json, pod_json
from tests.support.pods import GPU, container, gpu, pod

NIC = "example.com/nic"
PINNED = {"cpu": "1", "memory": "1Mi"}


def holding(cpus=(), memory=(), devices=()):
    """`cpus` and `memory` are the zones that those are in."""
    held = container(cpus=cpus, devices=devices, memory=[Memory("memory", 1, memory)] if memory else ())
    return pod("a", replace(held, cpu_numa_nodes=cpus))


def zones(held, requests, listed=("cpu", "memory", GPU), kind="containers", **fields):
    status = {"qosClass": "Guaranteed" if "memory" in requests else "BestEffort"}
    document = pod_json("a", spec={kind: [container_json("main", requests, **fields)]}, status=status)
    found = placement({held.key: SeenPod(held, parse_pod(document, LabelFilter(())))}, listed)
    return [zone for name, zone in found.items() if name.container == "main"]


@pytest.mark.parametrize(
    ("held", "requests", "zone"),
    [
        pytest.param(holding((1,), (1,), [gpu(2)]), PINNED | {GPU: "1"}, 1, id="aligned"),
        pytest.param(holding((1,), (1,)), PINNED | {GPU: "0"}, 1, id="a request for no devices"),
        pytest.param(holding((1,), (1,), [gpu(0, 0, 1)]), PINNED | {GPU: "1"}, 1, id="a device in both zones"),
        pytest.param(holding((1,), (1,), [Device(NIC, "a")]), PINNED | {NIC: "1"}, 1, id="a resource in no zone"),
        pytest.param(holding((1,), (1,), [gpu(0)]), PINNED | {GPU: "1"}, None, id="a device elsewhere"),
        pytest.param(holding((0, 1), (1,)), PINNED, None, id="CPUs that span zones"),
        pytest.param(holding((1,), (0, 1)), PINNED, None, id="memory that spans zones"),
        pytest.param(holding((), (1,)), PINNED, None, id="CPUs that are not pinned"),
        pytest.param(holding((1,)), PINNED, None, id="memory that is not pinned"),
        pytest.param(holding(devices=[Device(GPU, "a", (1,), True)]), {GPU: "1"}, None, id="placed by sysfs"),
        pytest.param(
            replace(holding((1,), (1,)), conflict=Conflict((5,), NO_DEVICES, (container(cpus=[5]),))),
            PINNED,
            None,
            id="disputed",
        ),
    ],
)
def test_a_container_has_a_zone_only_if_evicting_it_frees_its_requests_there(held, requests, zone):
    assert zones(held, requests) == [zone]


def test_without_the_memory_manager_the_cpus_decide():
    assert zones(holding((1,)), PINNED, ["cpu"]) == [1]
    assert zones(holding(), PINNED | {"cpu": "500m"}, ["cpu"]) == [None]


def test_of_init_containers_only_sidecars_are_placed():
    held = pod("a", container("app"), unlisted=[container(gpus=[2])])
    assert zones(held, {GPU: "1"}, kind="initContainers") == []
    assert zones(held, {GPU: "1"}, kind="initContainers", restartPolicy="Always") == [1]


def name(number):
    return ContainerName("default", f"pod-{number}", "main")


# The expected values are what the encoder of numaplacement v0.1.0 returns for the same containers.
@pytest.mark.parametrize(
    ("count", "placed", "metadata", "vectors"),
    [
        (0, {}, "cc=0::nn=4::bn=0", {}),
        (3, {0: 0}, "cc=3::nn=4::bn=1", {0: "$"}),
        (4, {0: 3, 2: 3}, "cc=4::nn=4::bn=1", {3: "##"}),
        (12, {0: 0, 1: 0, 2: 0, 3: 2, 4: 3, 5: 3}, "cc=12::nn=4::bn=1", {0: "!$$", 2: "+", 3: "%+"}),
        (1800, {270: 0, 601: 0, 1208: 2, 1503: 3}, "cc=1800::nn=4::bn=1", {0: "ef!", 2: "~e", 3: "gf!"}),
    ],
)
def test_the_encoding(count, placed, metadata, vectors):
    zone_of = {name(number): placed.get(number, 1) for number in range(count)}
    assert encode(zone_of, range(4)) == (f"npv0v001::ve=leb89::{metadata}", vectors)


def test_zones_need_not_be_numbered_without_gaps():
    assert encode({name(0): 8}, [0, 8]) == ("npv0v001::ve=leb89::cc=1::nn=9::bn=8", {})
    assert encode({name(0): 4}, [0, 8]) == ("npv0v001::ve=leb89::cc=1::nn=10::bn=9", {})
