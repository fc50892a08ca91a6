"""A new model of the hardware has every pod with devices described again, so it is made only for news."""

from podresources_agent.hardware.occupancy import Occupancy, Occupant
from podresources_agent.hardware.surveyor import Surveyor
from podresources_agent.model.allotments import Allotment
from podresources_agent.model.devices import Device, Devices
from podresources_agent.model.dra import Pools
from podresources_agent.model.hardware import Backing, HardwareFiles, Part
from podresources_agent.model.pods import PodName
from tests.support.hardware import A, B
from tests.support.pods import GPU


def test_the_health_of_a_held_device_is_no_news_about_the_hardware():
    surveyor, occupancy, files, pools = Surveyor(), Occupancy(), HardwareFiles(), Pools()

    def offer(*ids):
        has_news = surveyor.update(files, Devices.of(Device(GPU, each) for each in ids), pools, occupancy, ())
        return has_news, {each.id for each in surveyor.devices}, {base for _, base in surveyor.allocatable}

    assert offer(A, B) == (True, {A, B}, {A, B})
    held = Allotment(GPU, (A,), backing=Backing((Part(A, is_exclusive=True),), 1.0))
    occupancy.put(Occupant(PodName("default", "job"), "uid"), [held], surveyor.hardware)
    assert offer(B) == (False, {A, B}, {B})
    assert offer(A, B) == (False, {A, B}, {A, B})
    assert offer(A) == (True, {A}, {A})
