import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api import agent_pb2_grpc
from podresources_agent.logs import Problems, Source, reason
from podresources_agent.model.causes import CauseType
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.sources.faults import report_faults
from tests.support.agent import run_command
from tests.support.apiserver import NODE, FakeApiServer, pod_json
from tests.support.pods import pod


@pytest.fixture
def doctor(root, node, cli):
    node.install(two_socket_machine())
    node.run(pod("web"))

    def examine(*flags):
        result = cli("doctor", "--host-root", root, "-o", "json", *flags)
        findings = json.loads(result.stdout)["findings"]
        assert result.exit_code == any(finding["level"] == "fail" for finding in findings)
        return {finding["source"]: " ".join(finding.values()) for finding in findings}

    return examine


def test_a_problem_is_in_the_report_and_not_logged_beside_it(root, node):
    (node.kubelet_root / "cpu_manager_state").write_text("{")
    result = run_command("doctor", "--host-root", root)
    assert "cpu_manager_state" in result.stdout
    assert (result.returncode, result.stderr) == (1, "")


def test_without_the_daemon_and_then_without_kubelet(root, node, doctor, cli):
    for name in ("bootstrap-kubeconfig", "config.json"):
        (node.kubelet_root / name).write_text("secret")
    found = doctor()
    assert [text for text in found.values() if text.startswith("fail")] == []
    assert "pod-metadata is off" in found["labels"]
    assert found["credentials"].startswith("warn credentials pods/, bootstrap-kubeconfig, config.json can be read")
    assert found["daemon"].startswith("warn")
    assert "not to kubelet's" in doctor("--socket", node.kubelet.socket)["daemon"]

    node.kubelet.stop()
    shutil.rmtree(node.container_logs)
    shutil.rmtree(node.kubelet_root / "pods")
    for name in ("bootstrap-kubeconfig", "config.json"):
        (node.kubelet_root / name).unlink()
        (node.kubelet_root / name).symlink_to("/dev/null")
    found = doctor()
    assert [found[source].split()[0] for source in ("kubelet", "container-logs", "credentials")] == [
        "fail",
        "fail",
        "ok",
    ]
    assert "--container-logs-dir" in cli("doctor", "--host-root", root).stdout


def test_what_only_the_daemon_sees(root, doctor, start):
    start(pod_logs_dir=root / "elsewhere")
    found = doctor("--node-name", "node-b")
    assert "the daemon says: cannot read" in found["pod-logs"]
    assert "the daemon's node name is node-a" in found["settings"]


def test_why_labels_are_empty(doctor, tmp_path):
    with FakeApiServer(tmp_path) as server:
        server.put(pod_json("web", labels={"app": "web"}))
        flags = ["--pod-metadata=true", f"--kubeconfig={server.kubeconfig}", f"--node-name={NODE}"]
        assert "--labels is not set" in doctor(*flags)["labels"]
        assert "serving app" in doctor(*flags, "--labels=app")["labels"]
        assert doctor(*flags, "--node-name=other")["node-name"].startswith("fail")
        server.forbid("watch")
        assert "RBAC" in doctor(*flags)["api-server"]


def test_an_unreachable_api_server_gets_no_advice_about_rbac(doctor, start, tmp_path):
    with FakeApiServer(tmp_path) as server, socket.socket() as closed:
        # The port is ours, but nothing listens on it. Its number has the digits of 403 Forbidden.
        port = next(port for port in range(40300, 40400) if _binds(closed, port))
        kubeconfig = tmp_path / "unreachable"
        kubeconfig.write_text(re.sub(r"(?<=127.0.0.1:)\d+", str(port), server.kubeconfig.read_text()))
        agent = start(pod_metadata=True, kubeconfig=kubeconfig)
        agent.wait_for_problem("api-server", "cannot reach")
        for flags in ([], ["--pod-metadata=true", f"--kubeconfig={kubeconfig}"]):
            text = doctor(*flags)["api-server"]
            assert (f":{port}" in text, "NetworkPolicy" in text, "RBAC" in text) == (True, True, False)


def _binds(listener, port):
    try:
        listener.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


def test_words_in_a_path_do_not_pick_the_fix(root, doctor):
    text = doctor("--pod-logs-dir", root / "permission denied")["pod-logs"]
    assert ("--pod-logs-dir" in text, "runAsUser" in text) == (True, False)


def test_a_denied_file_among_many_gives_its_type_to_the_problem():
    problems, source = Problems(), Source("topology", "")
    report_faults(problems, source, {"a": "permission denied"})
    assert problems.cause_types[source] is CauseType.OTHER
    report_faults(problems, source, {"a": "empty", "b": reason(PermissionError(13, "Permission denied"))})
    assert problems.cause_types[source] is CauseType.PERMISSION_DENIED


@pytest.mark.parametrize(
    ("cause_type", "fix"), [(0, "is healthy"), (999, "is healthy"), (pb.Problem.FORBIDDEN, "use RBAC")]
)
def test_a_daemon_of_another_version_gets_the_general_fix(root, doctor, cause_type, fix):
    class Daemon(agent_pb2_grpc.PodResourcesServicer):
        def GetStatus(self, request, context):
            problem = pb.Problem(source="api-server", cause="403 Forbidden", cause_type=cause_type)
            return pb.GetStatusResponse(ready=True, problems=[problem])

        def List(self, request, context):
            return pb.ListResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    agent_pb2_grpc.add_PodResourcesServicer_to_server(Daemon(), server)
    server.add_insecure_port(f"unix:{root}/other.sock")
    server.start()
    try:
        assert fix in doctor("--socket", root / "other.sock")["api-server"]
    finally:
        server.stop(None).wait()
