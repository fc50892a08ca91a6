"""PCIe distances and links, from the real daemon on a written sysfs."""

import asyncio

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.pcie import describe
from podresources_agent.client import AsyncClient, Client
from podresources_agent.model.devices import Device
from tests.support.dra import BUS_ID, claim, device, device_json, slice_json
from tests.support.hardware import A, B, add_device_node, add_nvidia_gpu, add_virtual_function, reply
from tests.support.metrics import REPOSITORY, Scrape
from tests.support.pcie import GPU_CLASS, NIC_CLASS, add_pci, set_pci, set_width
from tests.support.pods import gpu as opaque_gpu
from tests.support.pods import pod
from tests.support.waiting import wait_for

GPUS, NICS = "amd.com/gpu", "example.com/nic"
SWITCH = "10:01.0/11:00.0"
GPU, FAR_GPU = "0000:13:00.0", "0000:92:00.0"
# These are by their distance from GPU.
NIC_PATHS = {
    "PIX": (f"{SWITCH}/12:01.0/14:00.0", 0),
    "PXB": (f"{SWITCH}/12:02.0/15:00.0/16:00.0/17:00.0", 0),
    "PHB": ("10:02.0/18:00.0", 0),
    "NODE": ("20:01.0/21:00.0", 0),
    "SYS": ("90:01.0/91:00.0", 1),
}
NIC = {level: f"0000:{path[-7:]}" for level, (path, _) in NIC_PATHS.items()}


def gpus(*addresses):
    return [Device(GPUS, each) for each in addresses]


def nics(*names):
    return [Device(NICS, NIC.get(each, each)) for each in names]


@pytest.fixture
def node(node):
    add_pci(node.root, f"{SWITCH}/12:00.0/13:00.0", GPU_CLASS)
    add_pci(node.root, "90:02.0/92:00.0", GPU_CLASS, 1)
    for path, numa_node in NIC_PATHS.values():
        add_pci(node.root, path, NIC_CLASS, numa_node)
    node.offer(*gpus(GPU), *nics(*NIC))
    return node


def ask(agent, **request):
    return agent.stub.GetPcie(pb.GetPcieRequest(**request))


def findings(agent, name="a"):
    return describe(wait_for(lambda: ask(agent, name=name).pods)[0])


def notes(agent, name="a"):
    return " ".join(findings(agent, name).notes)


def test_each_distance_and_the_closest_free_nic(node, start):
    agent = start()
    fixes = {"PXB": "resource name", "PHB": "resource name", "NODE": "resource name", "SYS": "single-numa-node"}
    for level in NIC:
        running = node.start(pod(level.lower(), devices=[*gpus(GPU), *nics(level)]))
        agent.read_kubelet()
        found = findings(agent, running.name)
        assert (found.faults, found.not_checked, found.checked) == ([], [], ["PCIe distances", "PCIe links"])
        assert found.notes[0].startswith(f"GPU {GPU} is {level} (")
        assert f"nearest NIC, {NIC[level]}" in found.notes[0]
        if level == "PIX":
            assert len(found.notes) == 1
            assert "free" not in found.notes[0]
        else:
            assert found.notes[0].endswith(f"NIC {NIC['PIX']} of {NICS} is free, and would be PIX")
            assert fixes[level] in found.notes[1]
        node.delete(running)
        agent.read_kubelet()
        wait_for(lambda: not ask(agent).pods)


def test_a_free_gpu_can_be_the_closer_one_and_the_fix_follows_the_distance(node, start):
    node.offer(*gpus(GPU, FAR_GPU), *nics("SYS"))
    node.start(pod("a", devices=[*gpus(GPU), *nics("SYS")]))
    agent = start()
    assert f"GPU {FAR_GPU} of {GPUS} is free, and would be PHB" in notes(agent)
    node.offer(*gpus(GPU), *nics("SYS", "NODE"))
    wait_for(lambda: agent.allocatable() and "would be NODE to get closer devices, use the Topology" in notes(agent))


def test_a_nic_that_is_held_or_lingers_or_is_had_by_another_route_is_not_free(node, start):
    other = Device("example.com/other", NIC["PXB"])
    node.offer(*gpus(GPU), *nics("PIX", "PXB", "PHB"), other)
    node.start(pod("a", devices=[*gpus(GPU), *nics("PHB")]))
    near, by_other_route = node.start(pod("near", devices=nics("PIX"))), node.start(pod("other", devices=[other]))
    agent = start()
    assert notes(agent).endswith("No closer device is free")
    node.unlist(near)
    agent.read_kubelet()
    wait_for(lambda: agent.list().lingering)
    assert notes(agent).endswith("No closer device is free")
    node.delete(by_other_route)
    agent.read_kubelet()
    wait_for(lambda: f"{NIC['PXB']} of {NICS} is free" in notes(agent))
    node.clean_up(near)
    agent.read_kubelet()
    wait_for(lambda: "would be PIX" in notes(agent))


def test_what_is_free_is_unknown_behind_opaque_ids_and_while_kubelet_is_down(node, start):
    opaque = [Device(NICS, "first"), Device(NICS, "second")]
    node.offer(*gpus(GPU), *opaque)
    add_device_node(node.root, NIC["SYS"], "infiniband_verbs", "infiniband/uverbs0")
    node.start(pod("a", devices=[*gpus(GPU), opaque[0]]), {NICS: reply(nodes=["/dev/infiniband/uverbs0"])})
    agent = start()
    wait_for(lambda: "is SYS" in notes(agent))
    assert f"is free: the PCI addresses of some free devices of {NICS} are unknown" in notes(agent)
    node.offer(*gpus(GPU), opaque[0], *nics("PIX"))
    wait_for(lambda: agent.allocatable() and "is free, and would be PIX" in notes(agent))
    node.kubelet.stop()
    wait_for(lambda: f"is free: {NIC['PIX']} would be PIX, but kubelet" in notes(agent))


def test_claims(node, api, connect):
    node.offer()
    at = {"gpu": GPU, "near": NIC["PIX"], "far": NIC["NODE"]}
    api.put(slice_json("all", *(device_json(name, {BUS_ID: address}) for name, address in at.items())))
    node.start(pod("a", claims=[claim("both", "gpu", "far")]))
    agent = connect()
    wait_for(lambda: "is NODE" in notes(agent))
    assert NIC["PIX"] in notes(agent)
    assert "matchAttribute constraint on resource.kubernetes.io/pcieRoot" in notes(agent)
    node.start(pod("b", claims=[claim("near", "near")]))
    wait_for(lambda: notes(agent).endswith("No closer device is free"))


def test_claims_without_the_inventory(node, start):
    names = [device(f"pci-{each.replace(':', '-').replace('.', '-')}") for each in (GPU, NIC["SYS"])]
    node.offer()
    node.start(pod("a", claims=[claim("both", *names)]))
    said = notes(start())
    assert "It is unknown whether a closer device is free: the agent runs without dra-inventory" in said
    assert said.endswith("constraint on resource.kubernetes.io/pcieRoot")


def test_eight_gpus_and_eight_nics_take_one_sentence(node, start):
    switches = [f"{n}0:03.0/{n}a:00.0" for n in range(1, 9)]
    cards = [add_pci(node.root, f"{s}/{s[0]}b:00.0/{s[0]}c:00.0", "0x120000") for s in switches]
    rails = [add_pci(node.root, f"{s}/{s[0]}b:01.0/{s[0]}d:00.0", NIC_CLASS) for s in switches]
    node.offer(*gpus(*cards), *nics(*rails))
    node.start(pod("a", devices=[*gpus(*cards), *nics(*rails)]))
    agent = start()
    [note] = findings(agent).notes
    assert note.startswith("accelerators 0000:1c:00.0, ")
    assert note.endswith("+4 more are each PIX (at most one PCIe switch) from their nearest NIC")
    assert [(each.gpu, each.nic) for each in ask(agent).pods[0].distances] == list(zip(cards, rails, strict=True))


def test_the_gpu_that_the_plugin_really_gave_counts(node, start):
    hami = Device("nvidia.com/gpu", f"{A}-0")
    add_nvidia_gpu(node.root, GPU, A, 0)
    add_nvidia_gpu(node.root, FAR_GPU, B, 1)
    node.offer(hami, *nics("PIX"))
    node.start(pod("a", devices=[hami, *nics("PIX")]), {"nvidia.com/gpu": reply({"NVIDIA_VISIBLE_DEVICES": B})})
    assert notes(start()).startswith(f"GPU {FAR_GPU} is SYS")


def test_what_cannot_be_known_is_not_checked(node, start):
    trees = {
        "flat": [add_pci(node.root, f"00:0{n}.0", code) for n, code in ((4, GPU_CLASS), (5, NIC_CLASS))],
        "invented": [
            add_pci(node.root, f"00:02.{n}/0{n}:00.0", code, port_vendor="0x1b36")
            for n, code in ((1, GPU_CLASS), (2, NIC_CLASS))
        ],
        "no-numa": [add_pci(node.root, "a0:01.0/a1:00.0", GPU_CLASS, -1), NIC["PHB"]],
        "missing": ["0000:ee:00.0", NIC["PXB"]],
    }
    for name, (gpu, nic) in trees.items():
        node.start(pod(name, devices=[*gpus(gpu), *nics(nic)]))
    node.start(pod("opaque", devices=[opaque_gpu(0), *nics("PIX")]))
    node.start(pod("no-devices", cpus=[2]))
    agent = start()
    for name, cause in {
        "flat": "has no bridge above it",
        "invented": "has only an emulated port above it: the PCI tree is flat",
        "no-numa": "gives no NUMA node for 0000:a1:00.0",
        "missing": "sysfs does not show where 0000:ee:00.0 is",
        "opaque": "the PCI devices behind example.com/gpu are unknown",
    }.items():
        found = findings(agent, name)
        assert (found.faults, found.notes, "PCIe distances" in found.checked) == ([], [], False)
        assert found.not_checked[0].startswith("PCIe distances")
        assert cause in found.not_checked[0]
    assert not ask(agent, name="no-devices").pods
    assert not ask(agent, namespace="other").pods


def test_narrow_links_come_and_go_without_an_event(node, start):
    add_virtual_function(node.root, NIC["PIX"], "0000:14:00.2")
    set_pci(node.root, "0000:14:00.2", current_link_width=0, max_link_width=16)
    node.start(pod("a", devices=[*gpus(GPU), *nics("0000:14:00.2")]))
    agent = start()
    version = agent.list().resource_version
    set_width(node.root, 4, "0000:12:01.0", NIC["PIX"])
    [fault] = findings(agent).faults
    assert fault.startswith(f"the PCIe link of NIC {NIC['PIX']} runs at x4, although both its ends allow x16. Drain")
    # A port of four lanes is a choice of the machine's maker.
    set_pci(node.root, "0000:12:01.0", max_link_width=4)
    assert (findings(agent).faults, findings(agent).not_checked) == ([], [])
    set_width(node.root, 8, "0000:10:01.0", "0000:11:00.0")
    [fault] = findings(agent).faults
    assert f"of the switch 0000:11:00.0, above devices {GPU}, {NIC['PIX']}, runs at x8" in fault
    # The switch's two ports have the same widths now, but what joins them is no link.
    set_width(node.root, 8, "0000:12:00.0", GPU)
    assert len(findings(agent).faults) == 2
    assert agent.list().resource_version == version


def test_widths_that_cannot_be_believed_are_no_fault(node, start):
    cases = {
        "no real link": [
            ({"current_link_width": 0}, {"current_link_width": 0}),
            ({"max_link_width": 255}, {}),
            ({"max_link_width": 32}, {}),
            ({"current_link_width": 16}, {}),
            ({"max_link_width": 4}, {}),
        ],
        "hypervisor": [
            ({"vendor": "0x15ad"}, {}),
            ({"vendor": "0x104c", "device": "0x8233"}, {}),
            ({"vendor": "0x1d0f"}, {"vendor": "0x1d0f"}),
        ],
        "suspended": [({}, {"power/runtime_status": "suspended"})],
        "does not give the link's width": [({}, {"max_link_width": "many"})],
    }
    node.start(pod("a", devices=nics("PHB")))
    agent, usual = start(), {"current_link_width": 8, "max_link_width": 16, "vendor": "0x8086"}
    for cause, changes in cases.items():
        for change in changes:
            for address, files in zip(("0000:10:02.0", NIC["PHB"]), change, strict=True):
                set_pci(node.root, address, **usual | {"power/runtime_status": "active"} | files)
            found = findings(agent)
            assert (found.faults, "PCIe links" in found.checked) == ([], False)
            assert cause in found.not_checked[0]


def test_the_width_that_an_amd_gpu_idles_at_is_no_fault(node, start):
    set_pci(node.root, GPU, pp_dpm_pcie="0: 2.5GT/s, x1 310Mhz *\n1: 16.0GT/s, x16 619Mhz")
    node.start(pod("a", devices=gpus(GPU)))
    agent = start()
    set_width(node.root, 1, "0000:10:01.0", "0000:11:00.0")
    assert (findings(agent).faults, "drops lanes while it is idle" in findings(agent).not_checked[0]) == ([], True)
    set_width(node.root, 8, "0000:10:01.0", "0000:11:00.0")
    assert findings(agent).problems == ["narrow-link"]


def test_an_unidentified_device_may_be_a_nearer_nic(node, start):
    node.start(pod("a", devices=[*gpus(GPU), *nics("SYS"), Device("example.com/ib", "first")]))
    agent = start()
    assert notes(agent) == f"GPU {GPU} is at most SYS (between NUMA nodes) from its nearest NIC"
    assert Scrape(agent).by("pcie_distance_info", "pod") == Scrape(agent).by("pcie_closer_free", "pod") == {}


def test_a_pod_with_gpus_on_both_numa_nodes_is_not_told_to_use_one(node, start):
    node.start(pod("a", devices=[*gpus(GPU, FAR_GPU), *nics("PIX")]))
    assert notes(start()).endswith("ask for a NIC on each NUMA node where the pod has a GPU")


def test_the_closer_nic_is_of_the_pods_own_resource_and_has_no_function_in_use(node, start):
    node.offer(*gpus(GPU), *nics("PXB", "SYS"), Device("example.com/management", NIC["PIX"]))
    node.start(pod("a", devices=[*gpus(GPU), *nics("SYS")]))
    agent = start()
    assert f"NIC {NIC['PXB']} of {NICS} is free" in notes(agent)
    add_virtual_function(node.root, NIC["PXB"], "0000:17:00.2")
    node.offer(*gpus(GPU), *nics("PXB", "SYS"))
    node.start(pod("b", devices=[Device("example.com/vf", "0000:17:00.2")]))
    wait_for(lambda: agent.allocatable() and "but a pod has one of its virtual functions" in notes(agent))


def test_a_switch_without_a_root_port_has_no_link_inside_it(node, start):
    nic = add_pci(node.root, "b0:00.0/b1:00.0/b2:00.0", NIC_CLASS)
    set_width(node.root, 8, "0000:b0:00.0", "0000:b1:00.0")
    node.start(pod("a", devices=nics(nic)))
    found = findings(start())
    assert not found.faults
    assert "do not form a root port and switches" in found.not_checked[0]


@pytest.fixture
def busy(node):
    """A pod has a GPU and a virtual function, and a second pod has a NIC whose link is narrow."""
    functions = [f"0000:19:{n // 8:02x}.{n % 8}" for n in range(64)]
    for address in functions:
        add_virtual_function(node.root, NIC["PHB"], address)
    for address, name in ((functions[0], "net/ens1v0"), (functions[0], "infiniband/mlx5_2"), (NIC["PHB"], "net/ens1")):
        set_pci(node.root, address, **{f"{name}/uevent": ""})
    set_pci(node.root, NIC["PXB"], **{"virtio3/net/eth0/uevent": ""})
    set_width(node.root, 8, "0000:16:00.0", NIC["PXB"])
    node.offer(*gpus(GPU), *nics("PIX", "PXB", "SYS", *functions))
    node.start(pod("a", devices=[*gpus(GPU), *nics(functions[0])]))
    node.start(pod("b", devices=nics("PXB")))


def test_check_fails_for_a_narrow_link_and_not_for_a_distance(busy, node, start, said):
    start()
    assert f"GPU {GPU} is PHB (through a host bridge) from its nearest NIC" in said("check", "a")
    assert "narrow-link" in said("check", "b", code=1)
    set_width(node.root, 16, "0000:16:00.0", NIC["PXB"])
    assert "narrow-link" not in said("check", "b")
    set_width(node.root, 0, NIC["PXB"])
    assert "no real link" in said("check", "b")


def test_the_wide_picture_has_the_tree_that_the_manual_shows(busy, start, cli, said):
    async def ask_for_tree(socket):
        async with AsyncClient(socket) as client:
            return await client.pcie(name="b", tree=True)

    answer = asyncio.run(ask_for_tree(start().socket))
    assert ([each.name for each in answer.pods], len(answer.tree)) == (["b"], 5)
    tree = cli("topology", "-o", "wide").output.partition("\nPCIe -")[2].partition("\n")[2].partition("\n\n")[0]
    assert f"-\n{tree}\n\n" in (REPOSITORY / "docs/hardware.md").read_text()
    assert "PCIe" not in said("topology")
    assert "No PCIe tree: the history does not record PCIe, so leave out --at." in said(
        "topology", "-o", "wide", "--at", "0s"
    )


def test_the_wide_picture_of_an_older_agent_has_the_rest(busy, start, said, monkeypatch):
    def unknown_method(client, **request):
        with client._connect():
            agent.channel.unary_unary("/podresources.agent.v1.PodResources/GetNothing")(b"")

    agent = start()
    monkeypatch.setattr(Client, "pcie", unknown_method)
    assert "No PCIe tree: the agent is of an older release. A default/a" in said("topology", "-o", "wide")


def test_metrics(busy, node, start):
    set_pci(node.root, NIC["PXB"], **{"virtio3/net/eth\udcff/uevent": ""})
    scrape = Scrape(start())
    assert scrape.by("pcie_distance_info", "pod", "gpu", "nic", "distance") == {("a", GPU, NIC["PHB"], "PHB"): 1}
    assert scrape.by("pcie_closer_free", "pod", "gpu") == {("a", GPU): 1}
    lanes, possible = (scrape.by(f"pcie_link_{name}", "pci_address", "link") for name in ("lanes", "possible_lanes"))
    assert len(lanes) == 6
    assert {key: (n, possible[key]) for key, n in lanes.items() if n != 16} == {(NIC["PXB"], NIC["PXB"]): (8, 16)}
    assert set(scrape.by("device_interface_info", "pod", "device", "type", "interface")) == {
        ("a", "0000:19:00.0", "net", "ens1v0"),
        ("a", "0000:19:00.0", "rdma", "mlx5_2"),
        ("b", NIC["PXB"], "net", "eth0"),
        ("b", NIC["PXB"], "net", r"eth\x5cxff"),
    }
