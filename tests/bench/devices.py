"""Nodes whose plugin advertises GPU memory as many thousands of devices, half of which eight pods hold."""

import statistics
import time
from functools import cache
from types import SimpleNamespace

from grpc import StatusCode

from podresources_agent.model.devices import Device
from tests.bench.changes import admit, remove
from tests.bench.kubelet import SPAWN
from tests.bench.measure import idle_load, peak_memory, row, used_memory
from tests.bench.node import gpu, make_pod, next_pod
from tests.bench.rig import OURS, TIMEOUT, Rig, channel, wait_until_ready, watch
from tests.support.agent import resident_mib
from tests.support.waiting import code_of

MANY, MOST = 80_000, 650_000
MIB_TARGET, IDLE_TARGET, EVENT_TARGET = 120, 1, 0.5


def _probe(pipe, longest):
    pipe.send(None)
    with channel(pipe.recv()) as to_agent:
        get_status = to_agent.unary_unary(f"{OURS}/GetStatus")
        while True:
            began_at = time.perf_counter()
            # gRPC cancels a call that the server has not taken up for 30 s, which is a stall like any other.
            assert code_of(get_status, b"", timeout=TIMEOUT) in (StatusCode.OK, StatusCode.CANCELLED)
            longest.value = max(longest.value, time.perf_counter() - began_at)
            if pipe.poll(0.05):
                return


class StallProbe:
    """Times GetStatus again and again. It has a process of its own, because ours is often busy for a second."""

    def __init__(self):
        (self._pipe, theirs), self._longest = SPAWN.Pipe(), SPAWN.RawValue("d")
        self._process = SPAWN.Process(target=_probe, args=(theirs, self._longest), daemon=True)
        self._process.start()
        self._pipe.recv()

    def start(self, socket):
        self._pipe.send(socket)

    def stop(self):
        """The seconds of the slowest call."""
        self._pipe.send(None)
        self._process.join()
        assert self._process.exitcode == 0, "a GetStatus has failed"
        return self._longest.value


def slices_of(whole, count):
    return [Device("example.com/gpu-memory", f"{whole.id}-_-{number}", whole.numa_nodes) for number in range(count)]


@cache
def measure(count, admissions):
    """Eight GPUs are cut into equal slices. Each pod holds half of one GPU's, and so does the next pod."""
    gpus, half = [slices_of(gpu(number), count // 8) for number in range(8)], count // 16
    pods = [make_pod(number, devices=slices[:half]) for number, slices in enumerate(gpus)]
    found, probe = SimpleNamespace(), StallProbe()
    with Rig(pods, replies=5, devices=[device for slices in gpus for device in slices]) as rig:
        rig.refill()
        began_at = time.perf_counter()
        with rig.starting_agent() as agent:
            probe.start(agent.socket)
            wait_until_ready(agent)
            found.ready = time.perf_counter() - began_at
            found.resident = used_memory(agent)
            events, times = watch(agent), []
            for _ in range(admissions):
                times.append(admit(rig, events, pod := next_pod(gpus[0][half:])))
                remove(rig, events, pod)
            found.event, found.stall = statistics.median(times), probe.stop()
            found.idle, _ = idle_load(rig, agent, replies=6)
            found.resident = max(found.resident, resident_mib(agent.process))
            found.peak, found.problem = peak_memory(agent), agent.problems().get("kubelet_internal_checkpoint")
        found.checkpoint_mib = (rig.node.device_plugins / "kubelet_internal_checkpoint").stat().st_size / (1 << 20)
    return found


def many_devices():
    found = measure(MANY, admissions=5)
    for name, value, unit, target in (
        ("resident memory", found.resident, " MiB", MIB_TARGET),
        ("idle CPU", found.idle, "%", IDLE_TARGET),
        ("admission to event", found.event, " s", EVENT_TARGET),
    ):
        peak = f"; {found.peak:.0f} MiB at peak" if name == "resident memory" else ""
        row(f"{MANY:,} devices: {name}", f"{_figure(value)}{unit}{peak}", "", f"{target}{unit}", value <= target)


def most_devices():
    """Most targets are those for 80,000 devices, scaled. The time to ready has none there, so its figure is scaled."""
    small, found, name = measure(MANY, admissions=5), measure(MOST, admissions=1), f"{MOST:,} devices"
    for what, value, baseline, unit, target in (
        ("peak memory", found.peak, small.peak, " MiB", MIB_TARGET),
        ("from start to ready", found.ready, small.ready, " s", small.ready),
        ("admission to event", found.event, small.event, " s", EVENT_TARGET),
    ):
        figure, linear = f"{_figure(value)}{unit}, {value / baseline:.1f} times", target * MOST / MANY
        row(
            f"{name}: {what}",
            figure,
            f"{_figure(baseline)}{unit} for {MANY:,}",
            f"{_figure(linear)}{unit}",
            value <= linear,
        )
    baseline = f"{_figure(small.idle)}% for {MANY:,}"
    row(f"{name}: idle CPU", f"{_figure(found.idle)}%", baseline, "3%", found.idle <= 3)
    baseline = f"{small.stall:.2f} s for {MANY:,}"
    row(f"{name}: longest stall of another call", f"{found.stall:.2f} s", baseline, "1 s", found.stall <= 1)
    outcome = f"refused: {found.problem}" if found.problem else "read"
    row(f"{name}: the checkpoint of {found.checkpoint_mib:.0f} MiB", outcome, "", "read", not found.problem)


def _figure(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
