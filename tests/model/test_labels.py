import pytest

from podresources_agent.model.labels import parse_selector


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (" ", []),
        ("team=ml, tier != web", [("team", ("ml",), False), ("tier", ("web",), True)]),
        (
            "example.com/team==,!spot,gpu",
            [("example.com/team", ("",), False), ("spot", None, True), ("gpu", None, False)],
        ),
        ("team in (a, b),tier  notin(c)", [("team", ("a", "b"), False), ("tier", ("c",), True)]),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(text, terms):
    assert list(parse_selector(text)) == terms


@pytest.mark.parametrize("text", ["team=ml,", "team: ml", "team in (a", "=ml", "team=a b", 'team="ml"', "n>1"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="expected a label selector"):
        parse_selector(text)
