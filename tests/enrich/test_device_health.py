"""The memory of unallocatable devices, where a test through the daemon would have to wait."""

from podresources_agent.enrich.device_health import DeviceHealth
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import NO_DEVICES, Device, Devices
from podresources_agent.model.facts import AllocatableReport
from tests.support.pods import gpu


def report(health, now, devices, connection=1):
    health.update(now, AllocatableReport(Allocatable(devices=Devices.of(devices)), False, connection), NO_DEVICES, True)
    return [device.id for device in health.confirmed]


def test_a_plugin_that_does_not_register_again_within_a_minute_has_lost_its_devices():
    health, nic = DeviceHealth(), Device("example.com/nic", "nic")
    assert report(health, 0, [gpu(0), nic]) == report(health, 10, [nic], connection=2) == []
    assert health.waits.deadline == 70
    assert report(health, 70, [nic], connection=2) == ["GPU-0"]


def test_made_up_resource_names_are_forgotten_oldest_first():
    health = DeviceHealth()
    for number in range(101):
        remembered = report(health, number, [Device(f"example.com/r{number:03}", str(number))])
    assert remembered == [str(number) for number in range(36, 100)]


def test_a_long_list_that_leaves_at_once_is_remembered_whole():
    health = DeviceHealth()
    report(health, 0, [Device("example.com/memory", str(number)) for number in range(5000)])
    assert len(report(health, 1, [])) == 5000


def test_a_held_device_that_is_newer_than_kubelets_answer_leaves_the_other_withdrawn_devices_as_they_are():
    """Otherwise the history would store all of them again at each such admission."""
    health, newer = DeviceHealth(), Device("example.com/nic", "nic")
    report(health, 0, [gpu(0), gpu(1), gpu(2)])
    report(health, 1, [gpu(2)])
    before = list(health.withdrawn)
    answer = AllocatableReport(Allocatable(devices=Devices.of([gpu(2)])), False, 1)
    health.update(2, answer, Devices.of([gpu(1), newer]), True)
    assert [device.id for device in before] == ["GPU-0", "GPU-1"]
    assert list(health.withdrawn) == [*before, newer]
