import shutil

import pytest

from podresources_agent.hardware.vendors import form_of
from podresources_agent.logs import Problems
from podresources_agent.model.hardware import NOWHERE
from podresources_agent.model.topology import Topology
from podresources_agent.simulator.files import put
from podresources_agent.sources.hardware import PCI, NameReader
from tests.support.hardware import add_device_node, add_to_iommu_group, add_virtual_function
from tests.support.sysfs import write_sysfs


class Asker(NameReader):
    def numa_nodes(self, device_id):
        self.follow(device_id, [name := form_of("example.com/nic", device_id).name])
        self.retry()
        return self.files.places.get(name, NOWHERE).numa_nodes

    def behind(self, node):
        self.follow(node, [node])
        return self.files.nodes.get(node, ())


DEVICES = {"0000:01:00.0": 0, "0000:af:1f.7": 1, "10000:01:00.0": 33, "0000:02:00.0": -1}


@pytest.fixture
def problems():
    return Problems()


@pytest.fixture
def reader(tmp_path, problems):
    write_sysfs(tmp_path, Topology(), DEVICES)
    return Asker(f"{tmp_path}/sys", problems)


@pytest.fixture
def numa_node(tmp_path):
    return tmp_path / "sys/bus/pci/devices/0000:01:00.0/numa_node"


@pytest.mark.parametrize(
    ("device_id", "nodes"),
    [
        ("0000:01:00.0", (0,)),
        ("0000:AF:1F.7", (1,)),
        ("af:1f.7", (1,)),
        ("00000000:AF:1F.7", (1,)),
        ("10000:01:00.0", (33,)),
        ("0000:02:00.0", ()),
        ("0000:03:00.0", ()),
    ],
)
def test_addresses(reader, problems, device_id, nodes):
    assert reader.numa_nodes(device_id) == nodes
    assert not problems.current


@pytest.mark.parametrize(
    "device_id",
    ["", "gpu-0", "../devices/0000:01:00.0", "0000:01:00.0/.", "0000:01:00.0\n", "0000:01:00.0\0", "0:01:00.0"],
)
def test_other_ids_touch_no_file(reader, monkeypatch, device_id):
    monkeypatch.delattr("podresources_agent.sources.hardware.read_place")
    assert reader.numa_nodes(device_id) == ()


def test_a_kernel_without_numa_is_no_problem(reader, problems, numa_node):
    numa_node.unlink()
    assert reader.numa_nodes("0000:01:00.0") == ()
    assert not problems.current


@pytest.mark.parametrize("text", ["", "\n", "zero\n", "-2\n"])
def test_a_bad_file_is_reported_until_it_is_mended(reader, problems, numa_node, text):
    numa_node.write_text(text)
    assert reader.numa_nodes("0000:01:00.0") == ()
    assert reader.numa_nodes("0000:af:1f.7") == (1,)
    assert str(numa_node) in problems.current[PCI]
    numa_node.write_text("1\n\0")
    assert reader.numa_nodes("0000:01:00.0") == (1,)
    assert not problems.current


@pytest.mark.parametrize("unmounted", ["sys/bus", "sys/devices"])
def test_a_partial_mount_is_reported(reader, problems, tmp_path, numa_node, unmounted):
    shutil.rmtree(tmp_path / unmounted)
    assert reader.numa_nodes("0000:01:00.0") == ()
    assert str(numa_node) in problems.current[PCI]


def test_a_device_that_appears_later_is_found(reader, tmp_path):
    assert reader.numa_nodes("0000:03:00.0") == ()
    write_sysfs(tmp_path, Topology(), {"0000:03:00.0": 1})
    assert reader.numa_nodes("0000:03:00.0") == (1,)


def test_a_device_is_read_again_only_when_something_mentions_it_anew(reader, numa_node):
    assert reader.numa_nodes("0000:01:00.0") == (0,)
    numa_node.write_text("1\n")
    assert (reader.numa_nodes("0000:01:00.0"), reader.files.revision) == ((0,), 0)
    reader.follow("0000:01:00.0", [])
    assert (reader.numa_nodes("0000:01:00.0"), reader.files.revision) == ((1,), 1)


def test_a_device_node_leads_to_its_own_device_and_not_to_a_namesake(reader, problems, tmp_path):
    add_device_node(tmp_path, "0000:01:00.0", "drm", "dri/card0")
    add_device_node(tmp_path, "0000:02:00.0", "sound", "card0", has_node=False)
    assert reader.behind("/dev/dri/card0") == ("0000:01:00.0",)
    assert reader.files.places["0000:01:00.0"].pcie_root == "pci0000:01"
    assert reader.behind("/dev/card0") == reader.behind("/dev/kfd") == ()
    assert not problems.current


def test_an_iommu_group_has_its_devices_but_not_its_bridges(reader, tmp_path):
    add_to_iommu_group(tmp_path, 12, "0000:01:00.0", "0000:02:00.0")
    add_to_iommu_group(tmp_path, 1, "0000:af:1f.7")
    put(tmp_path / "sys/bus/pci/devices/0000:02:00.0/class", "0x060400\n")
    assert reader.behind("/dev/vfio/12") == reader.behind("/dev/vfio/noiommu-12") == ("0000:01:00.0",)


def test_a_virtual_function_brings_its_physical_function(reader, tmp_path):
    add_virtual_function(tmp_path, "0000:01:00.0", "0000:01:02.3")
    assert reader.numa_nodes("0000:01:02.3") == (0,)
    assert {address: place.parent for address, place in reader.files.places.items()} == {
        "0000:01:02.3": "0000:01:00.0",
        "0000:01:00.0": "",
    }


def test_missing_classes_are_reported_without_the_nodes_name_until_they_are_mounted(reader, problems, tmp_path):
    assert reader.behind("/dev/hunter2") == ()
    assert "sys/class" in problems.current[PCI]
    assert "hunter2" not in problems.current[PCI]
    add_device_node(tmp_path, "0000:01:00.0", "acme", "hunter2")
    reader.retry()
    assert (reader.files.nodes, reader.files.revision) == ({"/dev/hunter2": ("0000:01:00.0",)}, 1)
    assert not problems.current
