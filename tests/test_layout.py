from pathlib import Path

ROOT = Path(__file__).parents[1]
CODE = ("app", "inputs", "models", "reports", "search", "workers")


def packages():
    return [init.parent for folder in CODE for init in (ROOT / folder).rglob("__init__.py")]


def test_no_package_has_more_than_a_dozen_loose_files():
    assert not [package for package in packages() if len(list(package.glob("*.py"))) > 12]


def test_every_folder_of_tests_mirrors_a_package():
    mirrored = {ROOT / "tests" / package.relative_to(ROOT) for package in packages()}
    folders = {test.parent for test in (ROOT / "tests").rglob("test_*.py")}
    assert folders - mirrored == {ROOT / "tests", ROOT / "tests/stored"}
