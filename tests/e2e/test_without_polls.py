"""Which changes on a real node make a file event, and how the others are found. `-rP` shows each delay."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.sockets import CHANNEL_OPTIONS, grpc_target
from tests.e2e.cluster import PATIENCE, RUN, SHARE, until
from tests.e2e.dra.control import Drivers, claim, claimant
from tests.e2e.pods import IGNORE_SIGTERM, SLEEP, container, pod
from tests.support.metrics import Scrape

pytestmark = pytest.mark.last

WIDGET = "acme.example/widget"
PLUGIN = "cd /share/widgets && PYTHONPATH=/opt/plugin exec python3 plugin.py"
START_PLUGIN = f"systemd-run -q --collect -u widgets sh -c '{PLUGIN}'"
PLUGIN_SOCKET = "/var/lib/kubelet/device-plugins/vendor-widget.sock"


class Race:
    """Compares kubelet's own socket with the agent's Watch, which gives the agent no reason to read kubelet."""

    def __init__(self, agent, channel):
        self.mirror = agent.watch(send_initial_events=True, allow_modified=True, allow_bookmarks=True)
        self._channel = channel

    def _ask(self, method, reply):
        return reply.FromString(self._channel.unary_unary(method)(b"", timeout=PATIENCE, wait_for_ready=True))

    def _listed(self, name):
        return [each for each in self._ask(LIST, v1.ListPodResourcesResponse).pod_resources if each.name == name]

    def published(self, name):
        return self.mirror.table.pods.get(f"default/{name}")

    def pod(self, what, action, name, *, is_there):
        self._run(
            what, action, lambda: bool(self._listed(name)) == is_there, lambda: bool(self.published(name)) == is_there
        )

    def claim(self, what, action, name):
        self._run(
            what,
            action,
            lambda: any(each.containers[0].dynamic_resources for each in self._listed(name)),
            lambda: self.published(name) and self.published(name).containers[0].claims,
        )

    def device(self, what, action, device_id, *, is_there):
        def in_kubelet():
            offered = self._ask(GET_ALLOCATABLE, v1.AllocatableResourcesResponse).devices
            return any(device_id in each.device_ids for each in offered) == is_there

        seen = len(self.mirror.events)
        self._run(
            what,
            action,
            in_kubelet,
            lambda: any(each.allocatable_changed and not each.only_use_changed for each in self.mirror.events[seen:]),
        )

    def _run(self, what, action, *conditions):
        assert not any(condition() for condition in conditions)
        times, deadline = {}, time.monotonic() + PATIENCE
        with ThreadPoolExecutor() as pool:
            acting = pool.submit(action)
            while len(times) < len(conditions):
                assert time.monotonic() < deadline, f"{what}: only {len(times)} of kubelet and the agent showed it"
                times |= {each: time.monotonic() for each in conditions if each not in times and each()}
                time.sleep(0.1)
            acting.result()
        print(f"{what}: {max(0, times[conditions[1]] - times[conditions[0]]):.1f} s after kubelet's reply")


@pytest.fixture
def race(cluster, release):
    def install(*options):
        release.install(*options)
        until(lambda: len(release.pods()) == 1)
        release.agree()
        return Race(release, channel)

    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    shutil.copytree(Path(__file__).parent / "vendor", SHARE / "widgets", dirs_exist_ok=True)
    (SHARE / "widgets/offers.json").write_text(json.dumps({WIDGET: {"widget-0": (0, {})}}))
    with grpc.insecure_channel(grpc_target(RUN / "kubelet.sock"), CHANNEL_OPTIONS) as channel:
        yield install
    release.close_watches()
    cluster.ssh(f"systemctl stop widgets; rm -f {PLUGIN_SOCKET} /run/unhealthy/*")
    assert "Traceback" not in release.log()


def test_the_changes_that_the_default_polls_have_to_find(cluster, release, race):
    def calls():
        counts = Scrape(release).by("agent_kubelet_calls_total", "method", "code")
        return counts[LIST, "OK"], counts[GET_ALLOCATABLE, "OK"]

    race = race()
    host = {"volumes": [{"name": "host", "hostPath": {"path": "/"}}], "restartPolicy": "Never"}
    in_host = container(
        run=f"chroot /host sh -c '{PLUGIN}' & {SLEEP}", volumeMounts=[{"name": "host", "mountPath": "/host"}]
    )
    race.device(
        "a plugin's pod starts", lambda: cluster.start(pod("plugin", in_host, **host)), "widget-0", is_there=True
    )
    race.device("a plugin's container dies", lambda: cluster.finish("plugin"), "widget-0", is_there=False)
    race.device("a plugin starts on the host", lambda: cluster.ssh(START_PLUGIN), "widget-0", is_there=True)

    lists, asks = calls()
    later = until(lambda: (now := calls())[0] >= lists + 15 and now)
    assert later[1] - asks <= 5, "an idle node makes file events that keep the agent asking"
    kill = "systemctl kill -s KILL widgets"
    race.device("a plugin is killed on the host", lambda: cluster.ssh(kill), "widget-0", is_there=False)


def test_every_other_change_has_a_file_event(cluster, release, race):
    race = race("--set=settings.poll-interval=1h")
    job = pod("job", container(cpu="1", gpu=1), restartPolicy="Never")
    stubborn = pod("stubborn", container(gpu=1, run=IGNORE_SIGTERM))
    for manifest in (pod("plain"), job, stubborn):
        name = manifest["metadata"]["name"]
        race.pod(f"the pod {name} is admitted", lambda each=manifest: cluster.start(each), name, is_there=True)
    race.pod("a pod completes", lambda: cluster.finish("job"), "job", is_there=False)
    race.pod("a pod is deleted", lambda: cluster.kubectl("delete", "pod", "plain"), "plain", is_there=False)
    race.pod("a pod is deleted by force", lambda: cluster.force_delete("stubborn"), "stubborn", is_there=False)

    for what, command, device_id, is_there in (
        ("a device turns unhealthy", "mkdir -p /run/unhealthy; touch /run/unhealthy/GPU-3", "GPU-3", False),
        ("a device recovers", "rm /run/unhealthy/GPU-3", "GPU-3", True),
        ("a plugin registers", START_PLUGIN, "widget-0", True),
        ("a plugin stops and removes its socket", f"systemctl stop widgets; rm {PLUGIN_SOCKET}", "widget-0", False),
    ):
        race.device(what, lambda command=command: cluster.ssh(command), device_id, is_there=is_there)

    drivers = Drivers(cluster)
    drivers.install()
    try:
        cluster.create(claim("one", gpu=0))
        race.claim("a claim is prepared", lambda: cluster.start(claimant("claimant", "one")), "claimant")
    finally:
        drivers.uninstall()

    seen = len(race.mirror.events)
    cluster.ssh("systemctl restart kubelet")
    until(lambda: any(event.stale for event in race.mirror.events[seen:]))
    release.agree(race.mirror)
    until(lambda: {each.id for each in release.call("GetAllocatableResources").devices} >= {"GPU-0", "0000:81:00.0"})
