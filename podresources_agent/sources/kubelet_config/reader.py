"""Works out kubelet's policies from the node's files, and says why wherever they do not prove one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podresources_agent.logs import Problems, Source
from podresources_agent.model.causes import CauseType
from podresources_agent.model.policies import LIMIT_NAMES, SETTING_NAMES, Basis, Finding, Policies, unknown
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.faults import report_faults
from podresources_agent.sources.kubelet_config.files import Kind, read_drop_ins, read_file
from podresources_agent.sources.kubelet_config.flags import (
    Flags,
    flags_in_files,
    flags_of_command_line,
    flags_of_process,
)
from podresources_agent.sources.kubelet_config.layouts import ANY_LAYOUT, COMMON_DROP_INS, LAYOUTS, Layout
from podresources_agent.sources.kubelet_config.settings import Layer, resolve

# The source is optional, because healthy nodes keep their configuration where the agent cannot see it.
KUBELET_CONFIG = Source("kubelet-config", "some of kubelet's policies are unknown", optional=True)

# The chart mounts kubelet's /proc/PID/cmdline under this name in the host root. It dies with that process.
_COMMAND_LINE = "kubelet-cmdline"
_RESTARTED = "kubelet has restarted, so restart the agent's pod to let the agent read kubelet's new command line"
_RESTART_BOTH = "restart kubelet and then the agent's pod, or let the agent read kubelet's /configz"

# Nothing that kubelet does shows these, whereas its checkpoints would expose a wrong CPU or memory policy.
_UNOBSERVABLE = ("topology_manager_policy", "topology_manager_scope", "topology_manager_options", "feature_gates")


class _Reading(NamedTuple):
    """What kubelet runs with, if it uses the files at `where`."""

    where: str
    findings: Mapping[str, Finding]
    faults: Mapping[str, str]
    # Kubelet's flags name the file.
    is_named: bool = False


class PolicyReader:
    def __init__(self, settings: Settings, problems: Problems) -> None:
        self._settings = settings
        self._problems = problems
        self._root = Path()
        # A file was missing or unreadable, so a later read may know more without a restart of kubelet.
        self.may_improve = True
        # For these, the usual files gave another value than kubelet's command line did when it was last in sight.
        self._misleading: list[str] = []
        # This is the last reading of files that were older than kubelet, with the time when that kubelet started.
        self._in_force: tuple[int, _Reading] | None = None

    def read(self, kubelet_root: Path) -> Policies:
        self._root = kubelet_root
        readings = self._read_layouts()
        findings = self._findings(readings)
        flags, has_ended = self._command_line()
        if flags:
            named, paths = self._read_named(flags)
            self._misleading = [n for n, each in findings.items() if each.value not in (None, named.findings[n].value)]
            readings = {"": self._as_started(named, paths, flags)}
            findings = self._findings(readings)
        elif has_ended:
            findings |= dict.fromkeys(
                self._misleading,
                unknown("before kubelet restarted, its command line overrode the value in its configuration files"),
            )
            doubted = {name: each for name, each in findings.items() if each.basis is Basis.UNKNOWN}
            findings |= {name: unknown(f"{each.detail}; {_RESTARTED}") for name, each in doubted.items()}
        faults = {path: fault for each in readings.values() for path, fault in each.faults.items()}
        self.may_improve = bool(faults) or not readings
        doubts = [findings[name].detail for name in _UNOBSERVABLE[:2] if findings[name].basis is Basis.UNKNOWN]
        # A file that kubelet's flags name, and that is not mounted, is no more of a failure than any other such file.
        is_only_absent = all(getattr(why, "cause_type", None) is CauseType.NOT_FOUND for why in faults.values())
        if doubts and is_only_absent:
            self._problems.report(KUBELET_CONFIG, doubts[0], CauseType.NOT_FOUND)
        else:
            report_faults(self._problems, KUBELET_CONFIG, faults)
        # People know the files by their paths on the node.
        prefix = os.path.join(self._settings.host_root, "")
        findings = {name: each._replace(detail=each.detail.replace(prefix, "/")) for name, each in findings.items()}
        return Policies.of(findings)

    def _findings(self, readings: Mapping[str, _Reading]) -> dict[str, Finding]:
        if readings:
            return {name: _agreed(name, readings) for name in SETTING_NAMES}
        place = self._settings.kubelet_config or f"{self._root}/config.yaml or any other standard place"
        return dict.fromkeys(SETTING_NAMES, unknown(f"no KubeletConfiguration in {place}"))

    def _command_line(self) -> tuple[Flags | None, bool]:
        """Returns the running kubelet's flags if they are in sight, and whether only an ended kubelet's were."""
        try:
            path = self._settings.host_root / _COMMAND_LINE
            return flags_of_process(self._settings.procfs) or flags_of_command_line(path), False
        except (OSError, ValueError) as error:
            return None, isinstance(error, ProcessLookupError)

    def _read_named(self, flags: Flags) -> tuple[_Reading, list[Path | str]]:
        """The command line is complete, so nothing that it does not name counts. Also returns the paths read."""
        file, directory = self._named(flags, "--config"), self._named(flags, "--config-dir")
        file, directory = file and (self._settings.kubelet_config or file), directory and (self._drop_ins or directory)
        reading = self._resolve(file, directory, flags, is_named=True)
        drop_ins = [layer.path for layer in read_drop_ins(directory)] if directory else []
        # A directory changes when a drop-in is deleted from it.
        directories = (each for path in drop_ins for each in Path(path).parents if directory in each.parents)
        return reading, [each for each in (file, *drop_ins, *directories, directory) if each]

    def _as_started(self, reading: _Reading, paths: list[Path | str], flags: Flags) -> _Reading:
        """Files that are newer than kubelet say nothing of it, but what they said before the change still holds."""
        if self._settings.kubelet_config:  # The setting vouches for the file, which may be a later copy.
            return reading
        try:
            # Kubelet makes its socket anew each time that it starts, just after it has read its configuration.
            started = os.stat(self._settings.kubelet_socket or self._root / "pod-resources/kubelet.sock").st_mtime_ns
        except OSError:
            return reading
        edited = next((path for path in paths if _has_changed(path, started)), None)
        if not (edited or reading.faults):
            self._in_force = started, reading
        if self._in_force and self._in_force[0] == started:
            return self._in_force[1]
        if not edited:
            return reading
        doubt = unknown(f"{edited} has changed since kubelet started, so {_RESTART_BOTH}")
        of_flags, _ = resolve(Layer(str(edited), None), flags.layers)
        findings = {name: each if each.basis is Basis.FLAG else doubt for name, each in of_flags.items()}
        return reading._replace(findings=findings)

    def _read_layouts(self) -> dict[str, _Reading]:
        """Returns a reading for each distribution that the node may be."""
        if file := self._settings.kubelet_config:
            usual = (each for each in LAYOUTS.values() if each.file and self._path(each.file) == file)
            reading = self._read_layout(next(usual, ANY_LAYOUT), file)
            return {"": reading} if reading else {}
        files = {name: self._path(each.file) for name, each in LAYOUTS.items() if each.file}
        kinds = {name: read_file(path).kind for name, path in files.items()}
        names = [
            name
            for name, each in LAYOUTS.items()
            if kinds.get(name) is Kind.CONFIGURATION or (each.drop_ins and os.path.lexists(self._path(each.drop_ins)))
        ]
        # A placeholder is worth a complaint only if there is nothing better.
        names = names or [name for name, kind in kinds.items() if kind is Kind.UNSTATED][:1]
        found = {name: self._read_layout(LAYOUTS[name], files.get(name)) for name in names}
        found = found or {"": self._read_layout(ANY_LAYOUT, None)}
        readings = {name: each for name, each in found.items() if each}
        return {name: each for name, each in readings.items() if each.is_named} or readings

    def _read_layout(self, layout: Layout, file: Path | None) -> _Reading | None:
        flags = flags_in_files(map(self._path, layout.flag_files))
        # These may exist without our seeing them, because an absent file looks like one that is not mounted.
        unseen: list[object] = []
        if named := self._named(flags, "--config"):
            file = self._settings.kubelet_config or named
        elif file and read_file(file).kind in (Kind.ABSENT, Kind.OTHER):
            unseen, file = [file], None
        elif not file and layout is ANY_LAYOUT and not self._drop_ins:
            unseen = ["a configuration file"]

        directory = self._named(flags, "--config-dir")
        if directory:
            directory = self._drop_ins or directory
        else:
            expected = self._drop_ins or (self._path(layout.drop_ins) if layout.drop_ins else None)
            candidates = [self._drop_ins] if self._drop_ins else [expected, self._path(COMMON_DROP_INS)]
            directory = next((each for each in candidates if each and os.path.lexists(each)), None)
            unseen += [expected] if expected and not directory else []
        if not (file or flags.layers or (directory and read_drop_ins(directory))):
            return None

        reading = self._resolve(file, directory, flags, is_named=bool(named))
        if unseen:
            # Generated files spell out the default, and then a drop-in sets the policy.
            if not directory and reading.findings["topology_manager_policy"][:2] == ("none", Basis.FILE):
                as_default = {"topology_manager_policy": Finding("none", Basis.DEFAULT)}
                reading = reading._replace(findings={**reading.findings, **as_default})
            return _without_defaults(
                reading, SETTING_NAMES, f"{unseen[0]} may set this value, but is absent or not mounted"
            )
        if self._settings.kubelet_config:
            return reading
        reading = _without_defaults(
            reading, LIMIT_NAMES, "kubelet may get this value from flags or files that the agent cannot see"
        )
        # The settings of one manager are kept together. So the files that set its policy are where the rest would be.
        if reading.findings["topology_manager_policy"].basis is Basis.DEFAULT:
            why = (
                f"{reading.where} sets no Topology Manager policy, but kubelet may get one from flags or files that "
                "the agent cannot see"
            )
            return _without_defaults(reading, _UNOBSERVABLE, why)
        return reading

    def _resolve(self, file: Path | None, directory: Path | None, flags: Flags, *, is_named: bool) -> _Reading:
        main: Layer | None = read_file(file).layer if file else None
        findings, faults = resolve(main, [*(read_drop_ins(directory) if directory else ()), *flags.layers])
        where = file or directory or (flags.layers[0].path if flags.layers else "")
        return _Reading(str(where), findings, faults, is_named)

    @property
    def _drop_ins(self) -> Path | None:
        return self._settings.kubelet_config_dir

    def _named(self, flags: Flags, flag: str) -> Path | None:
        """Returns where we see the path that one of kubelet's flags names."""
        if not (text := flags.paths.get(flag)):
            return None
        path, root = Path("/", text), flags.paths.get("--root-dir", "/var/lib/kubelet")  # Systemd starts it in /.
        return self._path(str(path.relative_to(root) if path.is_relative_to(root) else path))

    def _path(self, path: str) -> Path:
        return self._settings.host_root / path.lstrip("/") if path.startswith("/") else self._root / path


def _has_changed(path: Path | str, since_ns: int) -> bool:
    """A link can be pointed at an older file, so its own time counts too."""
    with suppress(OSError):
        return max(os.lstat(path).st_ctime_ns, os.stat(path).st_ctime_ns) > since_ns
    return False


def _without_defaults(reading: _Reading, names: tuple[str, ...], why: str) -> _Reading:
    doubted = {name: unknown(why) for name in names if reading.findings[name].basis is Basis.DEFAULT}
    return reading._replace(findings={**reading.findings, **doubted})


def _agreed(name: str, readings: Mapping[str, _Reading]) -> Finding:
    """A value counts only if it is the same whichever of the distributions the node is."""
    unused = {LAYOUTS[each].leaves_unused for each in readings if each}
    first, *others = (
        each
        for layout, each in readings.items()
        if layout not in unused or each.findings[name].basis in (Basis.FILE, Basis.FLAG)
    )
    for other in others:
        if other.findings[name].value != first.findings[name].value:
            return unknown(f"{first.where} and {other.where} disagree, and kubelet may use either")
    return first.findings[name]
