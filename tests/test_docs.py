"""Every link in the manual, and every mention of one of its pages in another file, leads somewhere."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
SOURCES = (".ci", "deploy", "examples", "podresources_agent", "proto", "requirements", "tests")
_FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)
_LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")
_MENTION = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")


def pages(root):
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def prose(page):
    return _FENCED.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives the headings. A repeated one gets a number."""
    names = [re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-") for title in _HEADING.findall(prose(page))]
    return {f"{name}-{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)}


def links(root):
    """Yields each relative link with its page, and the file and the anchor that it names."""
    for page in pages(root):
        for link in _LINK.findall(prose(page)):
            if not re.match(r"[a-z]+:", link):
                path, _, anchor = link.partition("#")
                yield page, link, page.parent / path if path else page, anchor


def mentions(root):
    """The same for each path of a page in any other file."""
    for file in (*root.glob("*"), *(each for name in SOURCES for each in (root / name).rglob("*"))):
        if file.is_file() and "__pycache__" not in file.parts and file not in (Path(__file__), root / "README.md"):
            for mention in _MENTION.findall(file.read_text(errors="replace")):
                path, _, anchor = mention.partition("#")
                yield file, mention, root / path, anchor


def broken(references):
    return [
        (source.name, text)
        for source, text, target, anchor in references
        if not target.exists() or (anchor and not (target.suffix == ".md" and anchor in anchors(target)))
    ]


@pytest.mark.parametrize("find", [links, mentions])
def test_references_resolve(find):
    references = list(find(REPOSITORY))
    assert references
    assert broken(references) == []


def test_the_readme_links_to_every_page():
    linked = {target for page, _, target, _ in links(REPOSITORY) if page.name == "README.md"}
    assert set(REPOSITORY.glob("docs/**/*.*")) - linked == set()


def test_broken_references_are_found(tmp_path):
    files = {
        "docs/a.md": "# Kubelet's `/configz`\n## Limits\n## Limits\n```sh\n# comment\nf[0](x)\n```\n[up](../README.md)",
        "README.md": "# Top\n[a](docs/a.md#kubelets-configz) [b](docs/a.md#limits-1) [c](#top) [d](https://example.com)\n"
        "[e](docs/gone.md) [f](docs/a.md#comment) [g](#limits) ![h](docs/gone.svg) [i](docs#top)",
        "proto/a.proto": "// See docs/a.md#limits, docs/a.md#gone and docs/gone.md.",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    bad_links = ["docs/gone.md", "docs/a.md#comment", "#limits", "docs/gone.svg", "docs#top"]
    assert broken(links(tmp_path)) == [("README.md", link) for link in bad_links]
    assert broken(mentions(tmp_path)) == [("a.proto", "docs/a.md#gone"), ("a.proto", "docs/gone.md")]
