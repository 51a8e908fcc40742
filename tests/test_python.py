"""What docs/python.md offers."""

import re

import numpy as np
import pytest

import wmdistill
from tests.helpers import ROOT, TIMES, scene_of, student, track, untrained
from wmdistill.models.world_model import WorldModel


def test_the_pages_programs_run(monkeypatch, tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join(blocks), names)
    assert names["metrics"]["student"]["episodes"] == 2
    assert np.isfinite([names["acceleration"], names["curvature"]]).all()
    assert names["future"]["x"].shape == (1, 80)


def test_the_page_lists_every_public_name():
    page = (ROOT / "docs" / "python.md").read_text()
    for name in wmdistill.__all__:
        assert getattr(wmdistill, name) is not None
        assert f"{name}`" in page


def test_a_scene_with_only_history_can_be_simulated():
    past = scene_of(track(30 + 10 * TIMES)[:11], track(60 + 8 * TIMES, 3.5)[:11], track_id=[4, 9])
    coasting = wmdistill.simulate_scene(past, 4, student())
    assert coasting["track_id"].tolist() == [4, 9]
    assert coasting["x"][1] == pytest.approx(60 + 8 * TIMES[11:], abs=1e-2)
    assert coasting["x"][0, 0] == pytest.approx(41, abs=0.1)
    planned = wmdistill.simulate_scene(past, 4, student(), untrained(WorldModel))
    assert np.isfinite(planned["x"]).all()
    assert abs(planned["x"][1, -1] - coasting["x"][1, -1]) > 0.1
    with pytest.raises(wmdistill.InputError, match="no track 5"):
        wmdistill.simulate_scene(past, 5, student())
