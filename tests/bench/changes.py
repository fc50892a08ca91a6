"""What a change on the node costs: the time until its event, and the daemon's CPU."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.model.methods import LIST
from tests.bench.measure import (
    QUIET_SECONDS,
    WITH_PODS_API,
    cpu_seconds,
    median_ms,
    row,
    seconds,
    used_memory,
    wait_until_quiet,
)
from tests.bench.node import gpu, next_pod, usual_pods
from tests.bench.rig import Rig, channel, watch

ADMISSIONS_WITH_OPTION = 30


def admit(rig, events, pod):
    """Seconds from the first of an admission's files until the pod's ADDED."""
    list_pod, make_files = rig.prepare_admission(pod)
    time.sleep(QUIET_SECONDS)
    with rig.kubelet.expecting_fresh_replies():
        list_pod()
        began_at = time.perf_counter()
        make_files()
        event = next(events)
        taken = time.perf_counter() - began_at
    assert (event.action, event.uid) == (event.ADDED, pod.uid)
    assert len(event.pod.containers[0].devices) == len(pod.containers[0].devices)
    return taken


def remove(rig, events, pod):
    rig.remove(pod)
    event = next(events)
    assert (event.action, event.uid) == (event.DELETED, pod.uid)


def admission_ms(rig, agent):
    events, times = watch(agent), []
    for _ in range(11):
        times.append(admit(rig, events, pod := next_pod([gpu(63, 8)])))
        remove(rig, events, pod)
    events.cancel()
    return median_ms(times)


def admission_ms_beside(rig, agent, call):
    def keep_asking():
        while not done.is_set():
            call()

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            return admission_ms(rig, agent)
        finally:
            done.set()
            asking.result()


def admission_times(rig, agent, count, make_pod=next_pod):
    """Seconds for each admission, and for raw Lists of kubelet that follow the same quiet."""
    ours, raw, events = [], [], watch(agent)
    with channel(rig.node.kubelet.socket) as to_kubelet:
        ask = to_kubelet.unary_unary(LIST, response_deserializer=v1.ListPodResourcesResponse.FromString)
        ask(b"")
        for number in range(count):
            ours.append(admit(rig, events, pod := make_pod()))
            remove(rig, events, pod)
            if number % 2 == 0:
                time.sleep(QUIET_SECONDS)
                raw.append(seconds(lambda: ask(b"")))
    events.cancel()
    return ours, raw


def admission_row(pods, ours, raw, case=""):
    ratio = median_ms(ours) / median_ms(raw)
    figure, baseline = f"{median_ms(ours):.1f} ms, {ratio:.1f} times", f"{median_ms(raw):.1f} ms for one raw List"
    row(f"Admission to event, {pods:,} pods{case}, median", figure, baseline, "5 times", ratio <= 5)


def latency_rows(ours, raw, case=""):
    admission_row(250, ours, raw, case)
    p99 = statistics.quantiles(ours, n=100, method="inclusive")[98] * 1000
    row(f"Admission to event, 250 pods{case}, p99", f"{p99:.1f} ms", "", "25 ms", p99 <= 25)


def latency(pods_api=False):
    with Rig(usual_pods(250), pods_api=pods_api) as rig, rig.agent() as agent:
        ours, raw = admission_times(rig, agent, ADMISSIONS_WITH_OPTION if pods_api else 100)
    latency_rows(ours, raw, WITH_PODS_API if pods_api else "")


def scale():
    def measure(pods, count):
        with Rig(usual_pods(pods)) as rig, rig.agent() as agent:
            return *admission_times(rig, agent, count), used_memory(agent)

    (small, _, small_mib), (large, raw, large_mib) = measure(250, 7), measure(2500, 17)
    admission_row(2500, large, raw)
    for name, unit, ours, baseline in (
        ("admission to event", "ms", median_ms(large), median_ms(small)),
        ("memory", "MiB", large_mib, small_mib),
    ):
        figure = f"{ours:.0f} {unit}, {ours / baseline:.1f} times"
        row(f"2,500 pods: {name}", figure, f"{baseline:.0f} {unit} for 250", "10 times", ours <= 10 * baseline)


def polling():
    """The worst case: the change comes just after a poll."""
    times = []
    with Rig(usual_pods(250)) as rig, rig.agent(file_events=False) as agent:
        events = watch(agent)
        for _ in range(3):
            admit(rig, events, pod := next_pod())
            times.append(seconds(lambda pod=pod: remove(rig, events, pod)))
    row("Change to event without file events, at worst", f"{max(times):.2f} s", "", "2 s", max(times) <= 2)


def health_cost(rig, agent, events, unhealthy):
    """The daemon's CPU seconds from a change of health until it is quiet again, and how long that took."""
    change_reply, rename = rig.prepare_health(unhealthy)
    wait_until_quiet(rig, agent)
    with rig.kubelet.expecting_fresh_replies():
        cpu, began_at = cpu_seconds(agent.process), time.perf_counter()
        change_reply()
        rename()
        event = next(events)
        wait_until_quiet(rig, agent)
        cost = cpu_seconds(agent.process) - cpu, time.perf_counter() - began_at
    assert (event.action, event.pod.containers[0].devices[0].unallocatable) == (pb.WatchEvent.MODIFIED, bool(unhealthy))
    return cost


def unhealthy():
    """The cost is parsing the device checkpoint and recomputing free capacity.

    When a free device comes or goes, every pod with devices is described again, which is not timed.
    """
    for pods in (250, 2500):
        # No regular poll falls into the windows.
        with Rig(usual_pods(pods)) as rig, rig.agent(poll_interval="1h") as agent:
            events, samples = watch(agent, allow_modified=True), []
            for number in range(5):
                samples.append(health_cost(rig, agent, events, [gpu(number)]))
                health_cost(rig, agent, events, [])
            ours, window = map(statistics.median, zip(*samples, strict=True))
            before = cpu_seconds(agent.process)
            time.sleep(window)
            baseline = f"{(cpu_seconds(agent.process) - before) * 1000:.1f} ms of that is spent without any change"
        measure = f"CPU when one held GPU turns unhealthy, {pods:,} pods"
        row(measure, f"{ours * 1000:.1f} ms", baseline, "10 ms", ours <= 0.01)
