"""A damaged ResourceSlice or health file is a problem with a cause, or can be served."""

import copy
import json
import tempfile
import time
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from podresources_agent.enrich.claims import ClaimSources
from podresources_agent.enrich.dra_devices import DraDevices
from podresources_agent.enrich.dra_free import DraAccounts
from podresources_agent.hardware.survey import Hardware
from podresources_agent.logs import Problems
from podresources_agent.messages.node import offer_message
from podresources_agent.model.dra import DeviceState, DraFacts, Health, Inventory
from podresources_agent.model.hardware import HardwareFiles
from podresources_agent.simulator.checkpoints import dra_health_state
from podresources_agent.sources.dra_health import DraHealthReader
from tests.fuzz.quick import quick
from tests.fuzz.test_properties import mutate_json
from tests.support.dra import device, gpu_json, pools_of, slice_json

KEY = device("gpu-0").key
COUNTERS = {"memory": {"value": "1Gi"}}
SLICE = slice_json(
    "gpus",
    gpu_json(
        0, taints=[{"key": "a", "value": "b", "effect": "NoSchedule"}], allowMultipleAllocations=True, capacity=COUNTERS
    ),
    gpu_json(1, consumesCounters=[{"counterSet": "gpu", "counters": COUNTERS, "compatibilityGroups": ["mig"]}]),
    sharedCounters=[{"name": "gpu", "counters": COUNTERS}],
)


@quick
@given(data=st.data())
def test_a_damaged_slice(data):
    inventory, devices = Inventory(pools_of(mutate_json(copy.deepcopy(SLICE), data)), None), DraDevices()
    devices.update(DraFacts(inventory), Hardware(HardwareFiles(), {}, inventory.pools.devices), has_moved=True)
    available = DraAccounts().update(inventory, devices.offered, frozenset({("a/b", KEY)}), None, ClaimSources(), {})
    assert not (inventory.pools.malformed and available.devices)
    for key, offered in available.devices.items():
        assert offer_message(key, offered, DeviceState.FREE).SerializeToString()


@quick
@given(data=st.data())
def test_a_damaged_health_file(data):
    damaged = mutate_json(json.loads(dra_health_state({KEY: Health(False, "hot")}, time.time(), 60)), data)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "dra_health_state").write_text(json.dumps(damaged))
        reports = DraHealthReader(problems := Problems()).read(Path(root), is_poll=True)
    assert not (problems.current and reports)
    assert all(health.message.isprintable() for health in reports.values())
