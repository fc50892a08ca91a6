"""What differs between two states of a pod. It walks the message, so a new field needs no code here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.words import short_id
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.units import format_size

_NONE = "<none>"
# The first of these fields that tells the items of a list apart names them in a path.
_KEYS = ("name", "id", "resource_name", "type")
_MOST_CHANGES = 12
# Without -o wide, each container's short ID stands for all of these fields.
_CGROUP_FIELD = re.compile(r"cgroups\[|(unlisted_)?containers\[[^]]*\]\.(id|cgroup_path|cgroup_id)$")
# A GPU's UUID stays whole. Longer words lose their middle.
_LONGEST_WORD, _KEPT_AT_EACH_END = 44, 14

# The path of a field, its old value and its new value.
_Change = tuple[str, str, str]


def changes(old: pb.Pod, new: pb.Pod, *, wide: bool) -> list[str]:
    """Return texts such as "labels[team]: ml -> web". Paths have the field names of the JSON output."""
    found = [change for change in _of_messages("", old, new) if change[0] != "resource_version"]
    if found and not wide:
        found = [*_of_container_ids(old, new), *(change for change in found if not _CGROUP_FIELD.match(change[0]))]
        if not found:
            return ["cgroups changed, which -o wide shows"]
    texts = []
    for path, before, after in found if wide else found[:_MOST_CHANGES]:
        is_whole = wide or _shortened(before) == _shortened(after)
        texts.append(f"{path}: " + " -> ".join(each if is_whole else _shortened(each) for each in (before, after)))
    if len(found) > len(texts):
        texts.append(f"+{len(found) - len(texts)} more, which -o wide shows")
    return texts


def _of_container_ids(*pods: pb.Pod) -> Iterator[_Change]:
    old, new = (
        {each.container: each.container_id for each in pod.cgroups if each.container}
        | {each.name: each.id for each in (*pod.containers, *pod.unlisted_containers) if each.id}
        for pod in pods
    )
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name):
            yield f"containers[{name}].id", short_id(old.get(name, _NONE)), short_id(new.get(name, _NONE))


def _of_messages(prefix: str, old: Any, new: Any) -> Iterator[_Change]:
    for field in new.DESCRIPTOR.fields:
        before, after = (_value(message, field) for message in (old, new))
        yield from _of_values(prefix + field.name, field, before, after)


def _of_values(path: str, field: FieldDescriptor, old: Any, new: Any) -> Iterator[_Change]:
    """A value that one side lacks is None."""
    if old == new:
        return
    if isinstance(new, Message):
        yield from list(_of_messages(f"{path}.", old or type(new)(), new)) or [(path, _NONE, "{}")]
    elif isinstance(old, Message):  # A line for each of its fields would only say that they are all gone.
        yield path, "{...}", _NONE
    elif field.message_type and not isinstance(old, str) and not isinstance(new, str):
        before, after = (old, new) if isinstance(new, Mapping) else _by_key(old, new)
        for key in sorted({*before, *after}):
            yield from _of_values(f"{path}[{key}]", field, before.get(key), after.get(key))
    else:
        yield path, _text(field, old), _text(field, new)


def _value(message: Message, field: FieldDescriptor) -> Any:
    return None if field.has_presence and not message.HasField(field.name) else getattr(message, field.name)


def _by_key(*lists: Sequence[Message]) -> list[Mapping[Any, Message]]:
    for key in _KEYS:
        keyed = [{name: item for item in items if (name := getattr(item, key, ""))} for items in lists]
        if list(map(len, keyed)) == list(map(len, lists)):
            return list(keyed)
    return [dict(enumerate(items)) for items in lists]


def _text(field: FieldDescriptor, value: Any) -> str:
    match value:
        case None:
            return _NONE
        case str():
            return value or '""'
        case bool():
            return str(value).lower()
        case int() if field.enum_type and value in field.enum_type.values_by_number:
            return str(field.enum_type.values_by_number[value].name)
        case int() if field.name.endswith("_bytes"):
            return format_size(value)
        case int() | float():
            return str(value)
    is_numbers = all(isinstance(each, int) for each in value)
    return (format_cpu_list(value) if is_numbers else ", ".join(map(str, value))) or _NONE


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_WORD or " " in text or "," in text:
        return text
    return f"{text[:_KEPT_AT_EACH_END]}...{text[-_KEPT_AT_EACH_END:]}"
