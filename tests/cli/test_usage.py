"""`usage` on one node, through the real daemon."""

import csv

import pytest
import yaml

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.billing.bill import Bill, Question
from podresources_agent.cli.billing.coverage import timestamp
from podresources_agent.cli.render.usage import usage_csv
from tests.cli.older_agent import older_agent
from tests.support.apiserver import NODE, FakeApiServer, pod_json
from tests.support.past import settled
from tests.support.plugin import document, expect, rows
from tests.support.pods import GPU, pod
from tests.support.waiting import wait_for


def cells(result):
    return list(csv.DictReader(result.stdout.splitlines()))


def test_pods_that_have_ended_are_billed_and_named_as_holders(node, agent, cli):
    mirror = agent.watch()
    for count, name in enumerate(("=cmd()", "007", "plain")):
        node.run(each := pod(name, gpus=[0]))
        mirror.wait_for_changes(2 * count + 1)
        node.delete(each)
        mirror.wait_for_changes(2 * count + 2)
    bill = cli("usage", "-o", "csv")
    assert bill.stdout.startswith("namespace,name,uid,owner,resource_name,unit,held_seconds,partial,physical_seconds\n")
    assert [(row["name"], row["unit"], row["partial"]) for row in cells(bill)] == [
        (name, "device", "false") for name in ("'007", "'=cmd()", "plain")
    ]
    expect(cli("usage", "--by", "namespace"), 0, "on node node-a.", f"default {GPU} device")
    expect(cli("usage", "--by", "owner"), 0, "no pod has a known owner")
    assert cli("who", "GPU-0", "--since", "1h").stdout.count("default/") == 3
    nobody = cli("who", "GPU-0").stdout
    assert (nobody.count("default/"), "Last held by" in nobody, "default/plain" in nobody) == (1, True, True)
    assert cli("who", "GPU-0", "--until", "1h").exit_code == 3
    assert cli("who", "GPU-0", "--at", "1m", "--since", "2m").exit_code == 2


def test_even_a_bill_without_rows_is_marked_as_partial(agent, cli):
    asked = "usage", "--since", "1w"
    expect(cli(*asked), 4, "PARTIAL: part of the period is not on record", "had not started recording yet")
    assert [(row["held_seconds"], row["partial"]) for row in cells(cli(*asked, "-o", "csv"))] == [("0.000", "true")]
    for output in ("json", "yaml"):
        result = cli(*asked, "-o", output)
        assert (result.exit_code, yaml.safe_load(result.stdout)["partial"]) == (4, True)
    assert cells(cli("usage", "-o", "csv")) == []


def test_a_short_outage_is_reported_in_seconds_and_leaves_the_exit_code_alone_once_it_has_ended(node, agent, cli):
    node.kubelet.stop()
    agent.wait_until_stale()
    expect(cli("usage"), 4, "PARTIAL", "kubelet was down")
    node.kubelet.start()
    agent.wait_until_stale(False)
    result = cli("usage", "-o", "json")
    expect(result, 0, "kubelet was down", "short outages of")
    assert (document(result)["partial"], document(result)["outage_seconds"] > 0) == (False, True)


def test_labels_and_workloads(node, start, cli, tmp_path):
    def replica(suffix):
        owner = {"kind": "ReplicaSet", "name": f"web-{suffix}", "controller": True}
        return {"labels": {"team": "ads", "pod-template-hash": suffix}, "ownerReferences": [owner]}

    metadata = [replica("5d8f"), replica("7c9b"), {"labels": {"team": ""}}, {}]
    with FakeApiServer(tmp_path) as api:
        for number, fields in enumerate(metadata):
            node.run(each := pod(f"pod-{number}", gpus=[number]))
            api.put(pod_json(each.name, each.uid, **fields))
        agent = start(pod_metadata=True, kubeconfig=api.kubeconfig, labels="team", node_name=NODE)
        wait_for(lambda: sum(len(each.labels) for each in agent.list().pods) == 3)
        since, until = settled(agent), settled(agent)
        asked, seconds = ("usage", "--since", since, "--until", until), (until - since).total_seconds()

        def gpus(field, *options):
            listed = document(cli(*asked, *options, "-o", "json"))["rows"]
            return {row.get(field): pytest.approx(row["held_seconds"] / seconds, abs=0.1) for row in listed}

        assert gpus("label_value", "--by", "label:team") == {"ads": 2, "": 1, None: 1}
        assert gpus("workload", "--by", "workload") == {"Deployment/web": 2, "": 2}
        assert gpus("name", "-l", "team notin (ads)") == {"pod-2": 1, "pod-3": 1}
        assert [row[0] for row in rows(cli(*asked, "--by", "label:team"))[2:]] == ["TEAM", "-", "ads", "<none>"]
        by_team = cells(cli(*asked, "--by", "label:team", "-o", "csv"))
        assert [row["label_team"] for row in by_team] == ["", "ads", "<none>"]
        for uncollected in (("--by", "label:app"), ("-l", "app=web")):
            expect(cli("usage", *uncollected), 2, "app", "labels")


def test_an_older_agent_is_named_and_bad_questions_are_refused(root, cli):
    with older_agent(root / "run/agent.sock"):
        expect(cli("usage"), 0, "on node old.")
        for newer in (("--by", "workload"), ("--by", "label:team"), ("-l", "team=ml")):
            expect(cli("usage", *newer), 3, "the daemon is too old")
    expect(cli("usage", "--by", "team"), 2, "label:NAME")
    expect(cli("usage", "--by", "label:a b"), 2, "the name of a label")
    expect(cli("usage", "-l", "team in a"), 2, "expected a label selector")


def test_what_a_spreadsheet_would_change_is_marked_as_text():
    odd, plain = ["1-dec-25", "1e5", "9am", "mar-1", "sept2", "true"], ["3d-render", "marketing-1", "may"]
    listed = [pb.UsageRow(namespace=name, owner="Job/a;=1+1", label_value=name) for name in odd + plain]

    def table(question):
        bill = Bill(question, timestamp(0), timestamp(1), {"a": pb.GetUsageResponse(rows=listed)}, {}, is_many=False)
        return list(csv.DictReader(usage_csv(bill).splitlines()))

    expected = {*(f"'{name}" for name in odd), *plain}
    assert {row["namespace"] for row in table(Question("owner"))} == expected
    assert {row["label_team"] for row in table(Question("label", "team"))} == expected
    assert table(Question("owner"))[0]["owner"] == r"Job/a\x3b=1+1"
