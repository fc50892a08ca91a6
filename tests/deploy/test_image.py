from tests.deploy.pins import wanted


def test_the_image_has_the_versions_that_are_tested():
    for path, text in wanted().items():
        assert path.read_text() == text, "run 'make image-pins'"
