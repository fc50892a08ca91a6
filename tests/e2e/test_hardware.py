"""Four ways in which kubelet's accounts are wrong about the hardware, and what every command says of each."""

import json
from base64 import b64encode
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from podresources_agent.api import agent_pb2 as pb
from tests.e2e.cluster import until
from tests.e2e.dra.control import Drivers, claim, claimant
from tests.e2e.pods import container, pod
from tests.e2e.release import ask, devices, story
from tests.e2e.test_history import DEFAULT_DIRECTORY
from tests.e2e.vendor.control import ADDRESSED, CARDS, HAMI, OPAQUE, SECRET, UUIDS, running_plugins
from tests.support.metrics import Scrape

# The agent remembers the devices of plugins that have gone, until it restarts.
pytestmark = pytest.mark.last

GPU, NIC, DRIVER = "example.com/gpu", "example.com/nic", "nic.example.com"
# The plugin and the driver both offer this PCI device, which is on NUMA node 1.
ADDRESS, DRA_NAME = "0000:81:00.0", "pci-0000-81-00-0"
DRA_ID = f"localhost/{DRA_NAME}"
INVENTORY = "--set=draInventory.enabled=true"
FREEZER = "/run/freezer"
# The checkpoint has it in base64, at one of three offsets.
SECRETS = [SECRET, *(b64encode(SECRET[n : n + 12].encode()).decode() for n in range(3))]
Answer, Alignment = pb.GetHoldersResponse, pb.Alignment


@pytest.fixture(scope="module")
def plugins(cluster):
    with running_plugins(cluster):
        yield


@pytest.fixture(scope="module")
def drivers(cluster):
    drivers = Drivers(cluster)
    drivers.install()
    yield drivers
    drivers.uninstall()


@pytest.fixture
def agent(cluster, release):
    """Each test installs it as it needs, which saves rollouts."""
    cluster.kubectl("delete", "pods,resourceclaims", "--all", "--grace-period=1")
    yield release
    release.close_watches()
    assert "Traceback" not in release.log()


def install(agent, *options):
    agent.install(*options)
    until(lambda: len(agent.pods()) == 1)
    agent.agree()


def given(manifest, resource, count=1):
    manifest["spec"]["containers"][0]["resources"]["limits"][resource] = count
    return manifest


def answers(agent, name, thing):
    """Asks everything, and finds the secret nowhere. The text is by command, with the exit codes in `codes`."""
    commands = [("who", thing), ("get", name), ("list",), ("free",), ("topology",), ("check",), ("usage",)]
    done = {command[0]: ask(*command) for command in commands}
    text = {command: each.stdout + each.stderr for command, each in done.items()}
    offer, metrics, log = agent.call("GetAllocatableResources"), Scrape(agent), agent.log()
    replies = [agent.call(method) for method in ("List", "GetStatus", "GetUsage", "GetNodeResourceTopology")]
    everything = str([text, offer, metrics.text, log, replies, agent.call("GetHolders", thing=thing)])
    assert not [secret for secret in SECRETS if secret in everything]
    codes = {command: each.returncode for command, each in done.items() if each.returncode}
    return SimpleNamespace(**text, codes=codes, offer=offer, metrics=metrics, log=log)


def holdings(agent, thing):
    return {each.name: each for each in agent.call("GetHolders", thing=thing).holdings}


def usage(agent, uid):
    return {row.resource_name: row for row in agent.call("GetUsage").rows if row.uid == uid}


def amounts(capacity, resource):
    return next(each for each in capacity.devices if each.resource_name == resource)


def ids(devices, resource):
    return sorted(device.id for device in devices if device.resource_name == resource)


def shown_free(said, resource):
    """The FREE column of `free`, for NUMA node 1."""
    rows = (line.split() for line in said.free.splitlines())
    return next(row[4] for row in rows if row[:2] == ["1", resource])


def drawn(said, resource):
    """The picture's line for NUMA node 1."""
    return next(line for line in said.topology.partition("\nNUMA 1")[2].splitlines() if resource in line)


def warned(log, *words):
    return [line for line in log.splitlines() if all(word in line.lower() for word in ("warn", *words))]


def rivals(agent, name):
    return {(rival.name, rival.route) for rival in agent.get(name).rivals}


@pytest.mark.usefixtures("plugins")
@pytest.mark.parametrize("resource", [OPAQUE, ADDRESSED, HAMI])
def test_a_plugin_hands_out_another_device_than_kubelet_recorded(cluster, agent, resource):
    install(agent)
    [uid] = cluster.start(given(pod("tenant", container(cpu="1")), resource))
    agent.agree()
    if resource == HAMI:
        recorded, real = UUIDS
        assert f"NVIDIA_VISIBLE_DEVICES={real}" in cluster.kubectl("exec", "tenant", "--", "cat", "/proc/1/environ")
        names = [real]
    else:
        recorded, real = CARDS
        [node] = [name for name in cluster.kubectl("exec", "tenant", "--", "ls", "/dev").split() if "nvme" in name]
        assert cluster.ssh(f"cat /sys/class/nvme/{node}/address").strip() == real
        names = [real, f"/dev/{node}", node]
    said, tenant = answers(agent, "tenant", real), agent.get("tenant")

    [device] = tenant.containers[0].devices
    assert device.physical_ids == [real]
    assert [(each.id, each.numa_nodes) for each in tenant.alignment.misaligned] == [(device.id, [1])]
    for name in (*names, device.id):
        [holding] = holdings(agent, name).values()
        assert (holding.uid, holding.id, holding.physical_ids) == (uid, device.id, [real]), name
    assert holding.elsewhere == (resource != OPAQUE)
    if resource == OPAQUE:
        assert agent.call("GetHolders", thing=recorded).answer == Answer.NOBODY
    else:
        assert [amounts(numa, resource).free_physical for numa in said.offer.numa_nodes] == [1, 0]
    if resource == ADDRESSED:
        assert ids(said.offer.vacant_devices, resource) == [recorded]
        assert ids(said.offer.occupied_devices, resource) == [real]
        assert shown_free(said, resource) == "0"
        assert "[.]" not in drawn(said, resource)

    assert (tenant.alignment.verdict, said.codes) == (Alignment.MISALIGNED, {"check": 1})
    assert all("tenant" in text for text in (said.who, said.list, said.topology, said.check, said.usage))
    assert all(real in text for text in (said.get, said.check))
    assert said.metrics.by("pod_misaligned", "pod") == {"tenant": 1}
    assert said.metrics.by("device_info", "device", "physical_device", "numa_nodes") == {(device.id, real, "1"): 1}

    row = usage(agent, uid)[resource]
    if resource == OPAQUE:
        assert not row.HasField("physical_seconds")
    else:
        assert row.physical_seconds == pytest.approx(row.held_seconds * (0.25 if resource == HAMI else 1), rel=0.01)

    def files_with_the_secret(directory):
        return cluster.ssh(f"grep -rlF -e {' -e '.join(SECRETS)} {directory}", check=False).split()

    until(lambda: cluster.ssh(f"grep -rl {uid} {DEFAULT_DIRECTORY}", check=False))
    assert files_with_the_secret("/var/lib/kubelet/device-plugins")
    assert not files_with_the_secret(DEFAULT_DIRECTORY)


@contextmanager
def frozen(cluster, uid):
    """Under the freezer of cgroup v1, not even SIGKILL ends a process."""
    group, processes = f"{FREEZER}/stuck", f"/sys/fs/cgroup/kubepods.slice/*{uid.replace('-', '_')}*/*/cgroup.procs"
    cluster.ssh(f"mkdir -p {FREEZER} && mount -t cgroup -o freezer none {FREEZER} && mkdir {group}")
    try:
        cluster.ssh(f"for p in $(cat {processes}); do echo $p >{group}/cgroup.procs; done")
        cluster.ssh(f"echo FROZEN >{group}/freezer.state")
        yield
    finally:
        cluster.ssh(f"echo THAWED >{group}/freezer.state")
        cluster.ssh(f"for p in $(cat {group}/cgroup.procs); do echo $p >{FREEZER}/cgroup.procs; done", check=False)
        until(lambda: cluster.ssh(f"rmdir {group} && umount {FREEZER} && echo gone", check=False))


@pytest.mark.usefixtures("drivers")
def test_a_pod_deleted_by_force_whose_processes_are_frozen(cluster, agent):
    """Both pods need all of NUMA node 1."""
    held = {("cpu", "4-7"), (GPU, "GPU-2"), (GPU, "GPU-3"), (DRIVER, DRA_ID)}
    things = "cpu:5", "GPU-2", DRA_NAME, ADDRESS

    def start(name):
        cluster.create(claim(name, nic=1))
        [uid] = cluster.start(given(claimant(name, name, cpu="4"), GPU, 2))
        agent.agree()
        until(lambda: name in holdings(agent, DRA_NAME))
        assert (agent.get(name).containers[0].cpu_ids, devices(agent.get(name))) == ([4, 5, 6, 7], ["GPU-2", "GPU-3"])
        return uid

    def lingers(*successors):
        until(lambda: agent.call("List").lingering)
        said = answers(agent, "heir", "GPU-2")
        for reply in agent.call("List"), said.offer:
            assert {(h.uid, h.resource_name, h.id) for h in reply.lingering} == {(uid, *each) for each in held}
        for thing in things:
            found = holdings(agent, thing)
            assert found.keys() == {"stuck", *successors}, thing
            assert (found["stuck"].lingering, found["stuck"].HasField("until")) == (True, False)
        for text in said.who, said.free, said.topology, said.check:
            assert ("stuck" in text, "linger" in text.lower()) == (True, True), text
        assert said.codes == {"check": 1} | ({} if successors else {"get": 1})
        assert warned(said.log, "stuck", "linger")
        series = said.metrics.by("device_lingering", "namespace", "pod", "uid", "container", "resource", "device")
        assert series == {("default", "stuck", uid, "main", *each): 1 for each in held}
        assert {name: row.held_seconds for name, row in usage(agent, uid).items()} == pytest.approx(billed, abs=0.01)
        assert all(rivals(agent, name) == {("stuck", pb.Rival.LINGERING)} for name in successors)
        return said

    install(agent)
    mirror = agent.watch(send_initial_events=True, allow_modified=True)
    uid = start("stuck")
    with frozen(cluster, uid):
        cluster.force_delete("stuck")
        agent.agree(mirror)
        billed = {name: row.held_seconds for name, row in usage(agent, uid).items()}
        assert billed.keys() >= {"cpu", GPU, DRIVER}
        said = lingers()
        assert (said.offer.occupied_cpu_ids, ids(said.offer.occupied_devices, GPU)) == (
            [4, 5, 6, 7],
            ["GPU-2", "GPU-3"],
        )
        assert (shown_free(said, "cpu"), shown_free(said, GPU)) == ("0", "0")
        assert "[.]" not in drawn(said, GPU)

        # These two follow kubelet, which does admit the next pod.
        assert ask("fit", "-f", "-", text=json.dumps(pod("heir", container(cpu="4", gpu=2)))).returncode == 0
        zone = json.loads(agent.call("GetNodeResourceTopology").json)["zones"][1]
        assert {("cpu", "4"), (GPU, "2")} <= {(each["name"], each["available"]) for each in zone["resources"]}
        start("heir")
        lingers("heir")
        assert story(mirror, "stuck")[-1] == "DELETED stuck POD_ENDED"

        # Kubelet's checkpoints now have only the heir's CPUs and GPUs.
        agent.close_watches()
        agent.restart()
        lingers("heir")

    until(lambda: not agent.call("List").lingering)
    said = answers(agent, "heir", "GPU-2")
    assert [list(holdings(agent, thing)) for thing in things] == [["heir"]] * len(things)
    assert (said.codes, rivals(agent, "heir"), said.metrics.by("device_lingering", "device")) == ({}, set(), {})
    assert not [text for text in (said.who, said.free, said.topology, said.check) if "stuck" in text]


def dra_state(offer):
    """What is said of the driver's device, and whether it is listed as free."""
    [state] = [device.state for device in offer.dra_devices if device.name == DRA_NAME]
    return pb.ClaimDevice.State.Name(state), DRA_NAME in [device.name for device in offer.free_dra_devices]


def wait_for_inventory(agent):
    until(lambda: DRA_NAME in [device.name for device in agent.call("GetAllocatableResources").dra_devices])


@pytest.mark.usefixtures("drivers")
def test_a_driver_names_no_device(cluster, agent):
    """Kubelet takes the CPU from NUMA node 0, so the NIC is far."""
    install(agent)
    cluster.ssh("touch /run/nameless")
    try:
        cluster.create(claim("link", nic=1))
        [uid] = cluster.start(claimant("router", "link", cpu="1"))
    finally:
        cluster.ssh("rm /run/nameless")
    agent.agree()

    def link():
        return next(iter(agent.get("router").containers[0].claims), pb.Claim())

    until(lambda: link().name)
    said = answers(agent, "router", ADDRESS)
    assert (link().unnamed_drivers, link().devices) == ([DRIVER], [])
    assert (agent.get("router").alignment.verdict, said.codes) == (Alignment.UNKNOWN, {"who": 3, "check": 3})
    assert agent.call("GetHolders", thing=ADDRESS).answer == Answer.UNKNOWN_HARDWARE
    assert "router" in said.who
    assert DRIVER in said.get
    assert list(holdings(agent, "link")) == ["router"]
    assert not amounts(said.offer.total, NIC).HasField("free_physical")
    assert (shown_free(said, NIC), "upper bound" in said.topology) == ("<=1", True)
    assert not [row for name, row in usage(agent, uid).items() if name != "cpu" and row.HasField("physical_seconds")]

    install(agent, INVENTORY)
    wait_for_inventory(agent)
    until(lambda: link().devices, link)
    said = answers(agent, "router", ADDRESS)
    assert ([(d.name, d.physical_ids) for d in link().devices], link().unnamed_drivers) == ([(DRA_NAME, [ADDRESS])], [])
    assert [list(holdings(agent, name)) for name in (ADDRESS, DRA_NAME)] == [["router"]] * 2
    assert (dra_state(said.offer), ids(said.offer.occupied_devices, NIC)) == (("HELD", False), [ADDRESS])
    assert shown_free(said, DRIVER) in ("0", "<=0")
    assert "[.]" not in drawn(said, DRIVER)
    assert (agent.get("router").alignment.verdict, said.codes) == (Alignment.MISALIGNED, {"check": 1})
    assert all(DRA_NAME in text for text in (said.who, said.get, said.list, said.check))
    assert said.metrics.by("device_info", "pod", "device") == {("router", DRA_ID): 1}
    assert said.metrics.by("pod_misaligned", "pod") == {"router": 1}
    assert usage(agent, uid)[DRIVER].held_seconds > 0


@pytest.mark.usefixtures("drivers")
def test_a_plugin_and_a_driver_offer_one_device(cluster, agent):
    def holders():
        """Every name of the device gives the same answer."""
        first, second = ({n: h.contested for n, h in holdings(agent, name).items()} for name in (ADDRESS, DRA_NAME))
        assert first == second
        return first

    install(agent, INVENTORY)
    wait_for_inventory(agent)
    # Kubelet could pick either NIC, so the pod takes both.
    cluster.start(pod("classic", container(nic=2)))
    agent.agree()
    said = answers(agent, "classic", DRA_NAME)
    assert (holders(), dra_state(said.offer)) == ({"classic": False}, ("HELD", False))
    [physical] = [each for each in said.offer.physical_devices if each.pci_address == ADDRESS]
    assert (physical.numa_nodes, [name for name in physical.names if DRA_NAME in name] != []) == ([1], True)
    assert "classic" in said.who
    assert shown_free(said, DRIVER) in ("0", "<=0")
    assert "[.]" not in drawn(said, DRIVER)
    assert said.metrics.by("dra_device_state", "device", "state")[DRA_ID, "held"] == 1

    # The scheduler knows nothing of that.
    cluster.create(claim("link", nic=1))
    [uid] = cluster.start(claimant("modern", "link"))
    agent.agree()
    until(lambda: "modern" in holdings(agent, "link"))
    said = answers(agent, "modern", ADDRESS)
    assert holders() == {"classic": True, "modern": True}
    assert rivals(agent, "classic") == {("modern", pb.Rival.HARDWARE)}
    assert rivals(agent, "modern") == {("classic", pb.Rival.HARDWARE)}
    assert (said.codes, ask("check", "modern").returncode) == ({"check": 1}, 1)
    for text in said.who, said.get, said.list, said.topology, said.check:
        assert ("classic" in text, "modern" in text) == (True, True), text
    assert "contested" in said.list
    assert warned(said.log, "classic", "modern")
    assert said.metrics.by("device_contested", "pod", "device") == {("classic", ADDRESS): 1, ("modern", DRA_ID): 1}

    install(agent)
    until(lambda: len(holdings(agent, ADDRESS)) == 2)
    assert holders() == {"classic": True, "modern": True}
    install(agent, INVENTORY)
    wait_for_inventory(agent)

    cluster.kubectl("delete", "pod", "classic")
    agent.agree()
    until(lambda: not rivals(agent, "modern"))
    said = answers(agent, "modern", ADDRESS)
    assert (holders(), said.codes) == ({"modern": False}, {})
    assert ids(said.offer.occupied_devices, NIC) == [ADDRESS]
    assert (amounts(said.offer.total, NIC).free, amounts(said.offer.total, NIC).free_physical) == (2, 1)
    assert shown_free(said, NIC) == "0"
    assert "[.]" not in drawn(said, NIC)
    assert said.metrics.by("node_free_physical_devices", "resource")[NIC] == 1
    assert said.metrics.by("device_contested", "pod") == {}
    row = usage(agent, uid)[DRIVER]
    assert row.physical_seconds == pytest.approx(row.held_seconds, rel=0.01)
