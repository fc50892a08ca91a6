"""Taking a snapshot of a node that misbehaves, by callers that misbehave, and reading files that are no snapshot."""

import asyncio
import json
import os
import pty
import re
import shutil
import signal
import sqlite3
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from zipfile import ZipFile

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import AsyncClient, Client, UnavailableError
from podresources_agent.snapshots.archive import MANIFEST, Archive
from podresources_agent.snapshots.saved import load_node
from tests.history.test_format import SAMPLES, copy_sample
from tests.snapshots.test_answers import SAMPLE
from tests.support.agent import COMMAND
from tests.support.apiserver import NODE, pod_json
from tests.support.disk import SmallDisk
from tests.support.history import come_and_go, usage, wait_until_saved
from tests.support.metrics import REPOSITORY
from tests.support.plugin import document, expect
from tests.support.pods import pod
from tests.support.tampering import Tampering
from tests.support.waiting import wait_for

# These rows do not compress, so their snapshot is far larger than gRPC's buffers.
NOISE = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
    INSERT INTO states SELECT 'noise', i, time - 1, time, randomblob(50000) FROM n, progress"""


@pytest.fixture
def saved(cli, tmp_path):
    """Takes a snapshot, and returns a function that asks it."""

    def take(*texts, code=0):
        (tmp_path / "node.snap").unlink(missing_ok=True)
        expect(cli("snapshot", "-f", tmp_path / "node.snap"), code, *texts)
        return lambda *arguments: cli(*arguments, "--from", tmp_path / "node.snap")

    return take


def query(file, text):
    with closing(Archive(file)) as archive, closing(load_node(archive, 0).history()) as db:
        return db.execute(text).fetchall()


def test_a_node_is_saved_while_kubelet_is_down_and_before_it_has_answered(node, start, saved, root):
    node.run(pod("lasting", gpus=[0]))
    agent = start(state_dir=root / "state")
    node.kubelet.stop()
    agent.wait_until_stale()
    ask = saved("stale")
    expect(ask("list"), 0, "lasting", "stale")
    expect(ask("list", "--consistent"), 3, "no consistent answer")
    expect(ask("usage"), 4, "lasting", "kubelet was down")
    agent.stop()

    agent = start(ready=False, state_dir=root / "state")
    wait_for(lambda: "history is kept" in agent.log())
    ask = saved("has not answered", code=4)
    expect(ask("list"), 3, "kubelet had not answered yet")
    expect(ask("who", "GPU-0"), 3, "kubelet had not answered yet")
    expect(ask("doctor"), 1, "is not ready")
    expect(ask("usage"), 4, "lasting")
    agent.stop()

    start(ready=False)
    expect(saved(code=4)("usage"), 3, "the snapshot has no history")


def test_what_a_full_disk_did_not_take_is_in_the_snapshot(node, start, saved, root):
    with SmallDisk(root / "state", "2m") as disk:
        agent = start(state_dir=root / "state", prefix=disk.prefix)
        come_and_go(node, agent, "before", 0)
        node.run(ending := pod("ending", gpus=[1]))
        wait_for(lambda: len(usage(agent).rows) == 2)
        with disk.full():
            node.delete(ending)
            wait_for(lambda: not agent.uids())
            come_and_go(node, agent, "during", 0)
            agent.wait_for_problem("state-dir")
            ask, live = saved("may lack history"), usage(agent)
    rows = document(ask("usage", "-o", "json"))["rows"]
    assert [(row["name"], row["held_seconds"]) for row in rows] == [(row.name, row.held_seconds) for row in live.rows]
    assert (len(rows), document(ask("list", "--at", "now", "-o", "json"))["pods"]) == (3, [])


def test_a_corrupt_history_leaves_what_memory_has(node, start, saved, root):
    (root / "state").mkdir()
    (root / "state/history.db").write_bytes(b"rubbish" * 100)
    come_and_go(node, start(state_dir=root / "state"), "job", 0)
    expect(saved("is corrupt", code=4)("usage"), 0, "job", "is corrupt")


def test_a_damaged_row_costs_only_its_own_answers(node, start, saved, root):
    come_and_go(node, agent := start(state_dir=root / "state"), "job", 0)
    agent.stop()
    with closing(sqlite3.connect(root / "state/history.db")) as db, db:
        db.executescript("UPDATE states SET data = x'00' WHERE kind = 'pod'; UPDATE holdings SET labels = '{'")
    start(state_dir=root / "state")
    expect(saved()("usage"), 0, "job")


def test_labels_that_are_no_longer_allowed_are_left_out(node, api, start, saved, cli, root, tmp_path):
    node.run(each := pod("job", gpus=[0]))
    api.put(pod_json("job", each.uid, labels={"team": "vision", "client": "acme"}))
    settings = {"state_dir": root / "state", "node_name": NODE, "pod_metadata": True, "kubeconfig": api.kubeconfig}
    agent = start(labels="team,client", **settings)
    wait_for(lambda: agent.get("job").labels)
    agent.stop()
    expect(cli("get", "job", "--from", root / "state"), 0, "team=vision")
    start(labels="team", **settings)
    saved()
    file = tmp_path / "node.snap"
    texts = [zlib.decompress(data) for (data,) in query(file, "SELECT data FROM states")]
    with ZipFile(file) as archive:
        stored = b"".join([*texts, *map(archive.read, archive.namelist())])
    assert (b"vision" in stored, b"acme" in stored) == (True, False)


def test_a_slow_caller_gets_one_moment_and_holds_nothing_up(node, start, cli, root, tmp_path):
    node.run(lasting := pod("lasting", gpus=[0]))
    start(state_dir=root / "state").stop()
    with closing(sqlite3.connect(root / "state/history.db")) as db, db:
        db.execute(NOISE)
    agent = start(state_dir=root / "state")
    client, memory = Client(agent.socket), agent.resident_mib()
    pieces = client.snapshot()
    first = wait_for(lambda: next(pieces))
    waiting = [agent.stub.GetSnapshot(pb.GetSnapshotRequest()) for _ in range(20)]

    node.delete(lasting)
    wait_for(lambda: not agent.uids())
    come_and_go(node, agent, "meanwhile", 0)
    wait_until_saved(root / "state")
    with closing(sqlite3.connect(root / "state/history.db")) as db:
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
    for call in waiting:
        call.cancel()
    (file := tmp_path / "slow.snap").write_bytes(first + b"".join(pieces))
    assert agent.resident_mib() - memory < 15
    assert query(file, "SELECT count(*) FROM states WHERE kind = 'noise'") == [(300,)]
    assert query(file, "SELECT name, until FROM holdings") == [("lasting", None)]
    expect(cli("list", "--at", "now", "--from", file), 0, "lasting")

    abandoned = client.snapshot()
    wait_for(lambda: next(abandoned))
    abandoned.close()
    assert wait_for(lambda: next(client.snapshot())).startswith(b"PK")


def test_a_caller_that_takes_nothing_loses_its_turn(node, start, root, tmp_path):
    start(state_dir=root / "state").stop()
    with closing(sqlite3.connect(root / "state/history.db")) as db, db:
        db.execute(NOISE)
    impatient = Tampering(tmp_path, "import podresources_agent.server.snapshot as s; s.STALL_SECONDS = 0.2")
    agent = start(state_dir=root / "state", env=impatient.env)
    stuck = Client(agent.socket).snapshot()
    wait_for(lambda: next(stuck))
    assert wait_for(lambda pieces=Client(agent.socket).snapshot(): next(pieces)).startswith(b"PK")  # noqa: B008
    with pytest.raises(Exception, match="its reader took nothing"):
        list(stuck)


def test_snapshots_of_a_busy_node_agree_with_themselves(node, agent, cli, tmp_path):
    async def take():
        return b"".join([piece async for piece in AsyncClient(agent.socket).snapshot()])

    files = []
    with ThreadPoolExecutor(3) as threads:
        for number in range(6):
            files.append(threads.submit(asyncio.run, take()))
            come_and_go(node, agent, f"job-{number}", 0)
    for each in files:
        (file := tmp_path / "busy.snap").write_bytes(each.result())
        now, then = (document(cli("list", *at, "--from", file, "-o", "json"))["pods"] for at in ([], ["--at", "now"]))
        lasting = query(file, "SELECT name FROM holdings WHERE until IS NULL")
        assert [each["name"] for each in now] == [each["name"] for each in then] == [name for (name,) in lasting]


def test_a_failure_keeps_the_earlier_file(agent, cli, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (file := folder / "node.snap").write_text("earlier")
    expect(cli("snapshot", "-f", folder / "none/node.snap"), 2, "cannot write")
    expect(cli("snapshot", "-f", folder), 2, "cannot write")
    expect(cli("snapshot", "-f", "/dev/full"), 2, "cannot write /dev/full")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "snapshot", "-f", "-", "--socket", agent.socket]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True)
    os.close(ours), os.close(theirs)
    assert (done.returncode, "redirect it to a file" in done.stderr) == (2, True)

    os.kill(agent.process.pid, signal.SIGSTOP)
    with pytest.raises(UnavailableError, match="stopped sending"):
        list(Client(agent.socket, timeout=0.2).snapshot())
    with subprocess.Popen([*COMMAND, "snapshot", "-f", file, "--socket", agent.socket]) as process:
        wait_for(lambda: len([*folder.iterdir()]) == 2)
        process.terminate()
    agent.close()
    expect(cli("snapshot", "-f", file), 3, "cannot connect")
    assert ([*folder.iterdir()], file.read_text()) == ([file], "earlier")


def test_a_restored_history_is_carried_on(node, start, saved, cli, root, tmp_path):
    node.run(pod("lasting", gpus=[1]))
    agent = start()
    come_and_go(node, agent, "ended", 0)
    held_since = agent.get("lasting").held_since
    before = document(saved()("usage", "-o", "json"))["rows"]
    agent.stop()
    expect(cli("restore", tmp_path / "node.snap", root / "state"), 0)
    agent = start(state_dir=root / "state")
    ended, lasting = usage(agent).rows
    assert (ended.held_seconds, agent.get("lasting").held_since) == (before[0]["held_seconds"], held_since)
    assert (lasting.held_seconds > before[1]["held_seconds"], "state-dir" in agent.problems()) == (True, False)
    expect(cli("restore", tmp_path / "node.snap", root / "state"), 2, "stop the agent")


def rewritten(file, changes):
    with ZipFile(SAMPLE) as old, ZipFile(file, "w") as new:
        for name in old.namelist():
            if (data := changes.get(name, bytes)(old.read(name))) is not None:
                new.writestr(name, data)


def manifest_with(**fields):
    return {MANIFEST: lambda data: json.dumps(json.loads(data) | fields)}


def facts_with(**fields):
    return {"0/node.json": lambda data: json.dumps(json.loads(data) | fields)}


def database(*changes):
    return lambda file: shutil.copy(copy_sample(file.with_name("state"), 2, *([each] for each in changes)), file)


WHOLE = SAMPLE.read_bytes() if SAMPLE.exists() else b""
BAD_FILES = {
    "no such file": lambda file: None,
    "is empty: the command": lambda file: file.touch(),
    "is not a snapshot": lambda file: file.write_text("error: pods not found\n"),
    "nor a copy of its history": lambda file: ZipFile(file, "w").close(),
    "is cut short": lambda file: file.write_bytes(WHOLE[:-30]),
    "is cut short: copy": lambda file: file.write_bytes(WHOLE[:10]),
    "is damaged": lambda file: file.write_bytes(WHOLE[:3000] + bytes(20) + WHOLE[3020:]),
    'is damaged ("There is no item': lambda file: rewritten(file, {"0/history/0.json": lambda data: None}),
    "is damaged (Expecting": lambda file: rewritten(file, {"0/node.json": lambda data: b"[[["}),
    "version 2, and this release reads versions up to 1": lambda file: rewritten(file, manifest_with(version=2)),
    "a node of version 2": lambda file: rewritten(file, facts_with(version=2)),
    "a history of version 3": lambda file: rewritten(file, facts_with(history_format=3)),
    "it has no history.db": lambda file: file.mkdir(),
    "not a regular file": os.mkfifo,
    "another program's database": database("PRAGMA application_id = 7"),
    "has format 3": database("PRAGMA user_version = 3"),
    "has no history yet": database("DELETE FROM progress"),
    "malformed": lambda file: file.write_bytes(SAMPLES[2].read_bytes()[:-5000]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(cli, tmp_path, cause):
    BAD_FILES[cause](file := tmp_path / "bad")
    done = cli("usage", "--from", file)
    assert (done.exit_code, done.stdout, cause in done.stderr.replace("No such", "no such")) == (2, "", True), (
        done.stderr
    )


def test_text_in_a_snapshot_stays_text(cli, tmp_path):
    missing = [{"node": "b\x1b[2J", "reason": "NEW", "message": "\x1b[2J", "fix": ""}]
    rewritten(file := tmp_path / "odd.snap", manifest_with(nodes=[{"name": "a\x1b[2J", "time": 1e9}], missing=missing))
    for arguments in (["list"], ["doctor"], ["list", "--node", "a\x1b[2J"]):
        output = cli(*arguments, "--from", file).output
        assert ("\x1b" in output, r"\x1b[2J" in output) == (False, True)


@pytest.mark.parametrize("line", ["watch", "topology -w", "list --socket /x", "list --node-selector a=b"])
def test_what_needs_an_agent_is_refused(cli, line):
    expect(cli(*line.split(), "--from", SAMPLE), 2, "cannot be")


def test_a_backup_outlasts_a_corrupt_history_and_is_restored_as_the_manual_says(node, start, cli, root, tmp_path):
    state, backup = root / "state", tmp_path / "backup.snap"
    come_and_go(node, agent := start(state_dir=state), "old", 0)
    expect(cli("snapshot", "-f", backup), 0)
    good = backup.read_bytes()
    agent.stop()
    (state / "history.db").write_bytes(b"rubbish" * 100)
    agent = start(state_dir=state)
    expect(cli("snapshot", "-f", "-"), 4)
    expect(cli("snapshot", "-f", backup), 4, "was kept", "is corrupt")
    (incomplete,) = tmp_path.glob("backup-incomplete-*.snap")
    assert backup.read_bytes() == good
    expect(cli("restore", incomplete, tmp_path / "part"), 4, "is corrupt")
    agent.stop()

    (state / "history.db").unlink()
    come_and_go(node, agent := start(state_dir=state), "new", 0)
    script = re.search(r"sh -ec '(.*?)'", (REPOSITORY / "docs/history.md").read_text(), re.S)[1]
    script = script.replace("/var/lib/podresources-agent", str(state)).replace("podresources-agent r", '"$@" r')
    subprocess.run(["sh", "-ec", script, "sh", *COMMAND], input=good, check=True)
    come_and_go(node, agent, "meanwhile", 0)
    agent.stop()
    agent = start(state_dir=state)
    assert ([row.name for row in usage(agent).rows], "state-dir" in agent.problems()) == (["old"], False)


@pytest.mark.parametrize("page", [b"[[[", b"7", b'{"table": "gaps", "columns": ["cause"], "rows": [[1]]}'])
def test_a_damaged_page_is_not_restored(cli, tmp_path, page):
    rewritten(file := tmp_path / "bad", {"0/history/1.json": lambda data: page})
    expect(cli("restore", file, tmp_path / "state"), 2, "is damaged")
    assert list((tmp_path / "state").iterdir()) == []


def test_what_a_later_release_adds_is_ignored(cli, tmp_path):
    def widened(data):
        page = json.loads(data)
        return json.dumps(page | {"columns": ["new", *page["columns"]], "rows": [[0, *row] for row in page["rows"]]})

    def with_new_state(data):
        reply = pb.GetAllocatableResourcesResponse.FromString(data)
        reply.dra_devices[0].state = 99
        return reply.SerializeToString()

    with ZipFile(SAMPLE) as archive:
        changes = {name: widened for name in archive.namelist() if re.match("0/(history/|holdings)", name)}
    rewritten(file := tmp_path / "later", changes | {"0/replies/GetAllocatableResources.pb": with_new_state})
    for arguments in (["usage"], ["who", "nvidia0"]):
        expect(done := cli(*arguments, "--from", file), 0)
        assert done.stdout == cli(*arguments, "--from", SAMPLE).stdout
    expect(cli("free", "-o", "wide", "--from", file), 0)


def test_a_copy_that_lacks_saves_says_so(node, start, cli, root, tmp_path):
    start(state_dir=root / "state").stop()
    agent = start(state_dir=root / "state")
    node.run(pod("second", gpus=[1]))
    wait_for(agent.uids)
    wait_until_saved(root / "state")
    agent.close()
    shutil.copytree(root / "state", copy := tmp_path / "copy")
    (link := tmp_path / "link.db").symlink_to(copy / "history.db")
    expect(done := cli("who", "GPU-1", "--from", link), 0, "second")
    assert "the copy" not in done.stderr
    expect(cli("usage", "--by", "label:team", "--from", copy), 4, "for the node, so")
    expect(cli("get", "--container-id", "123456789012", "--from", copy), 3, "the file has no container IDs")
    (copy / "history.db-wal").unlink()
    assert "the copy lacks the last" in cli("who", "GPU-1", "--from", link).stderr
    (copy / "heartbeat").unlink()
    assert "without a heartbeat" in cli("list", "--from", copy).stderr
