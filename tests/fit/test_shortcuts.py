"""The model's shortcuts, against doing it the long way."""

from collections import Counter
from functools import reduce
from itertools import chain, product
from operator import and_, or_

from hypothesis import given, settings
from hypothesis import strategies as st

from podresources_agent.fit import devices
from podresources_agent.fit.devices import DeviceManager
from podresources_agent.fit.hints import Affinity, TopologyManager
from podresources_agent.fit.masks import fewest, singly, within
from podresources_agent.fit.memory import MemoryManager
from podresources_agent.fit.needs import Need
from podresources_agent.fit.prediction import NumaRange
from podresources_agent.fit.spec import Role

NODES = 0b1111
seeded = settings(max_examples=120, derandomize=True, database=None, deadline=None)


MASKS = range(1, NODES + 1)
localities = st.lists(st.sampled_from([0, 1, 1, 2, 2, 4, 8, 3, 12]), min_size=1, max_size=6)
sizes = st.lists(st.integers(0, 2), min_size=4, max_size=4)


def lots_of(localities):
    return devices.lots_of(Counter(localities))


@st.composite
def device_hints(draw):
    free, held, reusable = draw(localities), draw(localities)[1:], draw(localities)[1:2]
    hinted = draw(st.sampled_from([NODES, reduce(or_, free + held + reusable) or NODES]))
    manager = DeviceManager("x/y", hinted, lots_of(free + held + reusable), lots_of(free), True, lots_of(reusable))
    return manager.hints(Need("c", Role.APP, 0, {}, {"x/y": draw(st.integers(0, 3))}))


@st.composite
def memory_hints(draw):
    wanted = {kind: draw(st.integers(1, 3)) for kind in draw(st.sampled_from(["a", "ab"]))}
    free = {(kind, node): size for kind in wanted for node, size in zip(singly(NODES), draw(sizes), strict=True)}
    groups = {node: group for group in draw(st.lists(st.sampled_from(MASKS), max_size=2)) for node in singly(group)}
    manager = MemoryManager(
        NODES, {key: size + draw(st.integers(0, 1)) for key, size in free.items()}, free, groups, True
    )
    return manager.hints(Need("c", Role.APP, 0, wanted, {}))


def every_combination(listed):
    """A resource without hints stands for one that is anywhere, and not preferred."""
    for combination in product(*(hints or [(None, False)] for hints in listed)):
        masks = [mask for mask, _ in combination if mask]
        if overlap := reduce(and_, masks, NODES):
            yield Affinity(overlap, len(set(masks)) <= 1 and all(preferred for _, preferred in combination))


@seeded
@given(st.lists(device_hints(), max_size=2), memory_hints())
def test_merging_finds_the_best_of_every_combination(of_devices, of_memory):
    all_hints = [*chain(*of_devices), *of_memory]
    listed = [[(m, m.bit_count() == h.width) for m in MASKS if h.serves(m)] for h in all_hints for _ in h.demands]
    target = max((min(mask.bit_count() for mask, _ in hints) for hints in listed if hints), default=0)

    def badness(affinity):
        width = affinity.nodes.bit_count()
        if affinity.preferred:
            return 0, width, affinity.nodes
        return (1, -width, affinity.nodes) if width <= target else (2, width, affinity.nodes)

    best = min(every_combination(listed), key=badness, default=Affinity(NODES))
    assert TopologyManager("best-effort", NODES).merge(all_hints) == best


@seeded
@given(st.lists(st.tuples(st.integers(0, 5), localities.map(Counter)), min_size=1, max_size=2))
def test_the_fewest_nodes_are_those_of_the_narrowest_set_with_enough(demands):
    enough = [mask for mask in MASKS if all(within(mask, amounts) >= wanted for wanted, amounts in demands)]
    assert fewest(NODES, demands) == min(map(int.bit_count, enough), default=4)


@seeded
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 4]), min_size=6, max_size=8),
    st.lists(st.tuples(st.sampled_from(list(Role)), st.integers(1, 2)), min_size=1, max_size=3),
    st.sampled_from([0, 1, 3, 6]),
)
def test_summing_up_the_choices_of_devices_claims_no_more_than_they_all_have(localities, containers, mask):
    start = DeviceManager("x/y", 7, lots_of(localities), lots_of(localities), any_healthy=True)
    summed, branches = start, {start}
    for role, count in containers:
        need = Need("c", role, 0, {}, {"x/y": count})
        ((summed, (fit,)),) = summed.allocate(need, Affinity(mask), branch=False)
        outcomes = [outcome for each in branches for outcome in each.allocate(need, Affinity(mask), branch=True)]
        branches = {after for after, _ in outcomes}
        exact = reduce(NumaRange.either, (resources[0].nodes for _, resources in outcomes))
        assert fit.nodes.either(exact) == fit.nodes
