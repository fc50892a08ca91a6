"""Reads the commands in a page of the manual, and compares what they print with what the page shows."""

import re
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
# UUIDs, container IDs, times, ages, and measured or very large numbers differ from run to run.
_VARYING = re.compile(
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\b[\da-f]{12,}\b|\d{4}-\d\d-\d\d|\d\d:\d\d(:\d\d)?(\.\d+)?"
    r"|\b(\d+[dhms])+\b|\d+\.\d+|\d+%|\d{4,}"
)


class Example(NamedTuple):
    command: str
    output: str

    def shows(self, printed):
        """Whether the output is as shown. "..." stands for any lines, or for the end of a line."""
        return re.fullmatch(
            "".join(map(_pattern, _lines(self.output))), "".join(f"{each}\n" for each in _lines(printed))
        )

    def check(self, printed):
        assert self.shows(printed), f"$ {self.command}\n{printed}\nThe manual shows:\n{self.output}"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)


def examples(page):
    """The commands of the `console` blocks, each with the output that follows it."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    return [Example(*each.partition("\n")[::2]) for each in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def _lines(text):
    return [" ".join(_VARYING.sub("#", line).split()) for line in text.splitlines() if line.strip()]


def _pattern(line):
    if line == "...":
        return r"(?:.*\n)*?"
    return re.escape(line.removesuffix(" ...")) + (".*\n" if line.endswith(" ...") else "\n")
