"""Each distribution's files, and what they do and do not prove."""

import os

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.causes import CauseType
from podresources_agent.model.policies import Basis
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.files import put
from podresources_agent.sources.kubelet_config.reader import KUBELET_CONFIG, PolicyReader

BARE = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
STRICT = f"{BARE}topologyManagerPolicy: single-numa-node\n"
FLAG = "--topology-manager-policy=single-numa-node"
KUBECONFIG = "apiVersion: v1\nkind: Config\nusers:\n- user:\n    token: SECRET\n"

KUBEADM, KUBEADM_FLAGS = "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"
KUBESPRAY, TALOS = "/etc/kubernetes/kubelet-config.yaml", "/etc/kubernetes/kubelet.yaml"
EKS, OPENSHIFT = "/etc/kubernetes/kubelet/config.json", "/etc/kubernetes/kubelet.conf"
K3S, RKE2 = (f"/var/lib/rancher/{name}/agent/etc/kubelet.conf.d" for name in ("k3s", "rke2"))
FROM_KUBEADM = {KUBEADM: BARE, KUBEADM_FLAGS: 'KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.7"\n', OPENSHIFT: KUBECONFIG}

# The last file of each is the one that sets the policy.
NODES = {
    "kubeadm": {OPENSHIFT: KUBECONFIG, KUBEADM: STRICT},
    "kubeadm's flags": {KUBEADM: f"{BARE}topologyManagerPolicy: none", KUBEADM_FLAGS: f'ARGS="{FLAG}"'},
    "kubeadm's extra flags": FROM_KUBEADM | {"/etc/default/kubelet": f"KUBELET_EXTRA_ARGS={FLAG}\n"},
    "kubeadm with drop-ins": FROM_KUBEADM | {"/etc/kubernetes/kubelet.conf.d/10.conf": STRICT},
    "Kubespray": FROM_KUBEADM | {KUBESPRAY: STRICT},
    "Kubespray's flags": FROM_KUBEADM
    | {KUBESPRAY: BARE, "/etc/kubernetes/kubelet.env": f'KUBELET_ARGS="--config={KUBESPRAY} \\\n{FLAG} \\\n"\n'},
    "Amazon Linux 2023": {EKS: BARE, f"{EKS}.d/40-nodeadm.conf": STRICT},
    "Amazon Linux 2023's flags": {EKS: BARE, "/etc/eks/kubelet/environment": f'NODEADM_KUBELET_ARGS="{FLAG}"'},
    "Amazon Linux 2": {"/etc/kubernetes/kubelet/kubelet-config.json": STRICT},
    "Amazon Linux 2's flags": {
        "/etc/kubernetes/kubelet/kubelet-config.json": BARE,
        "/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf": (
            f"[Service]\nEnvironment='KUBELET_EXTRA_ARGS={FLAG}'\n"
        ),
    },
    "Bottlerocket": {"/etc/kubernetes/kubelet/config": STRICT},
    "AKS": {"/etc/default/kubelet": "KUBELET_FLAGS=--v=2\n", "/etc/default/kubeletconfig.json": STRICT},
    "AKS with flags only": {"/etc/default/kubelet": f"KUBELET_FLAGS=--v=2 {FLAG} --max-pods=30\n"},
    "Talos": {TALOS: STRICT},
    "RKE2": {f"{RKE2}/00-rke2-defaults.conf": BARE, f"{RKE2}/50-numa.conf": STRICT},
    "k3s": {f"{K3S}/00-k3s-defaults.conf": BARE, f"{K3S}/20-cli-config-dir/numa.conf": STRICT},
    "kOps": {"/var/lib/kubelet/kubelet.conf": BARE, "/etc/sysconfig/kubelet": f'DAEMON_ARGS="{FLAG}"\nHOME="/root"\n'},
    "OpenShift": {"/etc/openshift/kubelet.conf.d/20-auto-sizing.conf": BARE, OPENSHIFT: STRICT},
    "GKE": {
        "/etc/default/kubelet": 'KUBELET_OPTS="--v=2 --config /home/kubernetes/kubelet-config.yaml"\n',
        "/home/kubernetes/kubelet-config.yaml": STRICT,
    },
    "k0s": {"/run/k0s/kubelet/config.yaml": STRICT},
    "MicroK8s": {"/var/snap/microk8s/current/args/kubelet": f"--root-dir=${{SNAP_COMMON}}/var/lib/kubelet\n{FLAG}\n"},
}


@pytest.fixture
def read(tmp_path):
    def read(files, **settings):
        for path, content in files.items():
            put(tmp_path / path.lstrip("/"), "")
            (tmp_path / path.lstrip("/")).write_bytes(content if isinstance(content, bytes) else content.encode())
        problems, paths = Problems(), {name: tmp_path / path.lstrip("/") for name, path in settings.items()}
        policies = PolicyReader(Settings(host_root=tmp_path, **paths), problems).read(tmp_path / "var/lib/kubelet")
        read.problem, read.cause_type = problems.current.get(KUBELET_CONFIG), problems.cause_types.get(KUBELET_CONFIG)
        return policies

    return read


def policy(policies):
    return policies.findings()["topology_manager_policy"]


def process(*arguments, pid=812, cgroup="0::/system.slice/kubelet.service", pids="812"):
    files = {"comm": "kubelet\n", "cgroup": cgroup, "status": f"Name:\tkubelet\nNSpid:\t{pids}\n"}
    files["cmdline"] = "\0".join(("/usr/bin/kubelet", *arguments, ""))
    return {f"/proc/{pid}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize("files", NODES.values(), ids=NODES)
def test_each_distribution_is_read(read, files):
    found = policy(read(files))
    assert (found.value, found.detail) == ("single-numa-node", [*files][-1])


@pytest.mark.parametrize("files", NODES.values(), ids=NODES)
@pytest.mark.parametrize("mounted", ["kubelet's root", "all but the last elsewhere"])
def test_what_is_not_mounted_never_gives_a_default(read, files, mounted):
    in_root = [path for path in files if path.startswith("/var/lib/kubelet/")]
    seen = in_root if mounted == "kubelet's root" else [*in_root, *[*files][:-1]]
    policies = read({path: files[path] for path in seen})
    if any("numa" in files[path] for path in seen):
        assert policies.topology_manager_policy == "single-numa-node"
    else:
        assert (policies.topology_manager_policy, policies.topology_manager_scope) == (None, None)
        assert policy(policies).detail
        assert read.problem


def test_a_file_that_sets_the_policy_gives_the_defaults_that_go_with_it(read):
    findings = read({KUBEADM: STRICT}).findings()
    assert findings["topology_manager_scope"] == ("container", Basis.DEFAULT, "")
    assert (findings["cpu_manager_options"].value, read.problem) == ((), None)


@pytest.mark.parametrize(("file", "unseen"), [(EKS, f"{EKS}.d"), (OPENSHIFT, "/etc/openshift/kubelet.conf.d")])
@pytest.mark.parametrize("is_named", [False, True])
def test_the_distributions_drop_ins_may_be_out_of_sight(read, file, unseen, is_named):
    policies = read({file: STRICT}, **({"kubelet_config": file} if is_named else {}))
    assert (policies.topology_manager_policy, policies.cpu_manager_options) == ("single-numa-node", None)
    assert (
        policies.findings()["topology_manager_scope"].detail
        == f"{unseen} may set this value, but is absent or not mounted"
    )


def test_drop_ins_give_no_defaults_without_the_file_below_them(read):
    assert read({"/etc/openshift/kubelet.conf.d/a.conf": STRICT}).topology_manager_scope is None


@pytest.mark.parametrize("flag", ["--config-dir", "--config"])
def test_flags_name_what_cannot_be_seen(read, flag):
    found = policy(read({KUBEADM: STRICT, KUBEADM_FLAGS: f'ARGS="{flag}=/opt/kubelet"'}))
    assert found == (None, Basis.UNKNOWN, "cannot read /opt/kubelet: no such file or directory")
    assert read.cause_type is CauseType.NOT_FOUND


def test_our_settings_say_where_those_are_mounted(read):
    files = {KUBEADM: BARE, KUBEADM_FLAGS: "ARGS=--config-dir=/opt/kubelet", "/mnt/a.conf": STRICT}
    assert read(files, kubelet_config_dir="/mnt").topology_manager_policy == "single-numa-node"


@pytest.mark.parametrize(
    "files",
    [
        {KUBEADM: BARE, TALOS: STRICT},
        {KUBEADM: STRICT, KUBESPRAY: BARE},
        {KUBEADM: f"{BARE}topologyManagerPolicy: none", KUBESPRAY: STRICT},
        {KUBEADM: STRICT, f"{K3S}/a.conf": BARE},
    ],
)
def test_files_that_disagree_give_only_what_they_share(read, files):
    policies = read({path: f"{text}\ncpuManagerPolicy: static" for path, text in files.items()})
    assert (policies.topology_manager_policy, policies.cpu_manager_policy) == (None, "static")
    assert f"{KUBEADM} and " in policy(policies).detail
    assert "disagree" in read.problem


def test_flags_settle_which_file_is_used(read):
    files = {KUBEADM: f"{BARE}topologyManagerPolicy: none", KUBESPRAY: STRICT}
    assert policy(read(files | {"/etc/kubernetes/kubelet.env": f"A=--config={KUBESPRAY}"})).detail == KUBESPRAY


@pytest.mark.parametrize("text", ["", "KUBELET_ARGS=--v=2\n"])
def test_a_placeholder_is_passed_over(read, text):
    assert (read({KUBEADM: text, TALOS: STRICT}).topology_manager_policy, read.problem) == ("single-numa-node", None)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path)], ids=["pipe", "link loop"])
def test_another_file_does_not_stand_in_for_an_unreadable_one(read, tmp_path, make):
    (tmp_path / "var/lib/kubelet").mkdir(parents=True)
    make(tmp_path / KUBEADM.lstrip("/"))
    assert read({TALOS: STRICT}).topology_manager_policy is None
    assert KUBEADM in read.problem


@pytest.mark.parametrize(
    "text",
    [
        "A=--topology-manager-scope pod",
        "export A='--topology_manager_scope=\"pod\"'",
        '\ufeffA="--v=2 \\\r\n  --topology-manager-scope=\\"pod\\""\r\n',
        "A=--topology-manager-scope=pod\n# A=--topology-manager-scope=container\n ; B=--topology-manager-scope=x",
        "A=--topology-manager-scope=container --topology-manager-scope=pod",
        "A=--topology-manager-policy=none\nA=--topology-manager-scope=pod",
    ],
)
def test_forms_of_a_flag(read, text):
    policies = read({KUBEADM: STRICT, KUBEADM_FLAGS: text})
    assert (policies.topology_manager_policy, policies.topology_manager_scope) == ("single-numa-node", "pod")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("A=--topology-manager-policy=$POLICY", "got '$POLICY'"), (f"A={FLAG}".encode("utf-16-le"), "not text in UTF-8")],
)
def test_flags_that_cannot_be_understood_do_not_leave_the_file_standing(read, text, cause):
    assert read({KUBEADM: STRICT, KUBEADM_FLAGS: text}).topology_manager_policy is None
    assert cause in read.problem


def test_options_flags_replace_the_files_options_and_add_to_each_other(read):
    config = f"{STRICT}topologyManagerPolicyOptions: {{a: b}}\ncpuManagerPolicyOptions: {{a: b}}"
    flags = "A=--topology-manager-policy-options=c=1,d=2 --cpu-manager-policy-options e=1 --reserved-cpus=0-1"
    extra = "B=--cpu-manager-policy-options=f=2"
    policies = read({KUBEADM: config, KUBEADM_FLAGS: flags, "/etc/default/kubelet": extra})
    assert policies.topology_manager_options == (("c", "1"), ("d", "2"))
    assert (policies.cpu_manager_options, policies.reserved_cpu_ids) == ((("e", "1"), ("f", "2")), (0, 1))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), ("none", Basis.DEFAULT, "")),
        (("--config", KUBEADM), ("none", Basis.DEFAULT, "")),
        ((f"--config={KUBESPRAY}",), ("single-numa-node", Basis.FILE, KUBESPRAY)),
        ((f"--config={KUBEADM}", "--config-dir=/opt/d"), ("single-numa-node", Basis.FILE, "/opt/d/a.conf")),
        ((FLAG, f"--config={KUBEADM}"), ("single-numa-node", Basis.FLAG, "kubelet's command line")),
        ((f"--config={TALOS}",), (None, Basis.UNKNOWN, f"cannot read {TALOS}: no such file or directory")),
    ],
)
def test_the_command_line_decides_which_files_count(read, arguments, expected):
    files = {KUBEADM: BARE, KUBEADM_FLAGS: f"A={FLAG}", KUBESPRAY: STRICT, "/opt/d/a.conf": STRICT}
    assert policy(read(files | process(*arguments))) == expected


@pytest.mark.parametrize(
    "others",
    [
        process(cgroup="0::/kubepods.slice/kubepods-besteffort.slice/a.scope"),
        process(cgroup="0::/../../pod5c1f3a52-7a0e-4a53-9d0b-3f5f0f6f7a11/abc"),
        process(pids="812\t1"),
        process() | process(pid=813),
    ],
    ids=["in a pod", "in a pod, seen from ours", "in a container", "two"],
)
def test_a_kubelet_that_may_not_be_the_nodes_is_not_believed(read, others):
    assert policy(read({KUBEADM: STRICT} | others)) == ("single-numa-node", Basis.FILE, KUBEADM)


def test_a_policy_of_none_is_doubted_while_the_drop_ins_are_out_of_sight(read):
    spelt_out = {EKS: f"{BARE}topologyManagerPolicy: none\n"}
    assert read(spelt_out).topology_manager_policy is None
    assert read({f"{EKS}.d/40-nodeadm.conf": BARE}).topology_manager_policy == "none"


@pytest.mark.parametrize(
    ("other", "policy"), [(f"--v=2 {FLAG}", "single-numa-node"), ("--topology-manager-policy=none", None), ("", None)]
)
def test_only_one_of_two_files_with_extra_flags_is_in_use(read, other, policy):
    files = {"/etc/default/kubelet": FLAG, "/etc/sysconfig/kubelet": other}
    policies = read(FROM_KUBEADM | {path: f"KUBELET_EXTRA_ARGS={flags}\n" for path, flags in files.items()})
    assert policies.topology_manager_policy == policy


def test_a_flags_value_on_a_continued_line_is_no_variable(read):
    flags = 'ARGS="--feature-gates \\\nPodLevelResourceManagers=true"\n'
    assert read({KUBEADM: STRICT, KUBEADM_FLAGS: flags}).feature_gates == (("PodLevelResourceManagers", "true"),)


RESERVED = "kubeReserved: {cpu: 250m, memory: 1Gi}\nsystemReserved: {cpu: 1}\n"


@pytest.mark.parametrize(
    ("config", "flags", "max_pods", "millis"),
    [
        ("", (), 110, 0),
        ("maxPods: 0\nkubeReserved: {memory: 1Gi}", (), 110, 0),
        (f"maxPods: 250\n{RESERVED}", (), 250, 1250),
        (f"{RESERVED}reservedSystemCPUs: 0-2", (), 110, 3000),
        (f"maxPods: 250\n{RESERVED}", ("--max-pods", "0", "--kube-reserved=memory=2Gi"), 0, 1000),
        (RESERVED, ("--system-reserved=pid=9,cpu=0.5", "--system-reserved=memory=2Gi"), 110, 750),
        ("maxPods: 010\nkubeReserved: {cpu: some}", (), None, None),
        ("maxPods: [1]\nsystemReserved: 1", (), None, None),
    ],
)
def test_the_limits_of_the_node(read, config, flags, max_pods, millis):
    policies = read({KUBEADM: BARE + config} | process("--config", KUBEADM, *flags))
    assert (policies.max_pods, policies.reserved_cpu_millis) == (max_pods, millis)
    assert bool(read.problem) == (max_pods is None)


@pytest.mark.parametrize(
    ("config", "limits"), [("kubeReserved: {memory: 1Gi}", (None, None)), (f"maxPods: 64\n{RESERVED}", (64, 1250))]
)
def test_files_alone_give_only_the_limits_that_they_set(read, config, limits):
    policies = read({KUBEADM: STRICT + config})
    assert (policies.max_pods, policies.reserved_cpu_millis) == limits
