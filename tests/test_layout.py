import re

from tests.helpers import ROOT

ORDER = [
    "scene",
    "sim",
    "data",
    "nn",
    "models",
    "evaluation",
    "generation",
    "training",
    "report",
    "cli",
]


def test_each_package_imports_only_from_those_above_it():
    for position, package in enumerate(ORDER):
        for path in (ROOT / "wmdistill" / package).rglob("*.py"):
            used = set(re.findall(r"(?:from|import) wmdistill\.(\w+)", path.read_text()))
            assert not used & set(ORDER[position + 1 :]), path


def test_waymos_quirks_stay_out_of_the_driving_benchmark_and_of_training():
    sources = (ROOT / "wmdistill").rglob("*.py")
    users = {
        p.stem
        for p in sources
        if "evaluation.realism" in p.read_text() and p.parent.name != "realism"
    }
    assert users == {"__init__", "score", "speed"}
