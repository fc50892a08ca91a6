"""The values that every chart has, and the combinations that are refused or warned about."""

import json
import shutil

import pytest
import yaml

from tests.deploy.chart import CHART, EVERYTHING, helm, mounts, needs_helm, pod_spec, render, rendered, settings
from tests.deploy.pins import ROOT

pytestmark = needs_helm

ON, OFF = {"enabled": True}, {"enabled": False}
TLS = {"enabled": True, "secretName": "serving"}
MUTUAL_TLS = TLS | {"clientCA": {"secretName": "scrapers", "key": "tls.crt"}}
SELECTOR = {"app.kubernetes.io/name": "podresources-agent", "app.kubernetes.io/instance": "release-name"}


def test_the_released_values_render_as_the_defaults_do():
    released = yaml.safe_load((ROOT / "tests/deploy/released-values.yaml").read_text())
    released["image"]["repository"] = "registry.invalid/agent"
    assert render(**released) == render()
    assert settings(pod_spec(metrics={"port": 9481})).probe_address is None


def test_a_block_left_empty_is_refused_by_its_name_unless_it_can_do_without_values():
    """A key whose entries are all commented out is null, and helm then drops its defaults."""
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    for key in (key for key, value in defaults.items() if isinstance(value, dict)):
        if not defaults[key]:
            assert render(**{key: None}) == render()
        elif (done := helm("template", **{key: None})).returncode:
            assert key in done.stderr.partition("specifications of the schema")[2], done.stderr


def test_names_and_labels_reach_every_object_and_leave_the_selector_alone():
    objects = rendered(
        "gke openshift",
        **EVERYTHING,
        nameOverride="other",
        namespaceOverride="agents",
        commonLabels={"team": "nodes"},
        commonAnnotations={"owner": "nodes", "role": "common"},
        serviceAccount={"name": "reader", "annotations": {"role": "own"}},
    )
    by_kind = {each["kind"]: each for each in objects}
    daemon_set, account = by_kind["DaemonSet"], by_kind["ServiceAccount"]["metadata"]
    assert daemon_set["metadata"]["name"] == "release-name-other"
    assert daemon_set["spec"]["selector"] == {"matchLabels": SELECTOR}
    for each in (*objects, daemon_set["spec"]["template"]):
        assert each["metadata"]["labels"].items() >= (SELECTOR | {"team": "nodes"}).items()
        assert each["metadata"]["annotations"]["owner"] == "nodes"
        assert each["metadata"].get("namespace", "agents") == "agents"
    assert (account["name"], account["annotations"]["role"]) == ("reader", "own")
    for kind in ("ClusterRoleBinding", "RoleBinding"):
        assert by_kind[kind]["subjects"] == [{"kind": "ServiceAccount", "name": "reader", "namespace": "agents"}]
    assert by_kind["ResourceQuota"]["spec"]["scopeSelector"]["matchExpressions"][0]["values"] == [
        daemon_set["spec"]["template"]["spec"]["priorityClassName"]
    ]


def test_the_labels_by_which_others_select_an_object_are_kept():
    labels = {"app.kubernetes.io/instance": "monitoring"}
    own = ON | {"labels": labels}
    objects = render(podMonitor=own, prometheusRule=own, dashboard=own, podLabels=labels)
    for kind in ("PodMonitor", "PrometheusRule", "ConfigMap"):
        assert objects[kind]["metadata"]["labels"].items() >= labels.items()
    assert objects["PodMonitor"]["spec"]["selector"] == {"matchLabels": SELECTOR}
    assert objects["DaemonSet"]["spec"]["template"]["metadata"]["labels"].items() >= SELECTOR.items()


def test_the_account_and_its_rights_can_come_from_elsewhere():
    account = {"create": False, "name": "theirs"}
    objects = render(
        "gke",
        serviceAccount=account,
        rbac={"create": False},
        podMetadata=ON,
        fullnameOverride="agent",
        namespaceOverride="kube-system",
    )
    assert {kind: each["metadata"]["name"] for kind, each in objects.items()} == {"DaemonSet": "agent"}
    spec = objects["DaemonSet"]["spec"]["template"]["spec"]
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("theirs", True)


def test_the_pod_takes_the_usual_additions():
    daemon_set = render(
        podSecurityContext={"supplementalGroups": [5], "seLinuxOptions": {"level": "s0"}},
        securityContext={"appArmorProfile": {"type": "RuntimeDefault"}},
        seLinuxOptions={"type": "spc_t"},
        socket={"group": 7},
        hostNetwork=True,
        updateStrategy="OnDelete",
        probes={"liveness": {"failureThreshold": 9}},
        extraEnv=[{"name": "TZ", "value": "UTC"}],
        extraVolumes=[{"name": "classes", "configMap": {"name": "classes"}}],
        extraVolumeMounts=[{"name": "classes", "mountPath": "/classes"}],
    )["DaemonSet"]["spec"]
    spec = daemon_set["template"]["spec"]
    [masks], [agent], context = spec["initContainers"], spec["containers"], spec["securityContext"]
    assert (context["supplementalGroups"], context["seLinuxOptions"]) == ([5, 7], {"level": "s0", "type": "spc_t"})
    assert masks["securityContext"] == agent["securityContext"]
    assert agent["securityContext"].keys() >= {"appArmorProfile", "capabilities"}
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert (daemon_set["updateStrategy"], agent["livenessProbe"]["failureThreshold"]) == ({"type": "OnDelete"}, 9)
    assert (agent["env"][-1]["name"], mounts(spec)["/classes"]["name"]) == ("TZ", "classes")


@pytest.mark.parametrize("repository", ["registry.invalid/team/agent", "localhost/team/agent", "team/agent"])
def test_the_global_registry_and_pull_secrets(repository):
    everywhere = {"imageRegistry": "mirror.invalid:5000/cache/", "imagePullSecrets": ["a", {"name": "b"}]}
    spec = pod_spec(image={"repository": repository, "tag": "1", "pullSecrets": ["a"]}, **{"global": everywhere})
    images = {each["image"] for each in spec["containers"] + spec["initContainers"]}
    assert images == {"mirror.invalid:5000/cache/team/agent:1"}
    assert spec["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_it_is_a_dependency_of_a_parent_chart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts" / CHART.name)
    dependencies = [
        {"name": CHART.name, "version": "*", "condition": "podresources-agent.enabled"},
        {"name": CHART.name, "version": "*", "condition": "gpus.enabled", "alias": "gpus"},
    ]
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    on = ON | {"image": {"repository": "agent", "tag": "1"}, "prometheusRule": ON}
    shared = {"global": {"imageRegistry": "mirror.invalid", "somethingElse": 1}}

    assert rendered(chart=tmp_path, **{CHART.name: OFF, "gpus": OFF}) == []
    daemon_set = render(chart=tmp_path, **{CHART.name: on, "gpus": OFF}, **shared)["DaemonSet"]["spec"]
    assert daemon_set["selector"] == {"matchLabels": SELECTOR}
    assert daemon_set["template"]["spec"]["containers"][0]["image"] == "mirror.invalid/agent:1"
    aliased = render(chart=tmp_path, **{CHART.name: OFF, "gpus": on})
    assert aliased["DaemonSet"]["metadata"]["labels"]["app.kubernetes.io/name"] == "gpus"
    assert 'job=~".*gpus.*"' in str(aliased["PrometheusRule"])


@pytest.mark.parametrize(
    ("values", "metrics", "probes"),
    [
        ({}, 9480, None),
        ({"metrics": OFF}, None, 9481),
        ({"metrics": {"tls": TLS}}, 9480, 9481),
        ({"probes": {"port": 8080}}, 9480, 8080),
    ],
)
def test_the_probes_go_to_a_plain_port_that_the_daemon_serves(values, metrics, probes):
    spec = pod_spec(**values)
    [agent], read = spec["containers"], settings(spec)
    assert [each and each.port for each in (read.metrics_address, read.probe_address)] == [metrics, probes]
    ports = {port["name"]: port["containerPort"] for port in agent["ports"]}
    assert ports.get("metrics") == metrics
    probed = {ports[agent[f"{kind}Probe"]["httpGet"]["port"]] for kind in ("startup", "liveness", "readiness")}
    assert probed == {probes or metrics}


def test_scrapes_with_a_client_certificate():
    client = {"serverName": "agent", "cert": {"secret": {"name": "a", "key": "b"}}, "keySecret": {"name": "a"}}
    drop = {"action": "labeldrop", "regex": "uid"}
    monitor = ON | {"tlsConfig": client, "relabelings": [drop], "metricRelabelings": [drop], "scrapeTimeout": "30000ms"}
    objects = render(metrics={"tls": MUTUAL_TLS}, podMonitor=monitor)
    [endpoint] = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert (endpoint["scheme"], endpoint["tlsConfig"], endpoint["metricRelabelings"]) == ("https", client, [drop])
    assert [each.get("targetLabel") for each in endpoint["relabelings"][:-1]].count("node") == 1
    assert endpoint["relabelings"][-1] == drop

    spec = objects["DaemonSet"]["spec"]["template"]["spec"]
    [sources] = [volume["projected"]["sources"] for volume in spec["volumes"] if "projected" in volume]
    [directory] = [path for path, mount in mounts(spec).items() if mount["name"] == "metrics-tls"]
    secrets, read = [source["secret"] for source in sources], settings(spec)
    assert {f"{directory}/{item['path']}": (s["name"], item["key"]) for s in secrets for item in s["items"]} == {
        str(read.metrics_tls_cert_file): ("serving", "tls.crt"),
        str(read.metrics_tls_key_file): ("serving", "tls.key"),
        str(read.metrics_tls_client_ca_file): ("scrapers", "tls.crt"),
    }


@pytest.mark.parametrize("values", [{}, {"hostNetwork": True, "resctrl": ON}])
def test_openshifts_constraints_allow_the_pod_and_no_more(values):
    volumes = [{"name": "a", "csi": {"driver": "example.com"}}, {"name": "b", "secret": {"secretName": "b"}}]
    objects = render("openshift", **values, extraVolumes=volumes if values else [])
    allowed, pod = objects["SecurityContextConstraints"], objects["DaemonSet"]["spec"]["template"]
    name, spec = allowed["metadata"]["name"], pod["spec"]
    assert pod["metadata"]["annotations"]["openshift.io/required-scc"] == name
    assert [(rule["resourceNames"], rule["verbs"]) for rule in objects["Role"]["rules"]] == [([name], ["use"])]
    assert objects["RoleBinding"]["roleRef"]["name"] == objects["Role"]["metadata"]["name"]
    assert {kind for volume in spec["volumes"] for kind in volume} - {"name"} <= set(allowed["volumes"])
    assert spec["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    assert {key: value for key, value in allowed.items() if key.startswith("allow") and value} == {
        "allowHostDirVolumePlugin": True,
        **dict.fromkeys(("allowHostNetwork", "allowHostPorts", "allowHostPID") if values else (), True),
    }
    assert (allowed["requiredDropCapabilities"], allowed["seccompProfiles"]) == (["ALL"], ["runtime/default"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (OFF, "condition: podresources-agent.enabled"),
        ({"commonLabels": {"app.kubernetes.io/name": "other"}}, "select the pods"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is required"),
        ({"serviceAccount": {"create": False, "name": "a", "annotations": {"a": "b"}}}, "needs serviceAccount.create"),
        ({"podSecurityContext": {"runAsNonRoot": True}}, "only root"),
        ({"securityContext": {"runAsUser": 1000}}, "only root"),
        ({"settings": {"fingerprint-finished-pods": True}}, "needs podMetadata.enabled"),
        ({"metrics": OFF, "podMonitor": ON}, "need metrics.enabled"),
        ({"probes": {"port": 9480}}, "must differ"),
        ({"metrics": {"port": 9481, "tls": TLS}}, "must differ"),
        ({"metrics": {"tls": ON}}, "needs metrics.tls.secretName"),
        ({"metrics": {"tls": {"secretName": "serving"}}}, "need metrics.tls.enabled"),
        ({"metrics": {"tls": TLS | {"clientCA": {"secretName": "a", "configMapName": "b"}}}}, "not both"),
        ({"metrics": {"tls": TLS}, "podMonitor": ON}, "serverName"),
        ({"metrics": {"tls": MUTUAL_TLS}, "podMonitor": ON | {"tlsConfig": {"serverName": "a"}}}, "keySecret"),
        ({"podMonitor": {"interval": "1m", "scrapeTimeout": "1m1s"}}, "must not exceed"),
        ({"networkPolicy": ON, "podMonitor": ON}, "would block the scrapes"),
        ({"networkPolicy": EVERYTHING["networkPolicy"], "metrics": OFF}, "metricsFrom needs metrics.enabled"),
        ({"networkPolicy": ON, "hostNetwork": True}, "does not apply"),
        ({"extraEnv": [{"name": "PODRESOURCES_AGENT_SOCKET"}]}, "under settings"),
        ({"extraVolumes": [{"name": "all", "hostPath": {"path": "/"}}]}, "is a hostPath"),
        ({"extraVolumeMounts": [{"name": "kubelet", "mountPath": "/unmasked"}]}, "is not in extraVolumes"),
        ({"settings": {"kubeconfig": "/host/var/lib/kubelet/kubeconfig"}}, "which is masked"),
        ({"settings": {"blockio-config": "/host/var/lib/kubelet/plugins/a.yaml"}}, "which is masked"),
        ({"settings": {"namespace": "ml"}}, "settings.namespace does not exist"),
        (
            {"metrics": {"tls": TLS}, "podMonitor": ON | {"tlsConfig": {"serverName": "a", "caFile": "/a"}}},
            "cannot name files",
        ),
        ({"mounts": {"optionalFolders": ["/var/lib/kubelet/pod-checkpoints"]}}, "would expose"),
    ],
)
def test_what_would_fail_silently_is_refused(values, message):
    done = helm("template", **values)
    assert done.returncode
    assert message in done.stderr


def warnings(profile="", **values):
    done = helm("install agent --dry-run=client", profile, **values)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith("WARNING")]


def test_the_pods_api_is_relied_on_only_if_the_values_ask_for_it():
    values = {"mounts": {"podLogs": False}, "podMetadata": {"labels": ["app"]}, "prometheusRule": ON}
    labels, uids = warnings(**values)
    assert ("podMetadata.labels" in labels, "no UID" in uids) == (True, True)
    assert "UnknownUIDs" not in str(render(**values)["PrometheusRule"])
    assert warnings(**values, podsAPI=ON) == []


def test_what_is_only_pointless_gets_a_warning():
    assert warnings("eks least-privilege") == warnings(**EVERYTHING) == []
    [closed] = warnings(networkPolicy=ON)
    assert "no pod can scrape" in closed
    [untrusted] = warnings(metrics={"tls": TLS}, podMonitor=ON | {"tlsConfig": {"serverName": "agent"}})
    assert "podMonitor.tlsConfig has no ca" in untrusted
    found = warnings(
        "minimal",
        networkPolicy={"metricsFrom": [{"podSelector": {}}]},
        hostNetwork=True,
        kubeletConfigz={"caFile": "/ca.crt"},
        kubelet={"maskedFiles": ["token"]},
        podLabels=SELECTOR,
        nodeResourceTopology=ON,
        resctrl=ON,
        mounts={"topology": False, "cgroups": False},
        rbac={"create": False},
        history=OFF,
        settings={
            "state-max-age": "1d",
            "blockio-config": "/host/etc/blockio.yaml",
            "fingerprint-finished-pods": False,
        },
    )
    subjects = (
        *("metricsFrom", "hostNetwork", "caFile", "state-max-age", "maskedFiles", "podLabels", "no UID"),
        *("mounts.topology", "init containers", "resctrl", "rbac.create", "blockio-config"),
    )
    assert [subject for subject, line in zip(subjects, found, strict=True) if subject not in line] == []
