"""Ways to measure a process, and the rows that report the figures."""

import statistics
import tempfile
import time
from pathlib import Path

from podresources_agent.model.methods import LIST
from podresources_agent.settings.schema import Settings
from podresources_agent.sync.schedule import SLOW_POLL_SECONDS
from tests.bench.rig import OURS, TIMEOUT
from tests.support.agent import resident_mib

HEADER = "| Measure | The agent | Baseline | Target | |\n| --- | --- | --- | --- | --- |"
# Long enough for the reads that follow a file event to be over.
QUIET_SECONDS = 0.45
POLLS_PER_SLOW_POLL = int(SLOW_POLL_SECONDS / Settings().poll_seconds)
READS_TO_RUN_IN = 170
WITH_PODS_API = ", with the Pods API"


def row(measure, ours, baseline, target, is_met):
    print(f"| {measure} | {ours} | {baseline} | {target} | {'met' if is_met else '**missed**'} |", flush=True)


def on_disk():
    """The rig is on tmpfs, where a sync costs nothing and no write is counted."""
    return tempfile.TemporaryDirectory(prefix="bench", dir="/var/tmp")


def cpu_seconds(process):
    """From the process's CPU clock, as clock_getcpuclockid names it. It includes threads that have ended."""
    return time.clock_gettime(~process.pid << 3 | 2)


def seconds(function):
    began_at = time.perf_counter()
    function()
    return time.perf_counter() - began_at


def median_ms(samples):
    return statistics.median(samples) * 1000


def used_memory(agent):
    """Resident MiB, after the daemon has served what it is there for."""
    agent.channel.unary_unary(f"{OURS}/List")(b"", timeout=TIMEOUT)
    agent.channel.unary_unary(f"{OURS}/GetAllocatableResources")(b"", timeout=TIMEOUT)
    assert agent.http("/metrics", TIMEOUT)[0] == 200
    return resident_mib(agent.process)


def peak_memory(agent):
    return int(Path(f"/proc/{agent.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def wait_until_quiet(rig, agent, limit=10):
    """Until the daemon goes a while without calling kubelet or using 2% of a core. Some never do, hence the limit."""
    end = time.monotonic() + limit
    while time.monotonic() < end:
        cpu, calls = cpu_seconds(agent.process), rig.kubelet.calls
        time.sleep(QUIET_SECONDS)
        if rig.kubelet.calls == calls and cpu_seconds(agent.process) - cpu < 0.02 * QUIET_SECONDS:
            return


def run_in(rig, agent):
    """Have the daemon read as many replies as in its first five minutes, after which it knows most of their orders."""
    rig.refill(READS_TO_RUN_IN + 10)
    for _ in range(READS_TO_RUN_IN):
        agent.channel.unary_unary(LIST)(b"", timeout=TIMEOUT)


def idle_load(rig, agent, polls=POLLS_PER_SLOW_POLL, replies=None):
    """Percent of a core, and calls to kubelet per second, over enough polls to take in the slow one."""
    duration = polls * Settings().poll_seconds
    rig.refill(replies or polls + 4)
    wait_until_quiet(rig, agent, limit=3)
    with rig.kubelet.expecting_fresh_replies():
        cpu, calls = cpu_seconds(agent.process), rig.kubelet.calls
        time.sleep(duration)
        load = (cpu_seconds(agent.process) - cpu) / duration * 100, (rig.kubelet.calls - calls) / duration
    assert not agent.status().stale, f"a daemon that cannot read kubelet is not idle: {agent.log()}"
    return load
