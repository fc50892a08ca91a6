"""Which DRA devices are free, and how far that can be trusted."""

import random

from podresources_agent.enrich.claims import ClaimSources
from podresources_agent.enrich.dra_devices import DraDevices
from podresources_agent.enrich.dra_free import DraAccounts
from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.dra import DeviceState, DraFacts, DraKey, Inventory
from podresources_agent.model.hardware import HardwareFiles
from podresources_agent.model.resource_claims import Allocated
from tests.support.dra import DRIVER, device, gpu_json, pools_of, slice_json


def judge(*slices, **claims):
    """The states that are not FREE, and the whole machine's free count, accuracy and caveats. No pod is waiting."""
    inventory, devices = Inventory(pools_of(*slices), None), DraDevices()
    devices.update(DraFacts(inventory), Hardware(HardwareFiles(), {}, inventory.pools.devices), has_moved=True)
    held = frozenset((f"default/{name}", device(f"gpu-{n}").key) for name, numbers in claims.items() for n in numbers)
    available = DraAccounts().update(inventory, devices.offered, held, {}, ClaimSources(), {})
    [total] = available.amounts[None]
    states = {int(key.name[4:]): state.name for key, state in available.states.items()}
    return states, total.free, total.accuracy.name, *(caveat.name for caveat in total.caveats)


def gpus(number, **fields):
    return slice_json("gpus", *map(gpu_json, range(number)), **fields)


def test_taints_that_keep_claims_away():
    effects = ("NoSchedule", "NoExecute", "None")
    tainted = slice_json("a", *(gpu_json(n, taints=[{"key": "ecc", "effect": e}]) for n, e in enumerate(effects)))
    assert judge(tainted, a=[1]) == ({0: "TAINTED", 1: "HELD"}, 1, "EXACT")


def test_a_device_with_several_shares_is_held_once():
    shareable = slice_json("a", *(gpu_json(n, allowMultipleAllocations=True) for n in (0, 1)))
    assert judge(shareable, a=[0], b=[0]) == ({0: "SHARED"}, 1, "EXACT")


def test_partitions_draw_on_their_counters():
    def part(number, memory):
        return gpu_json(number, consumesCounters=[{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}])

    parts = slice_json("parts", part(0, "80Gi"), part(1, "40Gi"), part(2, "40960Mi"), count=2)
    counters = slice_json(
        "counters", count=2, sharedCounters=[{"name": "gpu", "counters": {"memory": {"value": "80Gi"}}}]
    )
    assert judge(parts, counters) == ({}, 3, "UPPER_BOUND", "SHARED_COUNTERS")
    assert judge(parts, counters, a=[1]) == ({0: "BLOCKED", 1: "HELD"}, 1, "EXACT")
    assert judge(parts, counters, a=[0]) == ({0: "HELD", 1: "BLOCKED", 2: "BLOCKED"}, 0, "EXACT")
    assert judge(parts, slice_json("counters", count=2))[1:] == (None, "ACCURACY_UNSPECIFIED", "INCOMPLETE_POOL")


def test_nothing_in_an_incomplete_pool_is_called_free():
    states = {0: "HELD", 1: DeviceState.STATE_UNSPECIFIED.name}
    assert judge(gpus(2, count=2), a=[0]) == (states, None, "ACCURACY_UNSPECIFIED", "INCOMPLETE_POOL")


def test_two_claims_on_one_device_betray_admin_access():
    states = {0: "HELD", 1: DeviceState.STATE_UNSPECIFIED.name, 2: "HELD"}
    assert judge(gpus(4), job=[0], monitor=[0, 1], other=[2]) == (states, 1, "ACCURACY_UNSPECIFIED", "ADMIN_ACCESS")


def test_a_device_with_binding_conditions_may_be_allocated_before_its_pod_is_here():
    late = slice_json("a", gpu_json(0, bindingConditions=["Attached"]))
    assert judge(late) == ({}, 1, "UPPER_BOUND", "UNPREPARED_CLAIMS")
    assert judge(late, a=[0]) == ({0: "HELD"}, 0, "EXACT")


def test_field_case_83_partitions_must_have_a_compatibility_group_in_common():
    def part(number, *groups):
        draw = {"counterSet": "gpu", "counters": {"memory": {"value": "1"}}}
        return gpu_json(number, consumesCounters=[draw | {"compatibilityGroups": list(groups)}])

    counters = [{"name": "gpu", "counters": {"memory": {"value": "80"}}}]
    parts = part(0, "mig", "both"), part(1, "vgpu"), part(2, "mig"), part(3), part(4, "both"), part(5)
    offer = slice_json("parts", *parts, sharedCounters=counters)
    assert judge(offer) == ({}, 6, "UPPER_BOUND", "SHARED_COUNTERS")
    assert judge(offer, a=[2]) == ({2: "HELD"} | dict.fromkeys((1, 3, 4, 5), "BLOCKED"), 1, "EXACT")
    assert judge(offer, a=[3]) == ({3: "HELD"} | dict.fromkeys((0, 1, 2, 4), "BLOCKED"), 1, "EXACT")
    # It takes a group that all held devices have, and not merely one in common with each of them.
    assert judge(offer, a=[0, 2])[0][4] == "BLOCKED"


def test_following_the_changes_gives_what_starting_afresh_does():
    offered = (gpu_json(n, allowMultipleAllocations=n == 0) for n in range(5))
    inventory, devices = Inventory(pools_of(slice_json("a", *offered)), None), DraDevices()
    devices.update(DraFacts(inventory), Hardware(HardwareFiles(), {}, inventory.pools.devices), has_moved=True)
    keys = [*(device(f"gpu-{n}").key for n in range(6)), DraKey(DRIVER, "", "")]
    chance, accounts, held, results, seen = random.Random(1), DraAccounts(), frozenset(), {}, set()
    for _ in range(2000):
        name = f"default/{chance.choice('abc')}"
        if chance.random() < 0.6:
            kept = {use for use in held if use[0] != name}
            held = frozenset(kept.union((name, key) for key in chance.sample(keys, chance.randrange(3))))
        else:
            found = (Allocated(chance.choice(keys[:-1]), "gpu", has_admin_access=chance.random() < 0.3),)
            results = {key: each for key, each in results.items() if key != name}
            results |= chance.choice([{}, {name: None}, {name: found}])
        inputs = inventory, devices.offered, held, {}, ClaimSources(results), {}
        available = accounts.update(*inputs)
        assert available == DraAccounts().update(*inputs)
        seen.update(caveat.name for caveat in available.amounts[None][0].caveats)
    assert seen == {"ADMIN_ACCESS", "UNNAMED_DEVICES"}
