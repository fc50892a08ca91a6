"""The stored formats, the migration between them, and the limits on size and age."""

import os
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history import rows
from podresources_agent.history.database import Database, Limits
from podresources_agent.history.directory import StateDirectory
from podresources_agent.history.errors import StorageError
from podresources_agent.history.records import Segment
from podresources_agent.model.api_pod import Owner
from podresources_agent.model.devices import Device
from podresources_agent.model.dra import Traits
from tests.support.dra import claim, device
from tests.support.history import causes, epoch, usage, who
from tests.support.pods import GPU, pod
from tests.support.virtual_history import VirtualHistory

# Never change a released sample. A new format gets a new one beside it.
SAMPLES = {number: Path(__file__).with_name(f"format-{number}.db") for number in (1, 2)}
START = 1_700_000_000
LASTING = "11111111-1111-4111-8111-111111111111"


def open_directory(path, size=1 << 20, age=1e9):
    return closing(StateDirectory(path, size, age, Segment(1000, 0)))


def copy_sample(directory, number, *changes):
    directory.mkdir(exist_ok=True)
    shutil.copy(SAMPLES[number], path := directory / "history.db")
    with closing(sqlite3.connect(path)) as db, db:
        for change in changes:
            db.execute(*change)
    return path


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return [db.execute("PRAGMA user_version").fetchone(), *db.iterdump()]


def state(kind, key, since, until, message):
    row = kind, key, START + since, until and START + until, zlib.compress(message.SerializeToString())
    return "INSERT INTO states VALUES (?, ?, ?, ?, ?)", row


@pytest.mark.parametrize("number", SAMPLES)
def test_each_format_opens(node, start, root, number):
    copy_sample(root / "state", number)
    node.run(pod("lasting", uid=LASTING, cpus=[2, 3], gpus=[0]))
    agent = start(state_dir=root / "state")
    reply = usage(agent, until=START + 110)
    assert [(r.name, r.owner, r.resource_name, r.shared, r.held_seconds) for r in reply.rows] == [
        ("claimant", "", "gpu.example.com", True, 30),
        ("lasting", "", "cpu", False, 220),
        ("lasting", "", GPU, False, 110),
        ("replicas", "Job/train", GPU, True, 40),
    ]
    assert causes(reply) == ["KUBELET_DOWN", "AGENT_DOWN"]
    assert epoch(agent.get("lasting").held_since) == START
    assert [each.claim for each in who(agent, "gpu-0", at=START + 20).holdings] == ["c"]
    assert "state-dir" not in agent.problems()


def test_the_migration_moves_labels_rejections_and_what_was_dropped(tmp_path):
    owner = pb.Owner(api_version="batch/v1", kind="Job", name="train", uid="j")
    ended = pb.Pod(namespace="default", name="replicas", uid="22222222-2222-4222-8222-222222222222")
    lasting = pb.Pod(namespace="default", name="lasting", uid=LASTING, labels={"team": "web"}, owner=owner)
    lasting.containers.add(memory=[pb.Memory(type="memory", size_bytes=5, numa_nodes=[1])])
    copy_sample(
        tmp_path,
        1,
        state("pod", "default/replicas", 11, 12, pb.Pod.FromString(ended.SerializeToString() + labelled("ml"))),
        state("pod", "default/replicas", 12, 30, ended),
        state("pod", "default/lasting", 60, None, lasting),
        state("rejection", "ns/r", 20, 20, pb.Rejection(namespace="ns", name="r", uid="u")),
        ("UPDATE progress SET dropped_until = ?", [START + 5]),
        ("UPDATE pods SET last_seen = ?", [START + 90]),
    )
    with open_directory(tmp_path) as directory:
        db = directory.database
        assert db.execute("SELECT DISTINCT name, labels, until - ?, live FROM holdings", [START]).fetchall() == [
            ("replicas", '{"team":"ml"}', 30, 0),
            ("claimant", None, 40, 0),
            ("lasting", '{"team":"web"}', 90, 1),
        ]
        assert db.execute("SELECT namespace, name, uid, seen FROM rejections").fetchall() == [
            ("ns", "r", "u", START + 20)
        ]
        assert dict(db.execute("SELECT * FROM dropped")) == dict.fromkeys(rows.DROPPED, START + 5)
        [record] = db.pods.values()
        assert (record.labels, record.owner) == ((("team", "web"),), Owner("batch/v1", "Job", "train", "j"))
        assert [(each.size_bytes, each.numa_nodes) for each in record.memory] == [(5, (1,))]


def labelled(team):
    return pb.Pod(labels={"team": team}).SerializeToString()


# The daemon kills itself when SQLite begins the migration's last index, after rows have been changed and spilled.
KILLED_MIDWAY = """
import os, sqlite3
def connect(*arguments, real=sqlite3.connect, **options):
    db = real(*arguments, **options)
    db.set_trace_callback(lambda statement: "rejections_by_time" in statement and os.kill(os.getpid(), 9))
    return db
sqlite3.connect = connect
"""


def test_a_daemon_that_is_killed_in_the_migration_leaves_format_1_whole(node, start, root, tmp_path):
    more = """
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
        INSERT INTO holdings
        SELECT 'many', 'p' || i, 'u' || i, '', '', 'cpu', '{"cpus":["1"]}', 1, 0, 0, ?1, 0, ?1 + 1, 0 FROM n"""
    before = dump(path := copy_sample(root / "state", 1, (more, [START])))
    (tmp_path / "sitecustomize.py").write_text(KILLED_MIDWAY)
    flags = [f"--host-root={root}", f"--socket={root}/killed.sock", f"--state-dir={path.parent}", "--metrics-address="]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    killed = subprocess.run([sys.executable, "-m", "podresources_agent", "serve", *flags], env=environment, timeout=60)
    assert killed.returncode == -9
    assert path.with_name("history.db-wal").stat().st_size > 100_000, "the migration had written nothing"
    shutil.copytree(path.parent, tmp_path / "copy")
    assert dump(tmp_path / "copy/history.db") == before
    reply = usage(start(state_dir=path.parent), namespace="many", by="NAMESPACE")
    assert [row.held_seconds for row in reply.rows] == [20000]


def test_every_way_to_a_database_gives_one_schema_and_the_manual_has_its_columns(tmp_path):
    def schema(db):
        columns = db.execute("SELECT t.name, c.cid, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c")
        return sorted(columns), sorted(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'index'"))

    new = schema(Database.in_memory(Limits(1 << 20), 0))
    for number in SAMPLES:
        with open_directory(copy_sample(tmp_path / str(number), number).parent) as directory:
            assert schema(directory.database) == new, "a change of the schema needs a new format, and a migration"
    manual = (Path(__file__).parents[2] / "docs/history.md").read_text()
    for table, _, column, _ in new[0]:
        assert any(line.startswith(f"| `{table}`") and f"`{column}`" in line for line in manual.splitlines())


def test_the_files_stay_within_their_size_and_lose_states_before_holdings(tmp_path):
    limit, dropped = 256 << 10, []
    with open_directory(tmp_path, limit) as directory:
        history = VirtualHistory(directory.database)
        for number in range(1, 600):
            history.at(number, pod(f"p{number}", gpus=[0]))
            if number % 20 == 0:
                history.save()
                assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= limit
                dropped.append(dict(history.database.execute("SELECT * FROM dropped")))
        kept = sorted(int(row.name[1:]) for row in history.rows(600))
    assert any(each.keys() == {"states"} for each in dropped)
    assert all(each["states"] >= each["holdings"] for each in dropped if "holdings" in each)
    assert 100 < len(kept) < 500
    assert kept == list(range(kept[0], 600))


def test_present_states_that_exceed_the_limit_do_not_empty_the_bill():
    history = VirtualHistory(Database.in_memory(Limits(256 << 10), 0))
    idle = [pod(f"{'idle' * 20}-{number}") for number in range(600)]
    for number in range(1, 11):
        history.at(number, *idle, pod(f"p{number}", gpus=[0]))
    assert len(history.rows(11)) == 10
    assert history.size() > 256 << 10


def test_a_thing_is_found_by_all_its_names():
    history, traits = VirtualHistory(), Traits(uuid="GPU-u", pci_address="0000:81:00.0")
    history.at(
        1,
        pod("cpus", cpus=[2, 13]),
        pod("odd", devices=[Device(GPU, 'Gé"::0')]),
        pod("nic", devices=[Device("nic", "0000:4A:00.1")]),
        pod("dra", claims=[claim("c", replace(device("x"), traits=traits))]),
        pod("large", devices=[Device(GPU, f"GPU-Big::{number}") for number in range(500)]),
    )
    history.at(2)
    found = {"cpu2": "cpus", "cpu3": "", "cpu:0-99": "cpus", 'Gé"': "odd", "4a:00.1": "nic", "PCI:0000:81:00": "dra"}
    found |= {"GPU-u": "dra", "GPU-Big::77": "large"}
    names = {text: "".join(each.holding.pod.name for each in history.report(text, 0.5, 3).holdings) for text in found}
    assert names == found


def test_damage_inside_the_file_is_found_before_anything_is_written(tmp_path):
    content = bytearray(SAMPLES[1].read_bytes())
    content[3 * 4096 : 5 * 4096] = b"\xff" * 8192
    (tmp_path / "history.db").write_bytes(content)
    with pytest.raises(StorageError, match="is corrupt"):
        open_directory(tmp_path)
    assert (tmp_path / "history.db").read_bytes() == content


@pytest.mark.parametrize("number", SAMPLES)
@pytest.mark.parametrize(
    "damage", ["pods SET held_since = 1e300", "holdings SET since = -1e300", "progress SET uptime = 'x'"]
)
def test_a_damaged_time_is_not_taken_over(tmp_path, number, damage):
    content = (path := copy_sample(tmp_path, number, [f"UPDATE {damage}"])).read_bytes()
    with pytest.raises(StorageError, match="is corrupt"):
        open_directory(tmp_path)
    assert path.read_bytes() == content


def test_time_that_format_1_recorded_as_skipped_ages_nothing():
    history = VirtualHistory(Database.in_memory(Limits(1 << 20, age=25), 0))
    history.database.execute("INSERT INTO gaps VALUES (10, 1010, 'clock-step'), (1020, 2020, 'clock-step')")
    for now, pods in ((1, [pod("old", gpus=[0])]), (2, []), (8, [pod("recent", gpus=[0])]), (9, []), (2030, [])):
        history.at(now, *pods)
    assert [row.name for row in history.rows(2030)] == ["recent"]
