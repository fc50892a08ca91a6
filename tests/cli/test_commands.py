"""get, free, topology, who, check and completion, through the real daemon."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import yaml

from podresources_agent.model.devices import Device
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.agent import COMMAND
from tests.support.hardware import A
from tests.support.pods import container, gpu, pod
from tests.support.recording import frames
from tests.support.waiting import TIMEOUT, wait_for

SHOW_CURSOR = b"\x1b[?25h"


def said(result):
    return result.exit_code, " ".join(result.output.split())


def expect(result, code, *texts):
    assert (result.exit_code, [text for text in texts if text not in said(result)[1]]) == (code, []), result.output


def offers(script, *pieces):
    """What bash completes the last piece to. It cuts a line into pieces at : and = too."""
    press_tab = 'COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _podresources_agent "$0" "${!#}"; echo "${COMPREPLY[@]}"'
    program = Path(sys.executable).with_name("podresources-agent")
    return subprocess.check_output(["bash", "-c", script + press_tab, program, *pieces], text=True).split()


def test_a_real_node(recorded, start, cli):
    recorded.play(frames("lifecycle")[0])
    agent = start()
    expect(cli("get", "default/trainer"), 0, "aligned on NUMA 0", "Container prep", "Labels: <unknown>")
    assert yaml.safe_load(cli("get", "dpdk", "-o", "yaml").stdout)["pod"]["name"] == "dpdk"
    expect(cli("get", "none"), 1, "no pod none")
    expect(cli("free", "--numa", 1), 0, "1 cpu 4 2 2 6-7 (1 whole core)")
    expect(cli("free", "--numa", 7), 2, "no NUMA node 7")
    expect(cli("topology"), 0, "[0 # 1 A] [2 A 3 A]", "[6 . 7 .]", "A default/trainer")
    expect(cli("topology", "-o", "wide"), 0, "[===.................] 112Mi of 128Mi free")
    assert yaml.safe_load(cli("topology", "-o", "nrt").stdout)["kind"] == "NodeResourceTopology"
    expect(cli("who", "41:00.0"), 0, "default/dpdk", "before")
    expect(cli("check"), 1, "0000:41:00.0", "is on NUMA 0, away from NUMA 1")
    assert [cli("check", name).exit_code for name in ("trainer", "none", "a/b/c")] == [0, 3, 2]
    expect(cli("completion", "zsh"), 0, "_PODRESOURCES_AGENT_COMPLETE")
    script = cli("completion", "bash").stdout
    assert offers(script, "who", "--socket", "=", agent.socket, "0000", ":", "4") == ["41:00.0"]
    assert offers(script, "get", "--socket", agent.socket, "-n", "default", "tr") == ["trainer"]

    recorded.kubelet.stop()
    agent.wait_until_stale()
    for command, code in {"get trainer": 0, "get none": 3, "free": 0, "topology": 0, "check dpdk": 1}.items():
        expect(cli(*command.split()), code, "stale")
    expect(cli("check", "trainer"), 3, "stale")
    expect(cli("who", "cpu7"), 3, "not observing")


def test_check_follows_container_scope_and_finds_drift(node, start, cli):
    node.install(two_socket_machine())
    node.run(split := pod("split", container("a", cpus=[2]), container("b", cpus=[4])))
    node.run(loose := pod("loose", cpus=[5]))
    node.run(pod("unseen", cpus=[6]))
    node.enforce(split)
    node.enforce(loose, cpu_ids=(5, 7))
    start(drift_grace="1ms")
    expect(cli("check", "split"), 0, "aligned none")
    expect(cli("check", "unseen"), 3, "may have drifted")
    wait_for(lambda: cli("check", "loose").exit_code == 1)
    expect(cli("check"), 1, "can run on cpu 7, which it does not hold")


def test_who_knows_shared_and_partitioned_gpus_and_the_past(node, start, cli):
    ids = ["GPU-a::0", "GPU-a::1", "MIG-1f", "MIG-2e::7", "nvidia0/gi1", "nvidia1/gi1/vgpu2"]
    pods = [pod(f"p{n}", devices=[Device("nvidia.com/gpu.shared", name)]) for n, name in enumerate(ids)]
    for each in pods:
        node.run(each)
    agent = start(holder_history_size=1)

    def held(thing, *options):
        return [each["id"] for each in json.loads(cli("who", thing, "-o", "json", *options).stdout)["holdings"]]

    assert held("GPU-a") == ids[:2]
    assert [held(thing) for thing in (*ids, "MIG-2e", "nvidia1")] == [[name] for name in (*ids, ids[3], ids[5])]
    expect(cli("who", "GPU-b"), 0, "Unknown name", "check the spelling")
    expect(cli("who", A), 3, "Unknown: no pod is known to have", "default/p3 may have a part of it")
    expect(cli("who", "GPU-a", "--at", "1h ago"), 3, "was not observing")
    then = datetime.now(UTC).isoformat()
    node.delete(pods[2])
    wait_for(lambda: not held("MIG-1f"))
    assert held("MIG-1f", "--at", then) == ["MIG-1f"]
    node.delete(pods[0])
    wait_for(lambda: len(agent.uids()) == 4)
    expect(cli("who", "MIG-1f", "--at", then), 3, "older than the history")
    for bad in ("5", "25:00", "2999-01-01T00:00:00Z"):
        assert cli("who", "GPU-a", "--at", bad).exit_code == 2


def test_who_dates_each_cpu_of_a_changed_set_from_when_it_came(node, start, cli):
    node.run(before := pod("db", cpus=[2, 3, 4]))
    agent = start()
    [shown] = re.findall(r"before (\S+)", cli("who", "cpu3", "-o", "wide").stdout)
    expect(cli("who", "cpu3", "--at", shown), 0, "default/db main cpu 2-4")
    then = datetime.now(UTC).isoformat()
    node.run(pod("db", uid=before.uid, cpus=[3, 4, 5]))
    wait_for(lambda: 5 in agent.get("db").containers[0].cpu_ids)

    def held(*options):
        holdings = json.loads(cli("who", "cpu:0-7", "-o", "json", *options).stdout)["holdings"]
        return [(each["id"], each["since_earlier"], "until" in each) for each in holdings]

    assert held() == [("3-4", True, False), ("5", False, False)]
    assert held("--at", then) == [("2", True, True), ("3-4", True, False)]


def test_devices_by_the_thousand_are_a_bar(node, start, cli):
    devices = [Device("example.com/kvm", f"kvm{number}") for number in range(1000)]
    node.install(two_socket_machine(), devices)
    node.run(pod("vm", devices=devices[:100]))
    start()
    expect(cli("topology"), 0, f"example.com/kvm [=={'.' * 18}] 900 of 1000 free A A default/vm")


def test_text_counts_thousands_of_ids_and_json_has_them_all(node, start, cli):
    memory = [Device("example.com/mem", f"MEM::{number}", (number // 2000,)) for number in range(4000)]
    others = [Device("a.example.com/nic", "nic-0", (1,)), Device("z.example.com/vf", "vf-0", (1,))]
    node.install(two_socket_machine(), [*memory, *others])
    node.run(subject := pod("big", cpus=[4], devices=[*memory[:1000], *memory[2000:3500], others[0]]))
    node.enforce(subject)
    agent = start()
    expected = {
        "list": ["example.com/mem:2500"],
        "list -o wide": ["example.com/mem:2500,nic-0"],
        "get big": ["mem (1000 devices) on NUMA 0", "mem (1500 devices) on NUMA 1", "nic nic-0 on NUMA 1"],
        "free": ["0 example.com/mem 2000 1000 1000 (1000 devices)", "1 z.example.com/vf 1 0 1 vf-0"],
        "free -o wide --numa 1": ["(500 devices)"],
        "topology": ["1000 of 2000 free A", "500 of 2000 free A", "[A] nic-0", "[.] vf-0", "2501 devices"],
        "topology -o wide": ["500 of 2000 free A"],
        "who MEM": ["default/big main 2500 devices"],
        "check": ["example.com/mem (1000 devices) of container main is on NUMA 0, away from NUMA 1"],
    }
    for command, texts in expected.items():
        result = cli(*command.split())
        expect(result, int(command == "check"), *texts)
        assert "MEM::" not in result.output
    for command, ids in {"list": 2500, "get big": 2500, "free": 4000, "who MEM": 2500, "check": 1000}.items():
        assert len(set(re.findall(r"MEM::\d+", cli(*command.split(), "-o", "json").stdout))) == ids
    with subprocess.Popen([*COMMAND, "watch", "--socket", agent.socket], stdout=subprocess.PIPE, text=True) as watch:
        first = watch.stdout.readline()
        watch.terminate()
    assert "devices=example.com/mem:2500,nic-0" in first


def test_piped_tables_align_wide_characters_and_keep_names_as_they_are(node, start, cli):
    names = ["显卡", "[bold]x[-]:smile:", "y" * 200]
    for number, name in enumerate(names):
        node.run(pod(name, devices=[Device("example.com/x", f"X::{number}")]))
    start()
    for command, column in {"list": "CPUS", "who X": "CONTAINER"}.items():
        header, *rows = cli(*command.split()).stdout.replace("显卡", "wide").splitlines()
        shown = {row[: header.index(column)].split()[-1].removeprefix("default/") for row in rows}
        assert shown == {"wide", *names[1:]}
        assert {row[header.index(column) - 1 :][:2] for row in rows} <= {" -", " m"}


def test_a_large_node_fits_80_columns_and_stays_live(node, start, cli):
    node.install(two_socket_machine(64), [gpu(0), gpu(1, 2), Device("example.com/x", "\x1b[2J")])
    for number in range(1, 61):
        node.run(pod(f"worker-{number}", cpus=[2 * number, 2 * number + 1]))
    agent = start()
    result = cli("topology")
    expect(result, 0, "cpu 0-15 #### A0A0", "NUMA 2", "NUMA unknown", r"[..] \x1b[2J", "F9 default/worker-60")
    assert max(map(len, result.stdout.splitlines())) <= 80

    screen, terminal = pty.openpty()
    command = [*COMMAND, "topology", "--watch", "--socket", agent.socket]
    environment = {**os.environ, "TERM": "xterm", "LINES": "99", "NO_COLOR": "1"}
    with subprocess.Popen(command, stdout=terminal, env=environment) as live, open(screen, "rb", 0) as reader:
        seen = bytearray()
        try:
            wait_for(lambda: seen.extend(reader.read(1 << 16)) or b"worker-60" in seen)
            node.run(pod("newcomer", cpus=[200]))
            wait_for(lambda: seen.extend(reader.read(1 << 16)) or re.search(b"newcomer.*reserved", seen, re.S))
            live.send_signal(signal.SIGTSTP)
            wait_for(lambda: seen.extend(reader.read(1 << 16)) or SHOW_CURSOR in seen)
            os.waitpid(live.pid, os.WUNTRACED)
            live.send_signal(signal.SIGCONT)
            wait_for(lambda: seen.extend(reader.read(1 << 16)) or b"# reserved" in seen.partition(SHOW_CURSOR)[2])
            agent.close()
            wait_for(lambda: seen.extend(reader.read(1 << 16)) or b"STALE" in seen)
            assert b"waiting for podresources-agent" not in seen  # A line of the log would tear the picture.
        finally:
            live.send_signal(signal.SIGINT)
        assert live.wait(TIMEOUT) == 130
    os.close(terminal)
    assert not re.search(rb"\x1b\[[0-9;]*m", seen)
