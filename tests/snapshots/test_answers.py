"""Each command answers from a snapshot, or from a copy of a state directory, as the running daemon did."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zipfile import ZipFile

import pytest

from podresources_agent.snapshots.archive import Archive
from tests.history.test_format import SAMPLES, START
from tests.plugin.test_process import WITHOUT_UNIX
from tests.support.hardware import A, B
from tests.support.history import wait_until_saved
from tests.support.manual import blocks
from tests.support.plugin import document, expect, plugin, rows
from tests.support.pods import pod
from tests.support.snapshots import CLAIMED, GPUS, SECRET, busy_node, manifest, questions

NODES = Path(__file__).with_name("nodes")
# Never change a released sample. A new version gets a new one beside it.
SAMPLE = NODES / "version-1.snap"


def fingerprint(directory):
    return {each: (each.read_bytes(), each.stat().st_mtime_ns) for each in directory.iterdir()}, directory.stat()[8:]


def test_every_command_answers_as_the_daemon_did(node, api, start, cli, root, tmp_path):
    agent, then = busy_node(node, api, start, state_dir=root / "state")
    file, at, until = tmp_path / "node.snap", then.isoformat(), datetime.now(UTC).isoformat()
    asked = list(questions(lambda command: document(cli(command, "-o", "json")), tmp_path))
    job = asked[-1][2]
    past = [
        *([command, "--at", at] for command in ("list", "free", "topology")),
        ["fit", "-f", job, "--at", at],
        *(["who", B, "--at", at], ["who", "nvidia1", "--since", at, "--until", until]),
        *(["usage", "--until", until, "--by", by] for by in ("pod", "label:team")),
    ]
    asked += [*past, ["who", "mlx5_0"], ["who", CLAIMED], ["topology", "-o", "nrt"], ["list", "-n", "ml"]]
    asked += [["why", "ml/late-0"], ["why", "job/late", "-n", "ml"], ["why", "nobody"], ["get", "nobody"]]
    asked += [["fit", "-f", job, "--without", "trainer"], ["usage", "--by", "label:tier"]]
    live = {(*each, *form): None for each in asked for form in (("-o", "wide"), ("-o", "json")) if "-o" not in each}
    live = {each: cli(*each) for each in [*live, ("topology", "-o", "nrt")]}
    expect(cli("snapshot", "-f", file), 0, "Saved 1 node")
    wait_until_saved(root / "state")
    shutil.copytree(root / "state", copy := tmp_path / "copy")
    agent.close()
    shutil.rmtree(root / "sys")

    assert "ml/trainer" in live["who", "mlx5_0", "-o", "wide"].stdout
    assert "video/early" in live["why", "ml/late-0", "-o", "wide"].stdout
    for arguments, expected in live.items():
        found = cli(*arguments, "--from", file)
        note, _, warnings = found.stderr.partition("\n")
        said = re.sub(r"Node: +node-1\n", "", found.stdout)  # The daemon's socket has no name.
        read = json.loads if "json" in arguments and said else str  # A map's keys come in any order.
        assert read(said) == read(expected.stdout), arguments
        assert (warnings, found.exit_code) == (expected.stderr, expected.exit_code), arguments
        assert note.startswith("From the snapshot of node-1 at "), arguments
    expect(cli("check", "ml/trainer", "--from", file), 0, "that needs a running agent")
    assert file.stat().st_mode & 0o777 == 0o600

    before = fingerprint(copy)
    assert copy / "history.db-wal" in before[0]
    for arguments in [*past, ["who", A], ["who", "nic-0"], ["free"]]:
        found, expected = cli(*arguments, "-o", "wide", "--from", copy), live[(*arguments, "-o", "wide")]
        nameless = expected.stdout.replace(" on node node-1", "").replace("node-1:", "The node:")
        assert (found.stdout, found.exit_code) == (nameless, expected.exit_code), arguments
    expect(cli("fit", "-f", job, "--from", copy), 3, "lacks kubelet's reservation")
    expect(cli("fit", "-f", job, "--replicas", "2", "--make-room", "--from", copy), 3)
    for source in (file, copy):
        expect(cli("who", "0000:95:00.0", "--from", source), 3, "only the devices that were offered")
    expect(cli("list", "--from", copy), 0, "trainer")
    expect(cli("why", "ml/late-0", "--from", copy / "history.db"), 0, "video/early")
    expect(cli("who", "mlx5_0", "--from", copy), 3, "lacks the kernel's names")
    expect(cli("check", "--from", copy), 3, "may have drifted")
    expect(cli("get", "--cgroup-id", "7", "--from", copy), 3, "the file has no cgroup IDs")
    expect(cli("doctor", "--from", copy), 3, "does not record the agent's status")
    assert fingerprint(copy) == before

    with ZipFile(file) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    assert [each for each in (SECRET.encode(), boot_id) if each in everything] == []


def test_the_sample_of_version_1_has_its_answers(cli, tmp_path):
    def ask(*arguments):
        return cli(*arguments, "--from", SAMPLE)

    (job := tmp_path / "job.json").write_text(json.dumps(manifest(**{GPUS: "1"})))
    assert [row[:2] for row in rows(ask("list"))[1:]] == [["default", "router"], ["ml", "trainer"]]
    expect(ask("who", "mlx5_0"), 0, "ml/trainer")
    expect(ask("who", "/dev/nvidia1", "--since", "1h"), 0, "video/early")
    expect(ask("fit", "-f", job, "--replicas", "2", "--make-room"), 0, "1 of 2", "ml/trainer")
    expect(ask("why"), 0, "Job/late", f"--from {SAMPLE}")
    expect(ask("why", "ml/late-0"), 0, "video/early")
    expect(ask("topology", "-o", "wide"), 0, "mlx5_0")
    expect(ask("get", "--container-id", "abcdef123456"), 1, "lacks containers that had ended")
    expect(ask("doctor"), 0, "is ready")
    bill = document(ask("usage", "--by", "label:team", "--resource", GPUS, "-o", "json"))
    assert {row["label_value"]: row["held_seconds"] for row in bill["rows"]} == {"codecs": 0.980924, "vision": 1.211312}


def test_the_clock_stands_at_the_time_of_the_snapshot(cli):
    def ask(*arguments):
        return cli(*arguments, "--from", SAMPLE, "-o", "json")

    whole = document(ask("usage"))
    end = datetime.fromisoformat(whole["until"])
    assert datetime.fromisoformat(document(ask("list", "--at", "0.01s"))["at"]) == end - timedelta(seconds=0.01)
    assert datetime.fromisoformat(document(ask("usage", "--since", "1h"))["since"]) == end - timedelta(hours=1)
    later = ask("usage", "--until", (end + timedelta(days=1)).isoformat())
    expect(later, 4, "the snapshot was taken before --until")
    assert document(later)["rows"] == whole["rows"]
    expect(ask("who", A, "--at", (end + timedelta(minutes=1)).isoformat()), 2, "after the snapshot")


@pytest.mark.parametrize("file", sorted(NODES.glob("*.snap")), ids=lambda file: file.name)
def test_each_saved_node_answers_every_question(cli, tmp_path, file):
    """To test with a real node, put its snapshot in nodes/. Each answer must also agree with the node's list."""
    for name in (each["node"] for each in document(cli("list", "--from", file, "--all-nodes", "-o", "json"))["nodes"]):

        def ask(*arguments, name=name):
            return cli(*arguments, "--from", file, "--node", name)

        listed = document(ask("list", "-o", "json"))
        asked = [*questions(lambda command: document(ask(command, "-o", "json")), tmp_path), ["doctor"], ["usage"]]
        groups = document(ask("why", "--since", "52w", "-o", "json"))["groups"]
        asked += [["why", f"{each['namespace']}/{each['rejections'][-1]['name']}"] for each in groups[:5]]
        for arguments in asked:
            for form in ([], ["-o", "wide"], ["-o", "json"]):
                done = ask(*arguments, *form)
                assert (done.exit_code != 2, bool(done.stdout)) == (True, True), (arguments, done.stderr)
        for each in listed["pods"]:
            for device in (device for container in each["containers"] for device in container["devices"][:2]):
                holders = document(ask("who", device["id"], "-o", "json"))["holdings"]
                assert each["name"] in [holder["name"] for holder in holders]


@pytest.mark.parametrize("number", SAMPLES)
def test_a_state_directory_of_each_format_is_read_and_left_alone(cli, tmp_path, number):
    shutil.copy(SAMPLES[number], tmp_path / "history.db")
    before = fingerprint(tmp_path)
    bill = document(cli("usage", "--from", tmp_path, "--until", START + 50, "--resource", "cpu", "-o", "json"))
    assert [(row["name"], row["held_seconds"]) for row in bill["rows"]] == [("lasting", 100)]
    expect(cli("who", "GPU-0", "--at", START + 5, "--from", tmp_path), 0, "default/lasting")
    assert fingerprint(tmp_path) == before


def test_several_nodes_are_saved_with_those_that_were_missing(fleet, tmp_path, monkeypatch):
    fleet.run("node-a", pod("first", gpus=[0]))
    fleet.run("node-b", pod("second", namespace="ml", gpus=[1, 2]))
    fleet.add_down_node("node-d")
    job = manifest(**{"example.com/gpu": "2"})
    job = {"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 9, "template": job}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    lines = ["list -A -o json", "free", "who GPU-1", "get second -A --all-nodes", "check -A --measure 0"]
    lines += ["topology --node node-b", "list -A --node node-a --node node-c"]
    live = {line: plugin(line) for line in lines}
    expect(plugin("snapshot -f", file := tmp_path / "all.snap"), 4, "Saved 3 nodes", "no answer from node node-d")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["all.snap", "job.json"]

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    for line, expected in live.items():
        found = plugin(line, "--from", file)
        assert (found.stdout, found.exit_code) == (expected.stdout, expected.exit_code), line
    expect(plugin("fit -f", tmp_path / "job.json", "--from", file), 4, "3 of 9")
    expect(plugin("usage --by node --from", file), 4, "node-b", "no answer from node node-d")
    expect(plugin("why nobody --from", file), 4, "No agent that answered")
    expect(plugin("doctor --from", file), 1, "node-d")
    expect(plugin("list --node node-d --from", file), 3, "the snapshot lacks the node node-d")
    expect(plugin("list --node node-e --from", file), 2, "has no node node-e, only node-a")


def test_each_node_is_on_record_up_to_its_own_time(fleet, tmp_path):
    fleet.run("node-a", pod("first", gpus=[0]))
    expect(plugin("snapshot -f", file := tmp_path / "all.snap"), 0)
    with closing(Archive(file)) as archive:
        (first, early), *_, (last, late) = sorted(archive.nodes, key=lambda each: each.time)

    def ask(line):
        return plugin(line, "--from", file)

    expect(whole := ask("usage -o json"), 0)
    ends = [datetime.fromisoformat(each["until"]).timestamp() for each in document(whole)["nodes"]]
    assert ends == pytest.approx([early] * 3, abs=1e-5, rel=0)
    between = f"{(early + late) / 2:.6f}"
    expect(ask(f"usage --until {between}"), 4, "PARTIAL", first)
    expect(ask(f"usage --until {between} --node {first}"), 4, "PARTIAL")
    expect(ask(f"usage --until {between} --node {last}"), 0)
    expect(ask(f"who GPU-0 --until {between} --node {first}"), 0, "taken before --until")
    expect(ask(f"who GPU-0 --at {between} --node {first}"), 2, "after the snapshot")
    at = document(ask(f"list --at now --node {last} -o json"))["at"]
    assert datetime.fromisoformat(at).timestamp() == pytest.approx(late, abs=1e-5, rel=0)

    fleet.add_down_node("node-d")
    before = file.read_bytes()
    expect(plugin("snapshot -f", file), 4, "was kept")
    assert file.read_bytes() == before


def test_the_present_is_read_from_a_directory_of_release_0_2_0(cli):
    def ask(*arguments):
        return cli(*arguments, "--from", Path(__file__).with_name("release-0.2.0.db"))

    assert [row[1] for row in rows(ask("list"))[1:]] == ["lasting", "two"]
    expect(ask("who", "GPU-1"), 0, "default/lasting")
    expect(ask("free"), 0, "example.com/gpu")
    expect(ask("topology"), 0, "lasting")


def test_a_laptop_needs_nothing_of_linux(tmp_path):
    (job := tmp_path / "job.json").write_text(json.dumps(manifest(**{GPUS: "1"})))
    lines = ["list", "get ml/trainer", "free", "topology -o wide", "who mlx5_0", "usage", f"fit -f {job}"]
    lines += ["why ml/late-0", "check", "doctor"]
    commands = [[*line.split(), "--from", str(SAMPLE)] for line in lines]
    commands.append(["who", "GPU-0", "--at", str(START + 5), "--from", str(SAMPLES[1])])
    guard = """
import sys, time
del time.CLOCK_BOOTTIME, time.clock_gettime, time.pthread_getcpuclockid
def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/sys", "/proc")):
        print("read", arguments[0])
sys.addaudithook(audit)
"""
    command = [sys.executable, "-c", guard + WITHOUT_UNIX, json.dumps(commands)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "KUBECONFIG": "/none"})
    assert re.findall(r"^(?:ended|read) .*", done.stdout, re.M) == [f"ended {each[0]} 0" for each in commands], done


def test_the_commands_in_the_manual_run(fleet, tmp_path, monkeypatch, cli):
    fleet.run("node-a", pod("trainer", namespace="ml", gpus=[3]))
    monkeypatch.chdir(tmp_path)
    Path("pod.yaml").write_text(json.dumps(manifest(**{"example.com/gpu": "1"})))
    expect(cli("restore", SAMPLE, "state"), 0)
    text = "".join([*blocks("docs/snapshots.md", "sh"), *blocks("docs/history.md", "sh")])
    lines = text.replace("gpu-17", "node-a").splitlines()
    assert len(lines) > 8
    for line in lines:
        line, _, output = line.replace(" /var/lib/", " ").partition(" > ")
        words = shlex.split(line.rpartition(" -- ")[2])
        if words[0] == "kubectl":
            done = plugin("", *words[2:])
        else:
            done = cli(*words[1:], *["--socket", fleet.daemons["node-a"].socket] * (" exec " in line))
        assert done.exit_code in (0, 4), (line, done.output)
        if output:
            Path(output).write_bytes(done.stdout_bytes)
