"""What the state directory costs, and how long it takes to add up a million holdings."""

import random
import statistics
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from math import inf
from pathlib import Path

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.backlog import Backlog
from podresources_agent.history.clock import Clock
from podresources_agent.history.database import Present
from podresources_agent.history.directory import StateDirectory
from podresources_agent.history.records import Holding, Mark, PodRecord
from podresources_agent.history.rows import holding_row
from podresources_agent.messages.pods import timestamp
from podresources_agent.model.allotments import Allotment
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.hardware import Backing, Part
from podresources_agent.model.pods import PodName
from podresources_agent.store.events import Tenure
from tests.bench.changes import ADMISSIONS_WITH_OPTION, admission_times, latency_rows
from tests.bench.measure import idle_load, on_disk, peak_memory, row, run_in, seconds, used_memory
from tests.bench.node import GPU, usual_pods
from tests.bench.rig import OURS, TIMEOUT, Rig
from tests.support.agent import run_command
from tests.support.history import usage, who

WITH_STATE_DIR = ", with a state directory"
HOLDINGS, PODS, NAMESPACES, CALLERS = 1_000_000, 20_000, 50, 10
GROUPINGS = ("--by pod", "--by namespace", "--by owner", "--by workload", "--by label:team", "--by pod -l team!=t0")


def written_bytes(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def state_dir():
    with on_disk() as state, Rig(usual_pods(250)) as rig, rig.agent(state_dir=state) as agent:
        run_in(rig, agent)
        written, began_at = written_bytes(agent.process), time.monotonic()
        percent, _ = idle_load(rig, agent)
        per_minute = (written_bytes(agent.process) - written) / 1024 / (time.monotonic() - began_at) * 60
        mib = used_memory(agent)
        ours, raw = admission_times(rig, agent, ADMISSIONS_WITH_OPTION)
        assert "state-dir" not in agent.problems()
    latency_rows(ours, raw, WITH_STATE_DIR)
    row(f"Idle CPU{WITH_STATE_DIR}", f"{percent:.2f}% of a core", "", "0.3%", percent <= 0.3)
    row(f"Resident memory{WITH_STATE_DIR}", f"{mib:.0f} MiB", "", "60 MiB", mib <= 60)
    row(f"Idle writes{WITH_STATE_DIR}", f"{per_minute:.0f} KiB a minute", "", "64 KiB", per_minute <= 64)


def fill(directory):
    """Every holding lasts a second, and is of one GPU or one CPU. Each Deployment has ten pods in two ReplicaSets."""
    rng, clock, steps = random.Random(1), Clock(), HOLDINGS // PODS
    start = clock.ticked_at - HOLDINGS - 60
    segment = clock.start._replace(since=start)
    with closing(StateDirectory(directory, 1 << 30, inf, segment)) as file:
        for first in range(0, PODS, 500):
            backlog = Backlog()
            for number in range(first, first + 500):
                workload, uid = number // 10, str(uuid.UUID(int=rng.getrandbits(128)))
                name, labels = PodName(f"ns-{workload % NAMESPACES}", f"job-{number}"), (("team", f"t{workload % 20}"),)
                owner = Owner("apps/v1", "ReplicaSet", f"job-{workload}-{number % 2}", uid, f"job-{workload}")
                pod = PodRecord(name, uid, "", Tenure(0, False), owner, labels, (), ())
                for step in range(steps):
                    allotment = Allotment("cpu", cpu_ids=(step,), backing=Backing(amount=1.0, is_device=False))
                    if step % 2:
                        whole = Backing((Part(f"GPU-{step}", is_exclusive=True),), 1.0)
                        allotment = Allotment(GPU, (f"GPU-{step}",), backing=whole)
                    at = start + number * steps + step
                    backlog.holdings.append(holding_row(pod, Holding(name, uid, "main", allotment, at, False, at + 1)))
            file.database.save(backlog, Present(start, Mark(clock.ticked_at, clock.ticked_at), {}, [segment]))
    return clock.event_time(clock.ticked_at)


def beside_callers(rig, agent, ask):
    """Returns the times from admission to event while ten callers ask again and again."""

    def keep_asking():
        while not done.is_set():
            ask()

    done = threading.Event()
    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_asking) for _ in range(CALLERS)]
        try:
            times, _ = admission_times(rig, agent, 20)
        finally:
            done.set()
        for each in callers:
            each.result()
    return times


def million_holdings():
    def command(option):
        return seconds(
            lambda: run_command("usage", "--socket", agent.socket, "-ocsv", *option.split()).check_returncode()
        )

    def sums():
        # A reply is not decoded, since that would hold up the thread that times the events.
        request = pb.GetUsageRequest(by=random.choice(("POD", "NAMESPACE", "OWNER", "WORKLOAD")))
        agent.channel.unary_unary(f"{OURS}/GetUsage")(request.SerializeToString(), timeout=TIMEOUT)

    def holders():
        request = pb.GetHoldersRequest(thing="GPU-1", since=timestamp(end - 30 * 86400))
        agent.channel.unary_unary(f"{OURS}/GetHolders")(request.SerializeToString(), timeout=TIMEOUT)

    def giving_up():
        with suppress(grpc.RpcError):
            agent.channel.unary_unary(f"{OURS}/GetUsage")(b"", timeout=0.3)

    with on_disk() as state, Rig(usual_pods(250), replies=60, pods_api=True) as rig:
        end = fill(Path(state))
        mib = Path(state, "history.db").stat().st_size >> 20
        with rig.agent(state_dir=state, labels="team") as agent:
            assert round(sum(each.held_seconds for each in usage(agent, until=end, by="NAMESPACE").rows)) == HOLDINGS
            times = {option: statistics.median(command(option) for _ in range(3)) for option in GROUPINGS}
            missing = seconds(lambda: who(agent, "GPU-none"))
            alone = max(admission_times(rig, agent, 20)[0]) * 1000
            questions = {"of `GetUsage`": sums, "of `GetHolders` for 30 days": holders, "who give up": giving_up}
            beside = {case: max(beside_callers(rig, agent, ask)) * 1000 for case, ask in questions.items()}
            peak = peak_memory(agent)
    for option, taken in times.items():
        row(f"`usage {option}` over a million holdings ({mib} MiB)", f"{taken:.2f} s", "", "2 s", taken <= 2)
    row("`GetHolders` for a device that none of them has", f"{missing:.2f} s", "", "2 s", missing <= 2)
    for case, worst in beside.items():
        measure = f"Admission to event beside ten callers {case}, at worst"
        row(measure, f"{worst:.0f} ms", f"{alone:.0f} ms without", "50 ms", worst <= 50)
    row("Peak memory beside those callers", f"{peak:.0f} MiB", "", "256 MiB, the chart's limit", peak <= 256)
