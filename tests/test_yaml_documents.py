"""Characters that look like a space, which come with text that is copied from a web page."""

import re

import pytest

from podresources_agent.yaml_documents import parse_documents

POD = """\
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    args:
    - run
    resources:
      limits:
        cpu: "2"
"""


def with_no_break_space():
    """Yields the pod with one after or before each colon, and in place of each space, with that line's number."""
    for mark in re.finditer("[: ]", POD):
        for text in (":\xa0", "\xa0:") if mark[0] == ":" else ("\xa0",):
            yield POD[: mark.start()] + text + POD[mark.end() :], POD.count("\n", 0, mark.start()) + 1


def test_a_no_break_space_in_the_syntax_is_named_with_its_line():
    for text, line in with_no_break_space():
        with pytest.raises(ValueError, match=rf"^line {line} has a Unicode no-break space \(U\+00A0\); replace"):
            print(repr(text), list(parse_documents(text.encode())))


@pytest.mark.parametrize(("space", "name"), [("\u202f", "narrow no-break space"), ("\u3000", "ideographic space")])
def test_other_spaces_are_named_too(space, name):
    with pytest.raises(ValueError, match=f"line 2 has a Unicode {name}"):
        list(parse_documents(f"a: b\r\nc:{space}d\r\ne: f\r\n".encode()))


def test_text_may_have_no_break_spaces():
    text = '# a:\xa0b\na: Note:\xa0b\n"c\xa0": |\n  \xa0d:\xa0e\nf:\n- 10\xa0km\n- "g:\xa0h"\n'
    expected = {"a": "Note:\xa0b", "c\xa0": "\xa0d:\xa0e\n", "f": ["10\xa0km", "g:\xa0h"]}
    assert list(parse_documents(text.encode())) == [expected]
