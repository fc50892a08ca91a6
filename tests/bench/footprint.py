"""What the daemon takes when little happens: memory, CPU, and the time to start."""

import time

from podresources_agent.settings.schema import Settings
from tests.bench.changes import latency
from tests.bench.measure import (
    WITH_PODS_API,
    cpu_seconds,
    idle_load,
    median_ms,
    on_disk,
    row,
    run_in,
    seconds,
    used_memory,
)
from tests.bench.node import usual_pods
from tests.bench.rig import Rig, channel, wait_until_ready
from tests.support.agent import resident_mib, run_command
from tests.support.apiserver import NODE, FakeApiServer, container_json, pod_json
from tests.support.waiting import wait_for


def memory():
    with Rig(usual_pods(250)) as rig:
        with rig.bare_server() as (bare, socket), channel(socket) as to_bare:
            to_bare.unary_unary("/Bare/Get")(b"")
            baseline = f"{resident_mib(bare):.0f} MiB for a bare server"
        with rig.agent() as agent:
            ours = used_memory(agent)
        row("Resident memory, metrics on", f"{ours:.0f} MiB", baseline, "60 MiB", ours <= 60)
        with FakeApiServer(rig.root) as api:
            for pod in rig.pods:
                containers = [container_json(each.name, {"cpu": "1"}, {"memory": "1Gi"}) for each in pod.containers]
                api.put(pod_json(pod.name, pod.uid, namespace=pod.namespace, containers=containers))
            with rig.agent(pod_metadata=True, kubeconfig=api.kubeconfig, node_name=NODE) as agent:
                wait_for(lambda: not agent.list().metadata_problem)
                ours = used_memory(agent)
        row("The same with the API server", f"{ours:.0f} MiB", "", "90 MiB", ours <= 90)


def idle():
    interval = Settings().poll_seconds
    with Rig(usual_pods(250)) as rig:
        with rig.agent() as agent:
            run_in(rig, agent)
            percent, rate = idle_load(rig, agent)
        with rig.bare_server(rig.node.kubelet.socket, str(interval)) as (bare, _):
            time.sleep(2)
            before = cpu_seconds(bare)
            time.sleep(8 * interval)
            baseline = f"{(cpu_seconds(bare) - before) / (8 * interval) * 100:.2f}% for a bare server that polls List"
    row("Idle CPU", f"{percent:.2f}% of a core, at {rate:.1f} calls/s to kubelet", baseline, "0.25%", percent <= 0.25)


def pods_api():
    latency(pods_api=True)
    with Rig(usual_pods(250), pods_api=True) as rig, rig.agent(labels="app") as agent:
        time.sleep(2)
        ours = used_memory(agent)
    with (
        Rig(usual_pods(250), pods_api=True) as rig,
        on_disk() as state,
        rig.agent(labels="app", state_dir=state) as agent,
    ):
        run_in(rig, agent)
        percent, _ = idle_load(rig, agent, polls=24)  # That takes in two lists of all pods.
    row(f"Idle CPU{WITH_PODS_API} and a state directory", f"{percent:.2f}% of a core", "", "0.3%", percent <= 0.3)
    row(f"Resident memory{WITH_PODS_API}", f"{ours:.0f} MiB", "", "60 MiB", ours <= 60)


def start_up():
    starts, calls = [], []
    with Rig(usual_pods(250)) as rig:
        for _ in range(5):
            rig.refill()
            began_at = time.perf_counter()
            with rig.starting_agent() as agent:
                wait_until_ready(agent)
                starts.append(time.perf_counter() - began_at)
                calls.append(seconds(lambda: run_command("list", "--socket", agent.socket).check_returncode()))
    row("From start to ready", f"{median_ms(starts):.0f} ms", "", "1 s", median_ms(starts) <= 1000)
    row("`podresources-agent list`", f"{median_ms(calls):.0f} ms", "", "0.4 s", median_ms(calls) <= 400)
