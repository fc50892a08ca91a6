"""Labels and workloads in usage, in the counter, in the log, and across a restart."""

import json
from dataclasses import replace

from grpc import StatusCode

from podresources_agent.history.meter import Account
from podresources_agent.history.queries import UsageQuery
from podresources_agent.model.api_pod import Owner, Resize
from podresources_agent.model.labels import UNKNOWN_LABELS
from tests.support.apiserver import NODE, FakeApiServer, pod_json
from tests.support.history import usage
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import GPU, pod
from tests.support.virtual_history import VirtualHistory
from tests.support.waiting import error_of, wait_for


def described(each, owner=None, **labels):
    return replace(each, labels=tuple(sorted(labels.items())), owner=owner, resize=Resize())


def by_team(history, now, selector=""):
    rows = history.rows(now, by="LABEL", label="team", selector=selector)
    return {None if row.detail else row.name: row.seconds for row in rows}


def test_selectors_and_the_row_without_a_value():
    history = VirtualHistory()
    pods = (
        pod(f"p{number}", namespace=f"ns{number}", gpus=range(10 * number, 10 * number + 2**number))
        for number in range(4)
    )
    labels = {"team": "ml", "tier": "a"}, {"team": "ml"}, {"team": ""}, {}
    history.at(1, *(described(each, **its) for each, its in zip(pods, labels, strict=True)))
    assert list(by_team(history, 2).items()) == [("", 4), ("ml", 3), (None, 8)]
    totals = {"team=ml": 3, "team!=ml": 12, "team": 7, "!team": 8, "team in (ml,x),!tier": 2, "team notin (,ml)": 8}
    assert {
        text: sum(row.seconds for row in history.rows(2, by="NAMESPACE", selector=text)) for text in totals
    } == totals


def test_a_label_that_is_learnt_counts_from_the_start_and_one_that_changes_divides_the_usage():
    history, a = VirtualHistory(), pod("a", gpus=[0])
    history.at(10, a)
    history.at(12, described(a, team="ml"))
    history.at(20, described(a, team="web"))
    history.at(25, described(a, team="web"), stale=True)
    history.at(27, described(a), stale=True)
    history.at(30, described(a))
    assert by_team(history, 34) == {"ml": 10, "web": 10, None: 4}
    assert history.usage(34) == {("a", GPU): 24}


def test_the_counter_counts_each_second_once_when_labels_come_after_a_scrape():
    history, a = VirtualHistory(), pod("a", gpus=[0])
    history.at(10, a)
    assert list(history.counted(11).values()) == [1]
    history.at(12, described(a, team="ml"))
    history.at(15)
    assert {each.labels: total for each, total in history.counted(20).items()} == {
        (("labels_unknown", "true"),): 1,
        (("label_team", "ml"),): 4,
    }


def test_a_pod_that_turns_out_to_have_no_labels_counts_each_second_once():
    history, a = VirtualHistory(), pod("a", gpus=[0])
    history.at(10, a)
    history.counted(11)
    history.at(12, described(a))
    history.at(15)
    assert list(history.counted(20).values()) == [1, 4]


def test_pods_whose_labels_look_the_same_in_a_metric_share_an_account():
    history = VirtualHistory()
    labels = {"a.b": "x"}, {"a-b": "x"}, {}, {"team": ""}, {"a.b": "x", "a-b": "y"}
    history.at(10, *(described(pod(f"p{n}", gpus=[n]), **each) for n, each in enumerate(labels)))
    totals = history.counted(11)
    assert {each.labels: total for each, total in totals.items()} == {(("label_a_b", "x"),): 2, (): 3}


def test_a_label_that_is_learnt_while_another_changes_counts_from_the_start():
    first, a = VirtualHistory(), pod("a", gpus=[0])
    first.at(10, described(a, app="x"))
    history = first.restarted(last_seen=100)
    history.at(105, described(a, team="ml"))
    assert (by_team(history, 110), by_team(history, 110, "app=x")) == ({"ml": 100}, {"ml": 95})


def test_labels_that_come_for_a_pod_in_doubt_do_not_put_its_gap_on_the_counter():
    history, a = VirtualHistory(), pod("a", gpus=[0])
    history.at(10, a)
    history.at(20, a, stale=True)
    history.at(100, a, in_doubt=[a])
    history.counted(100.5)
    history.at(101, described(a, team="ml"), in_doubt=[a])
    history.at(102)
    assert sum(history.counted(110).values()) == 10


def test_a_label_that_changed_in_a_gap_costs_a_pod_in_doubt_no_usage():
    history, a = VirtualHistory(), pod("a", gpus=[0])
    history.at(10, described(a, team="ml"))
    history.at(20, described(a, team="web"), stale=True)
    history.at(500, described(a, team="web"), in_doubt=[a])
    history.at(501, described(a, team="web"))
    assert (history.usage(510), by_team(history, 510)) == ({("a", GPU): 500}, {"ml": 491, "web": 9})


def test_the_counter_forgets_what_has_been_idle_for_a_day_although_it_is_scraped():
    history, lasting = VirtualHistory(), pod("lasting", gpus=[1])
    meter = history.recorder.meter
    history.at(1, lasting, pod("short", gpus=[0]))
    for day in range(0, 6, 2):
        for number in range(100):
            history.at(now := day * 86400 + 2 + number, lasting, pod("p", namespace=f"ns-{day}-{number}", gpus=[0]))
            meter.read(now + 0.5)
        history.at(now + 1, lasting)
        assert len(meter.read(now + 2)) == 101
    assert meter.read(now + 2 * 86400) == {
        Account("default", GPU, False, (UNKNOWN_LABELS,)): (now + 2 * 86400, 0, now + 2 * 86400)
    }


def test_the_counter_keeps_only_the_latest_idle_series():
    history = VirtualHistory()
    for number in range(1, 2102):
        history.at(number, described(pod("p", gpus=[0]), job=str(number)))
    assert sorted(int(each.labels[0][1]) for each in history.counted(2102)) == list(range(101, 2102))


def test_a_workload_stands_for_all_of_its_replica_sets():
    history = VirtualHistory()
    owners = [Owner("apps/v1", "ReplicaSet", f"web-{n}", "u", "web") for n in range(2)] + [
        Owner("", "Job", "j", ""),
        None,
    ]
    history.at(1, *(described(pod(f"p{n}", gpus=[n]), owner) for n, owner in enumerate(owners)))
    assert {row.name: row.seconds for row in history.rows(2, by="WORKLOAD")} == {"": 1, "Deployment/web": 2, "Job/j": 1}
    assert len(history.rows(2, by="OWNER")) == 4


def test_a_label_that_is_not_collected_is_refused_with_the_fix(node, start):
    agent = start(labels="app,example.com/*")
    for request, fix in (
        ({"by": "LABEL", "label": "team"}, "add team to"),
        ({"label_selector": "app=x"}, "pod-metadata"),
    ):
        error = error_of(usage, agent, **request)
        assert (error.code(), fix in error.details()) == (StatusCode.INVALID_ARGUMENT, True)


def test_a_label_is_unknown_for_pods_that_ended_before_it_was_allowed():
    def unknown(since):
        with history.past() as past:
            return [name for name in ("app", "team") if past.is_label_unknown(name, UsageQuery(since, 40))]

    history = VirtualHistory()
    history.database.allow_labels(["a*"], 1)
    history.at(10, described(pod("early", gpus=[0])))
    history.at(15)
    history.database.allow_labels(["a*", "team"], 20)
    history.at(25, described(pod("late", gpus=[0])))
    history.at(30)
    assert (unknown(0), unknown(15)) == (["team"], [])
    history.at(35, pod("never-described", gpus=[0]))
    assert unknown(15) == ["app", "team"]


def test_a_state_directory_that_opens_late_gives_a_pod_its_labels_and_its_owner_back():
    first, a = VirtualHistory(), pod("a", gpus=[0])
    first.at(10, described(a, Owner("", "Job", "j", ""), team="ml"))
    second = VirtualHistory()
    second.at(20, a)
    second.recorder.resume(first.restarted(last_seen=15).recorder.awaited, (), 15)
    second.at(30)
    assert (by_team(second, 31), [row.owner for row in second.rows(31)]) == ({"ml": 20}, ["Job/j"])


def changes(agent):
    return [line for line in map(json.loads, agent.log().splitlines()) if "event" in line]


def test_labels_outlast_a_restart_and_the_log_has_one_true_line_for_each_change(node, start, root, tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d8f", "uid": "r", "controller": True}
    metadata = {"labels": {"team": "ml", "pod-template-hash": "5d8f", "secret": "x"}, "ownerReferences": [owner]}
    lasting, ending, late = pod("lasting", cpus=[2, 3]), pod("ending", gpus=[0]), pod("late", gpus=[1])
    with FakeApiServer(tmp_path) as api:
        for each in (lasting, ending, late):
            node.run(each)
            api.put(pod_json(each.name, each.uid, **metadata))
        settings = {"pod_metadata": True, "kubeconfig": api.kubeconfig, "node_name": NODE, "labels": "team"}
        settings |= {"state_dir": root / "state", "log_format": "json", "metrics_address": ANY_PORT}
        first = start(**settings)
        assert [dict(each.labels) for each in first.list().pods] == [{"team": "ml"}] * 3
        assert [line["event"] for line in changes(first)] == ["found"] * 3
        first.stop()
    node.delete(ending)
    node.run(pod("new", gpus=[0]))

    agent = start(**settings)  # The API server is down now.
    mirror = agent.watch()
    assert (dict(agent.get("lasting").labels), agent.get("lasting").owner.name) == ({"team": "ml"}, "web-5d8f")
    node.delete(late)
    [deleted] = mirror.wait_for_changes(1)
    assert dict(deleted.pod.labels) == {"team": "ml"}
    lines = wait_for(lambda: len(changes(agent)) == 3 and changes(agent))
    assert [(line["event"], line["pod"]) for line in lines] == [
        ("released", "ending"),
        ("acquired", "new"),
        ("released", "late"),
    ]
    assert {name: lines[0][name] for name in ("node", "namespace", "uid", "cpus", "devices", "labels")} == {
        "node": NODE,
        "namespace": "default",
        "uid": ending.uid,
        "cpus": [],
        "devices": [{"resource": GPU, "count": 1, "ids": ["GPU-0"]}],
        "labels": {"team": "ml"},
    }
    reply = usage(agent, by="LABEL", label="team", resource_name=GPU)
    assert [row.label_value if row.HasField("label_value") else None for row in reply.rows] == ["ml", None]
    assert (reply.labels_unknown, "label team is not on record" in reply.caveat) == (True, True)
    assert {row.workload for row in usage(agent, by="WORKLOAD", label_selector="team=ml").rows} == {"Deployment/web"}
    series = [each.labels for each in Scrape(agent).samples if each.name == "podresources_held_seconds_total"]
    assert {(each["resource"], each.get("label_team"), each.get("labels_unknown")) for each in series} == {
        ("cpu", "ml", None),
        (GPU, "ml", None),
        (GPU, None, "true"),
    }
