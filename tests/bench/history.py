"""What the state directory costs, and how long it takes to add up a million holdings."""

import random
import statistics
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from podresources_agent.history.journal import Journal
from podresources_agent.history.saves import Mark, Save
from podresources_agent.store.records import Holding

from podresources_agent.model.pods import PodName
from podresources_agent.model.things import Things
from tests.bench.changes import ADMISSIONS_WITH_OPTION, admission_times, latency_rows
from tests.bench.measure import idle_load, median_ms, peak_memory, row, seconds, used_memory
from tests.bench.node import GPU, usual_pods
from tests.bench.rig import Rig
from tests.support.agent import run_command
from tests.support.history import usage, who

WITH_JOURNAL = ", with a state directory"
HOLDINGS, PODS, NAMESPACES = 1_000_000, 20_000, 50


def on_disk():
    """The rig is on tmpfs, where a sync costs nothing and no write is counted."""
    return tempfile.TemporaryDirectory(prefix="bench", dir="/var/tmp")


def written_bytes(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def journal():
    with on_disk() as state, Rig(usual_pods(250)) as rig, rig.agent(state_dir=state) as agent:
        time.sleep(2)
        written, began_at = written_bytes(agent.process), time.monotonic()
        percent, _ = idle_load(rig, agent, polls=20)
        per_minute = (written_bytes(agent.process) - written) / 1024 / (time.monotonic() - began_at) * 60
        mib = used_memory(agent)
        ours, raw = admission_times(rig, agent, ADMISSIONS_WITH_OPTION)
        assert "state-dir" not in agent.problems()
    latency_rows(ours, raw, WITH_JOURNAL)
    row(f"Idle CPU{WITH_JOURNAL}", f"{percent:.2f}% of a core", "", "0.3%", percent <= 0.3)
    row(f"Resident memory{WITH_JOURNAL}", f"{mib:.0f} MiB", "", "60 MiB", mib <= 60)
    row(f"Idle writes{WITH_JOURNAL}", f"{per_minute:.0f} KiB a minute", "", "64 KiB", per_minute <= 64)


def fill(directory):
    """Every holding lasts a second, and is of one GPU or one CPU."""
    rng, start = random.Random(1), time.time() - HOLDINGS - 60
    with closing(Journal(directory, 1 << 30)) as file:
        for first in range(0, PODS, 500):
            holdings = []
            for number in range(first, first + 500):
                name, uid = (
                    PodName(f"team-{number % NAMESPACES}", f"job-{number}"),
                    str(uuid.UUID(int=rng.getrandbits(128))),
                )
                for step in range(HOLDINGS // PODS):
                    things = Things(GPU, (f"GPU-{step}",)) if step % 2 else Things("cpu", cpu_ids=(step,))
                    at = start + number * (HOLDINGS // PODS) + step
                    holdings.append(Holding(name, uid, "main", things, at, False, at + 1))
            file.save(Save({}, {}, holdings, [], []), Mark(at + 1, at + 1, 0, ""), start)
    return start + HOLDINGS


def million_holdings():
    def command(*options):
        return seconds(
            lambda: run_command("usage", "--socket", agent.socket, "--since=99d", *options).check_returncode()
        )

    def keep_asking():
        while not done.is_set():
            usage(agent, by="NAMESPACE")
            usage(agent, until=end)

    with on_disk() as state, Rig(usual_pods(250), replies=60) as rig:
        end, done = fill(Path(state)), threading.Event()
        mib = Path(state, "history.db").stat().st_size >> 20
        with rig.agent(state_dir=state) as agent:
            assert round(sum(each.held_seconds for each in usage(agent, until=end, by="NAMESPACE").rows)) == HOLDINGS
            times = {
                f"by namespace ({mib} MiB on disk)": statistics.median(command("--by=namespace") for _ in range(3)),
                f"by pod, {2 * PODS:,} rows of CSV": statistics.median(command("-ocsv") for _ in range(3)),
            }
            missing = seconds(lambda: who(agent, "GPU-none"))
            alone = median_ms(admission_times(rig, agent, 9)[0])
            with ThreadPoolExecutor(1) as pool:
                asking = pool.submit(keep_asking)
                try:
                    beside = median_ms(admission_times(rig, agent, 15)[0])
                finally:
                    done.set()
                asking.result()
            peak = peak_memory(agent)
    for case, taken in times.items():
        row(f"`usage` over a million holdings, {case}", f"{taken:.2f} s", "", "2 s", taken <= 2)
    row("`GetHolders` for a device that none of them has", f"{missing:.2f} s", "", "2 s", missing <= 2)
    row("Admission to event during such sums", f"{beside:.0f} ms", f"{alone:.0f} ms without", "25 ms", beside <= 25)
    row("Peak memory during such sums", f"{peak:.0f} MiB", "", "256 MiB, the chart's limit", peak <= 256)
