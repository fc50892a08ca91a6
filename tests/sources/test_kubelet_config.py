import json
from dataclasses import replace

import pytest
import yaml

from podresources_agent.logs import Problems
from podresources_agent.model.policies import Policies
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.files import put
from podresources_agent.sources.kubelet_config.reader import KUBELET_CONFIG, PolicyReader

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
FULL = f"""{HEAD}# Tuned for DPDK.
cpuManagerPolicy: static
cpuManagerPolicyOptions:
  full-pcpus-only: "true"
memoryManagerPolicy: Static
reservedSystemCPUs: 0-1,8
topologyManagerPolicy: single-numa-node
topologyManagerScope: pod
topologyManagerPolicyOptions:
  prefer-closest-numa-nodes: "true"
  max-allowable-numa-nodes: "16"
"""
DEFAULTS = Policies("none", "container", (), "none", (), "None", None, (), 110, 0, 0)
TUNED = Policies(
    "single-numa-node",
    "pod",
    (("max-allowable-numa-nodes", "16"), ("prefer-closest-numa-nodes", "true")),
    "static",
    (("full-pcpus-only", "true"),),
    "Static",
    (0, 1, 8),
    (),
    110,
    0,
    3000,
)
KUBECONFIG = "apiVersion: v1\nkind: Config\nusers:\n- user:\n    token: SECRET\n"


class Node:
    """Its settings name the file, so what that leaves out has kubelet's default."""

    def __init__(self, root):
        self.root, self.first = root, root / "kubelet.conf"
        self.directory, self.other_directory = root / "etc/kubernetes/kubelet.conf.d", root / "other.d"
        self.problems = Problems()
        self.reader = PolicyReader(Settings(host_root=root, kubelet_config=self.first), self.problems)

    def read(self):
        return replace(self.reader.read(self.root / "var/lib/kubelet"), origins=Policies().origins)

    def drop_in(self, name, text):
        put(self.directory / name, f"{HEAD}{text}\n")

    @property
    def problem(self):
        return self.problems.current.get(KUBELET_CONFIG)


@pytest.fixture
def files(tmp_path):
    return Node(tmp_path)


FORMS = {
    "YAML": FULL.encode(),
    "BOM and CRLF": FULL.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": FULL.encode("utf-16"),
    "unquoted options": FULL.replace('"', "").encode(),
    "more documents": f"---\n{FULL}---\n{HEAD}cpuManagerPolicy: none\n".encode(),
    "repeated key": f"cpuManagerPolicy: none\n{FULL}".encode(),
    "merge key": ("x: &x {topologyManagerScope: pod}\n" + FULL.replace("topologyManagerScope: pod", "<<: *x")).encode(),
    "JSON with tabs": json.dumps(yaml.safe_load(FULL), indent="\t").encode(),
    "JSON with BOM": json.dumps(yaml.safe_load(FULL) | {"note": "\U0001f600"}).encode("utf-8-sig"),
    "JSON with bare options": json.dumps(yaml.safe_load(FULL.replace('"', ""))).encode(),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_forms_of_one_configuration(files, data):
    files.first.write_bytes(data)
    assert (files.read(), files.problem) == (TUNED, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "cpuManagerPolicy:\ncpuManagerPolicyOptions: null",
        'topologyManagerScope: ""\nreservedSystemCPUs: ""',
        "memoryManagerPolicy: None",
        "CpuManagerPolicy: static",
    ],
)
def test_kubelets_defaults(files, text):
    put(files.first, HEAD + text)
    assert (files.read(), files.problem) == (DEFAULTS, None)


@pytest.mark.parametrize(("text", "cpus"), [("0", (0,)), ("010", (10,)), ("0,2", (0, 2)), ('"1, 0"', (0, 1))])
def test_reserved_cpus_are_read_as_typed(files, text, cpus):
    put(files.first, f"{HEAD}reservedSystemCPUs: {text}")
    assert files.read().reserved_cpu_ids == cpus


def test_half_a_character_is_replaced(files):
    put(files.first, json.dumps(yaml.safe_load(HEAD) | {"cpuManagerPolicyOptions": {"a": "\ud800"}}))
    assert files.read().cpu_manager_options == (("a", "\ufffd"),)


@pytest.mark.parametrize(
    ("text", "field", "shown"),
    [
        ("cpuManagerPolicy: Static", "cpu_manager_policy", "'Static'"),
        ("topologyManagerScope: [pod]", "topology_manager_scope", "a list"),
        ("reservedSystemCPUs: 3-1", "reserved_cpu_ids", "'3-1'"),
        ("reservedSystemCPUs: [0, 1]", "reserved_cpu_ids", "a list"),
        ("cpuManagerPolicyOptions: full-pcpus-only", "cpu_manager_options", "'full-pcpus-only'"),
        ("cpuManagerPolicyOptions: {a: [b]}", "cpu_manager_options", "'a'"),
    ],
)
def test_a_bad_value_costs_only_itself(files, text, field, shown):
    put(files.first, FULL + text)
    lost = (field, "reserved_cpu_millis") if field == "reserved_cpu_ids" else (field,)
    assert files.read() == replace(TUNED, **dict.fromkeys(lost))
    assert f"{files.first}: {text.partition(':')[0]}: " in files.problem
    assert shown in files.problem


def test_without_files_nothing_is_known(files):
    files.directory.mkdir(parents=True)
    put(files.first, KUBECONFIG)
    assert files.read() == Policies()
    assert f"no KubeletConfiguration in {files.first}" in files.problem


def aliases(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels))


UNUSABLE = {
    "empty": (b"", "empty"),
    "only comments": (b"# SECRET\n", "empty"),
    "no kind": (b"cpuManagerPolicy: static\n", "has no kind"),
    "JSON with a comment": (b'// SECRET\n{\n  "kind": "KubeletConfiguration"\n}', "// comment"),
    "no-break space": (FULL.replace("kind:", "kind\xa0:").encode(), "no-break space"),
    "a list": (b"- SECRET\n", "has no kind"),
    "another version": (FULL.replace("v1beta1", "SECRET").encode(), "apiVersion"),
    "syntax": (b"a: b\ntoken: SECRET: x\n", "line 2"),
    "cut short": (b'{"token": "SECRET', "not valid YAML or JSON"),
    "binary": (b"SECRET\xff", "not text"),
    "NUL": (b"a: SECRET\0", "not valid YAML"),
    "undefined alias": (b"token: *SECRET\n", "alias"),
    "circular alias": (b"a: &SECRET [*SECRET]\n", "alias"),
    "list as key": (b"[SECRET]: a\n", "key"),
    "bad merge": (b"<<: SECRET\n", "merges"),
    "large": (FULL.encode() + b"#" * (1 << 20), "larger than 1 MiB"),
    "deep YAML": (b"a: " + b"[" * 200 + b"]" * 200, "nested"),
    "deeper than the stack": (b"[" * 100_000, ""),
    "deep JSON": (b"[" * 200 + b"]" * 200, "nested"),
    "many aliased values": (aliases("x", 12).encode(), "aliases expand"),
    "many merges": (f"a: &a {dict.fromkeys(range(2000), 1)}\n<<: [{'*a,' * 2000}]".encode(), "aliases expand"),
    "long aliased values": (aliases("x" * 100_000, 2).encode(), "aliases expand"),
}


@pytest.mark.parametrize(("data", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_file_is_named_and_never_quoted(files, data, cause):
    files.first.write_bytes(data)
    files.drop_in("a.conf", "topologyManagerScope: pod")
    assert files.read() == Policies(topology_manager_scope="pod")
    assert f"{files.first}: " in files.problem
    assert cause in files.problem.partition(f"{files.first}: ")[2]
    assert "SECRET" not in files.problem


def test_drop_ins_are_merge_patches(files):
    put(files.first, FULL)
    files.drop_in("a.conf", "topologyManagerPolicyOptions: {max-allowable-numa-nodes: null, new: x}")
    files.drop_in("b.conf", "cpuManagerPolicyOptions: {}\ntopologyManagerScope: null\nreservedSystemCPUs: '4'")
    assert files.read() == replace(
        TUNED,
        topology_manager_options=(("new", "x"), ("prefer-closest-numa-nodes", "true")),
        topology_manager_scope="container",
        reserved_cpu_ids=(4,),
        reserved_cpu_millis=1000,
    )


def test_drop_ins_apply_in_the_order_of_gos_walk(files):
    put(files.first, HEAD)
    # Sorting whole paths would put a.conf before a/z.conf.
    names = ["10.conf", "9.conf", "Z.conf", "a/z.conf", "a.conf", "b.conf/c.conf"]
    for index, name in enumerate(names):
        files.drop_in(name, f"reservedSystemCPUs: '{index}'")
    for index, name in reversed(list(enumerate(names))):
        assert files.read().reserved_cpu_ids == (index,)
        (files.directory / name).unlink()


def test_only_conf_files_count_and_only_links_to_files_are_followed(files):
    put(files.first, HEAD)
    put(files.other_directory / "a.conf", f"{HEAD}cpuManagerPolicy: static")
    for name in ("a.yaml", "a.conf.bak", "a.CONF"):
        files.drop_in(name, "topologyManagerScope: pod")
    files.drop_in("b.conf", "")
    (files.directory / "linked").symlink_to(files.other_directory)
    assert files.read() == DEFAULTS
    (files.directory / "c.conf").symlink_to(files.other_directory / "a.conf")
    assert files.read() == replace(DEFAULTS, cpu_manager_policy="static")


@pytest.mark.parametrize("text", ["", "a: b: c", "cpuManagerPolicy: none", KUBECONFIG])
def test_only_later_drop_ins_are_known_after_an_unusable_one(files, text):
    put(files.first, FULL)
    put(files.directory / "1.conf", text)
    files.drop_in("2.conf", "cpuManagerPolicy: static\ncpuManagerPolicyOptions: {a: b}\ntopologyManagerPolicyOptions:")
    assert files.read() == Policies(cpu_manager_policy="static", topology_manager_options=())
    assert "1.conf: " in files.problem
    (files.directory / "1.conf").unlink()
    assert (files.read().topology_manager_scope, files.problem) == ("pod", None)


def test_a_directory_that_cannot_be_walked(files):
    put(files.first, FULL)
    put(files.directory, "")
    assert files.read() == Policies()
    assert f"{files.directory}: not a directory" in files.problem
    files.directory.unlink()
    files.drop_in("a/" * 20 + "a.conf", "")
    assert files.read() == Policies()
    assert "nested too deeply" in files.problem


def test_a_drop_in_key_in_the_wrong_case_is_not_guessed_at(files):
    put(files.first, FULL)
    files.drop_in("a.conf", "reservedSystemCpus: '4'")
    assert files.read() == replace(TUNED, reserved_cpu_ids=None, reserved_cpu_millis=None)
    assert "a.conf: reservedSystemCPUs is written in the wrong case" in files.problem
