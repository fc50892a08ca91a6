import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podresources_agent.logs import Problems
from podresources_agent.model.pods import Claim
from podresources_agent.sources.checkpoints import formats
from podresources_agent.sources.checkpoints.admissions import AdmissionCheckpoint, parse_admissions
from podresources_agent.sources.checkpoints.reader import CheckpointReader
from podresources_agent.sources.file_events import FileEvents
from tests.fuzz.quick import quick
from tests.support.recording import frames

CPU_V2 = {"policyName": "static", "defaultCpuSet": "0", "entries": {"u": {"main": "1-2"}}, "checksum": 1}
DEVICE = {"PodUID": "u", "ContainerName": "main", "ResourceName": "r", "DeviceIDs": {"-1": ["d"]}, "AllocResp": "c2Vj"}
CLAIM = {"ClaimName": "c", "Namespace": "n", "PodUIDs": {"u": {}}}


@pytest.fixture
def problems():
    return Problems()


@pytest.fixture
def read(tmp_path, problems):
    reader = CheckpointReader(tmp_path, FileEvents(problems), problems)

    def write_and_read(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        reader.refresh(tmp_path)
        return reader.value

    return write_and_read


def cause(problems, name):
    return next((cause for source, cause in problems.current.items() if source.name == name), None)


@pytest.mark.parametrize(
    ("state", "cpus"),
    [
        (CPU_V2, {1, 2}),
        (CPU_V2 | {"podEntries": {"u": {"cpuSet": "1-4"}}}, {1, 2, 3, 4}),
        (CPU_V2 | {"data": json.dumps({"policyName": "static", "entries": {"u": {"main": "7"}}})}, {7}),
    ],
    ids=["v2", "v3", "v4"],
)
def test_cpu_formats(read, state, cpus):
    assert read("cpu_manager_state", state).allocations["u"].items == cpus


def test_the_device_checkpoint_is_kept_without_allocresp(read):
    checkpoints = read("kubelet_internal_checkpoint", {"Data": {"PodDeviceEntries": [DEVICE]}})
    assert checkpoints.allocations["u"].containers[0].items == {("r", "d")}
    assert "c2Vj" not in repr(checkpoints)


@pytest.mark.parametrize("state", [{"entries": [CLAIM]}, {"Data": json.dumps({"ClaimInfoStateList": [CLAIM]})}])
def test_dra_formats(read, state):
    assert read("dra_manager_state", state).allocations["u"].claims == (Claim("n", "c"),)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "the file is empty"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "the top level has an unexpected form"),
        ("{}", "policyName is missing"),
        (CPU_V2 | {"entries": {"u": "1"}}, "entries has an unexpected form"),
        (CPU_V2 | {"entries": {"u": {"\ud800": "1"}}}, "not valid Unicode"),
        (CPU_V2 | {"entries": {"u": {"main": "2-1"}}}, "runs backwards"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_file_is_named_and_erases_nothing(read, problems, content, reason):
    good = read("cpu_manager_state", CPU_V2)
    assert read("cpu_manager_state", content).allocations == good.allocations
    assert "cpu_manager_state: " in cause(problems, "cpu_manager_state")
    assert reason in cause(problems, "cpu_manager_state")
    read("cpu_manager_state", CPU_V2)
    assert cause(problems, "cpu_manager_state") is None


def test_a_pipe_does_not_hang_the_reader(tmp_path, problems):
    os.mkfifo(tmp_path / "cpu_manager_state")
    CheckpointReader(tmp_path, FileEvents(problems), problems).refresh(tmp_path)
    assert cause(problems, "cpu_manager_state").endswith("not a regular file")


def test_memory_groups_and_plugins_as_a_real_kubelet_wrote_them():
    files = frames("lifecycle")[0]["put"]
    memory = formats.MEMORY_MANAGER.parse(files["var/lib/kubelet/memory_manager_state"].encode())
    assert memory.facts["memory_cells"] == {0: (0,), 1: (1,)}
    devices = formats.DEVICE_MANAGER.parse(files["var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"].encode())
    assert devices.facts["device_resources"] == {f"example.com/{name}" for name in ("fpga", "gpu", "nic")}


@pytest.mark.parametrize("odd", ["\x07", "a\nb", "\u202e"])
@pytest.mark.parametrize("field", ["DeviceIDs", "ResourceName", "ContainerName"])
def test_32_an_odd_character_does_not_cost_the_checkpoint(read, problems, field, odd):
    entry = DEVICE | {"PodUID": "odd", field: {"0": [odd]} if field == "DeviceIDs" else odd}
    checkpoints = read("kubelet_internal_checkpoint", {"Data": {"PodDeviceEntries": [entry, DEVICE]}})
    assert (checkpoints.has_devices, checkpoints.allocations.keys()) == (True, {"odd", "u"})


def test_a_plugins_impossible_numa_node_does_not_cost_the_checkpoint(read):
    entry = DEVICE | {"DeviceIDs": {str(2**63 - 1): ["d"]}}
    checkpoints = read("kubelet_internal_checkpoint", {"Data": {"PodDeviceEntries": [entry]}})
    assert [device.numa_nodes for device in checkpoints.allocations["u"].containers[0].devices] == [()]


ADMITTED = st.sampled_from(["1", "2"]).map(lambda cpu: {"ContainerResources": {"main": {"requests": {"cpu": cpu}}}})
ENTRIES = st.dictionaries(st.sampled_from(["a", "b", "c", "d", "e", "é"]), ADMITTED | ADMITTED | st.just({}))


@quick
@given(st.lists(st.tuples(ENTRIES, st.just({}) | ENTRIES), max_size=6))
def test_cutting_unchanged_entries_out_changes_nothing(versions):
    follower = AdmissionCheckpoint()
    for entries, unknown in versions:
        inner = {"entries": dict(sorted(entries.items()))} | ({"aLaterField": unknown} if unknown else {})
        data = json.dumps({"data": json.dumps(inner, separators=(",", ":")), "checksum": 0}).encode()
        before, whole = dict(follower.allocated), parse_admissions(data)
        changed = follower.update(data)
        assert follower.allocated == {uid: admission.resources for uid, admission in whole.items()}
        assert changed == {uid for uid in {*before, *whole} if before.get(uid) != follower.allocated.get(uid)}


@quick
@given(st.lists(st.dictionaries(st.integers(0, 5), st.sets(st.sampled_from("uvw"))), min_size=2, max_size=5))
def test_only_new_claims_are_decoded_and_the_result_is_that_of_the_whole_file(versions):
    def file(claims):
        # A name that looks like the start of a claim must not be taken for one.
        entries = [
            {"ClaimUID": str(n), "ClaimName": f'{{"ClaimUID":"{n}', "PodUIDs": {uid: {} for uid in sorted(uids)}}
            for n, uids in claims.items()
        ]
        return json.dumps({"Data": json.dumps({"ClaimInfoStateList": entries}, separators=(",", ":"))}).encode()

    parse, decoded = formats.dra_manager().parse, {}
    for claims in versions:
        found = {(uid, entry[1]): entry for uid, each in parse(file(claims)).entries.items() for _, entry in each}
        assert found.keys() == {(uid, f'{{"ClaimUID":"{n}') for n, uids in claims.items() for uid in uids}
        inner = {(n, frozenset(uids)): f'{{"ClaimUID":"{n}' for n, uids in list(claims.items())[:-1] if uids}
        latest = {key: found[min(key[1]), name] for key, name in inner.items()}
        assert all(latest[key] is decoded[key] for key in latest.keys() & decoded.keys())
        decoded = latest
