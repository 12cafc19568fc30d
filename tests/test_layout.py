"""The rules of the layout in docs/architecture.md that import-linter does not check."""

import ast
import tomllib
from collections import Counter

import grimp
import pytest

from support.tools import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
TOPS = list(SETTINGS["package-dir"].values())
FILES = [file for top in TOPS for file in (ROOT / top).rglob("*.py")]
KINDS = ("eks", "gke", "hyperpod", "tpu")


@pytest.fixture(scope="module")
def trees():
    return {file: ast.parse(file.read_text()) for file in FILES}


def test_every_package_is_installed():
    found = {".".join(["accelfleet", *file.parent.relative_to(ROOT).parts]) for file in FILES}
    assert found == set(SETTINGS["packages"])


def test_each_kind_has_the_same_files():
    for kind in KINDS:
        files = {path.stem for path in (ROOT / "kinds" / kind).glob("*.py")}
        assert files >= {"__init__", "billing", "holdings", "live", "needs", "nodes", "preflight"}
        assert files >= {"stock", *["expiry"] * (kind != "tpu")}  # A request has no pool to empty.
        assert (ROOT / "config" / kind).is_dir()
        assert len(list(ROOT.glob(f"components/*/{kind}"))) == 1


def test_no_two_files_import_each_other():
    graph = grimp.build_graph(*(f"accelfleet.{top}" for top in TOPS), cache_dir=None)
    mutual = [
        (one, other)
        for one in graph.modules
        for other in graph.find_modules_directly_imported_by(one)
        if one < other and graph.direct_import_exists(importer=other, imported=one)
    ]
    assert mutual == []


def test_each_file_starts_by_saying_what_it_holds(trees):
    assert [path for path, tree in trees.items() if not ast.get_docstring(tree)] == []


def test_a_class_name_means_one_thing(trees):
    defined = (one for tree in trees.values() for one in tree.body)
    counts = Counter(one.name for one in defined if isinstance(one, ast.ClassDef))
    shared = {name for name, count in counts.items() if count > 1 and not name.startswith("_")}
    assert shared == {"ControlPlane", "Network"}  # The docs show one of each for each cloud.


def test_the_folders_of_the_tests_mirror_those_of_the_source():
    tests = ROOT / "tests"
    folders = {path.parent.relative_to(tests) for path in tests.rglob("test_*.py")}
    own = {
        str(one) for one in folders if not ((ROOT / one).is_dir() or (ROOT / f"{one}.py").exists())
    }
    assert own == {"judges", "oracle"}
