"""Parses YAML or JSON within bounds. Errors never quote the file, because it may hold credentials."""

import io
import json
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import yaml

# Scalars other than null stay as they were typed, so that 010, 1.10 and `on` are not turned into something else.
Value: TypeAlias = "dict[str, Value] | list[Value] | str | None"

MAX_BYTES = 1 << 20
_MAX_DEPTH = 64
# Parsing has a budget of six times the limit on bytes. These are roughly the bytes of memory that each thing takes.
_VALUE_COST, _LIST_COST, _MAP_COST = 160, 64, 256
_JSON_MARK = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([,:])|(\[)|(\{)', re.DOTALL)
_TOO_MUCH = "the file has too many values, or its YAML aliases expand to too many"
_VISIBLE = re.compile(r"\S")
# An escape can spell half of a character, which could not be encoded again.
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Go's parser is a port of libyaml. The parser written in Python is slower, and refuses tabs that those two accept.
_PARSER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_PLAINER = {
    "found character that cannot start any token": (
        "a tab, `, @ or % cannot begin a key or a value; indent with spaces, quote the value, or remove the ``` line"
    ),
    "mapping values are not allowed in this context": (
        "unexpected colon; look for wrong indentation, missing quotes or a // comment"
    ),
}
# Text that is copied from a web page has these. They look like spaces, but YAML takes them for part of a word.
_FALSE_SPACE = r"([\xa0\u2000-\u200b\u202f\u3000])"
_IN_TEXT = re.compile(_FALSE_SPACE)
# This finds one that stands for indentation, or for the space after a list's dash or a key's colon.
_IN_SYNTAX = re.compile(rf"^(?:-|\S+:)?{_FALSE_SPACE}")


class Map(dict[str, Value]):
    # The line of each key. It is 0 in JSON, whose parser does not report lines.
    lines: dict[str, int]
    __slots__ = ("lines",)


def parse_documents(
    data: bytes, max_bytes: int = MAX_BYTES, unique: Collection[str] = (), unquoted: type[str] = str
) -> Iterator[Value]:
    """Yields each document, or raises ValueError. A key in `unique` must not appear twice in one map.

    Scalars that were written without quotes have the class `unquoted`.
    """
    if len(data) > max_bytes:
        raise ValueError(f"larger than {max_bytes >> 20} MiB")
    loader = _Loader(6 * max_bytes, unique, unquoted)
    try:
        text = data.decode(json.detect_encoding(data))
        yield from map(loader.expand, loader.trees(text))
    except UnicodeDecodeError:
        raise ValueError("not text in UTF-8 or UTF-16") from None
    except yaml.MarkedYAMLError as error:
        for line in (_line(error.context_mark), _line(error.problem_mark)):
            _refuse_false_space(_IN_TEXT, "".join(islice(io.StringIO(text, None), max(line - 1, 0), line)), line)
        # The messages of the parser written in Python quote the file.
        cause = f": {_PLAINER.get(str(error.problem), error.problem)}" if yaml.__with_libyaml__ else ""
        raise ValueError(f"not valid YAML or JSON{_at(_line(error.problem_mark))}{cause}") from None
    except yaml.YAMLError:
        raise ValueError("not valid YAML or JSON: it has a control character") from None


class _Loader:
    """Parses into trees, in which aliases share their target and a map is a tuple of (key, value, line)."""

    def __init__(self, budget: int, unique: Collection[str], unquoted: type[str]) -> None:
        # Trees are expanded only once they are whole. The tally of their cost stops a file that is too large sooner.
        self._budget, self._tally = budget, 0
        self._unique, self._unquoted = unique, unquoted

    def trees(self, text: str) -> Iterable[object]:
        # The text takes up to four bytes for each character, and its strings as many again.
        self._spend(0, 2 * sys.getsizeof(text))
        if (start := _VISIBLE.search(text)) and start[0] in "{[":
            # The JSON parser cannot be stopped halfway, so what it would build is counted first.
            costs = {None: 0, 1: _VALUE_COST, 2: _VALUE_COST + _LIST_COST, 3: _VALUE_COST + _MAP_COST}
            for mark in _JSON_MARK.finditer(text):
                self._count(costs[mark.lastindex])
        try:
            return list(_json_trees(text, self._unquoted))
        except (ValueError, RecursionError):
            # PyYAML's own composer has no bounds, and in C it overflows the stack on deep nesting.
            events = yaml.parse(text, _PARSER)
            return (self._document(events) for event in events if isinstance(event, yaml.DocumentStartEvent))

    def _document(self, events: Iterator[Any]) -> object:
        self._tally = 0
        _check_spaces(root := next(events), _IN_SYNTAX)
        return self._tree(root, events, {}, 1)

    def _tree(self, event: Any, events: Iterator[Any], anchors: dict[str, object], depth: int) -> object:
        self._spend(depth, 0)
        self._count(_VALUE_COST * (2 if event.anchor else 1) + _MAP_COST * isinstance(event, yaml.MappingStartEvent))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias{_at(_line(event.start_mark))} is undefined or contains itself")
            return anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value in ("", "~", "null", "Null", "NULL")
            text = self._unquoted(event.value) if event.implicit[0] else event.value
            tree: object = None if is_null or event.tag == "tag:yaml.org,2002:null" else text
        else:
            items, lines = list[object](), list[int]()
            is_list = isinstance(event, yaml.SequenceStartEvent)
            while not isinstance(child := next(events), yaml.CollectionEndEvent):
                if not is_list and len(items) % 2 == 0:
                    _check_spaces(child, _IN_TEXT)
                elif is_list or _line(child.start_mark) != lines[-1]:  # A value beside its key may be any prose.
                    _check_spaces(child, _IN_SYNTAX)
                items.append(self._tree(child, events, anchors, depth + 1))
                lines.append(_line(child.start_mark))
            tree = items if is_list else tuple(zip(items[::2], items[1::2], lines[::2], strict=True))
        anchors[event.anchor] = tree
        return tree

    def expand(self, tree: object, depth: int = 1) -> Value:
        cost = len(tree) if isinstance(tree, str) else _MAP_COST if isinstance(tree, tuple) else _LIST_COST
        self._spend(depth, _VALUE_COST + cost)
        if isinstance(tree, str) and _SURROGATE.search(tree):
            self._spend(depth, _VALUE_COST * len(tree))
            return _SURROGATE.sub("\ufffd", tree)
        if isinstance(tree, list):
            return [self.expand(item, depth + 1) for item in tree]
        if isinstance(tree, bool):
            return self._unquoted(json.dumps(tree))
        if not isinstance(tree, tuple):
            return tree if isinstance(tree, str) else None
        mapping = Map()
        mapping.lines = {}
        # As in Kubernetes' parser, the last entry to set a key wins, even if that is a `<<` merge.
        for key_tree, value_tree, line in tree:
            key, value = self.expand(key_tree, depth + 1), self.expand(value_tree, depth + 1)
            if not isinstance(key, str):
                raise ValueError(f"the key{_at(line)} is not text")
            if key in mapping.lines and key in self._unique:
                raise ValueError(f"{key} is given twice{_at(line)}")
            mapping.lines[key] = line
            for entries in [{key: value}] if key != "<<" else value[::-1] if isinstance(value, list) else [value]:
                if not isinstance(entries, dict):
                    raise ValueError(f"the << key{_at(line)} merges something that is not a map")
                mapping.update(entries)
        return mapping

    def _count(self, cost: int) -> None:
        self._tally += cost
        if self._tally > self._budget:
            raise ValueError(_TOO_MUCH)

    def _spend(self, depth: int, cost: int) -> None:
        self._budget -= cost
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested too deeply: the limit is {_MAX_DEPTH} levels")
        if self._budget < 0:
            raise ValueError(_TOO_MUCH)


def _json_trees(text: str, unquoted: type[str]) -> Iterator[object]:
    """YAML covers most of JSON, but neither surrogate pairs nor one object after another, as jq prints them."""
    decoder = json.JSONDecoder(
        object_pairs_hook=lambda pairs: tuple((*pair, 0) for pair in pairs),
        parse_int=unquoted,
        parse_float=unquoted,
        parse_constant=str,
    )
    position = 0
    while start := _VISIBLE.search(text, position):
        if start[0] not in "{[":
            raise ValueError("not JSON")
        tree, position = decoder.raw_decode(text, start.start())
        yield tree


def _check_spaces(event: Any, pattern: re.Pattern[str]) -> None:
    """Such a file is often valid YAML that means something else, such as a container without limits."""
    if isinstance(event, yaml.ScalarEvent) and not event.style:
        _refuse_false_space(pattern, event.value, _line(event.start_mark))


def _refuse_false_space(pattern: re.Pattern[str], text: str, line: int) -> None:
    if found := pattern.search(text):
        name = f"{unicodedata.name(found[1]).lower()} (U+{ord(found[1]):04X})"
        raise ValueError(f"line {line} has a Unicode {name}; replace it with an ordinary space") from None


def _line(mark: Any) -> int:
    return mark.line + 1 if mark else 0


def _at(line: int) -> str:
    return f" at line {line}" if line else ""
