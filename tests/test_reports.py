"""Reports in a real browser, and videos."""

import shutil

import av
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

import wmdistill
from tests.helpers import STORED, TIMES, scene_of, student, track, untrained
from wmdistill.data.writing import write_scenes
from wmdistill.evaluation.benchmark import Trial
from wmdistill.evaluation.replays import replay_episodes
from wmdistill.models.world_model import WorldModel
from wmdistill.training.board import Board, read_scalars
from wmdistill.training.workdir import Workdir

HOSTILE = "</script><img src=x onerror=alert(1)><!-- $title é"
SCENE = scene_of(track(30 + 10 * TIMES), track(14 + 10 * TIMES))._replace(id=HOSTILE)
DATA = {"validation": [SCENE]}


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("there is no chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def opened(browser, folder):
    browser.get((folder / "report.html").as_uri())
    return lambda selector: browser.find_elements("css selector", selector)


def pictures(browser):
    script = "return [...document.querySelectorAll('canvas')].map(own => own.toDataURL())"
    return browser.execute_script(script)


def test_an_evaluations_page_plays_and_scrubs_and_keeps_text_as_text(browser, tmp_path):
    options = {"baseline": "brake", "teacher": untrained(WorldModel), "output": tmp_path}
    metrics = wmdistill.evaluate(student(), DATA, **options)
    find = opened(browser, tmp_path)
    assert f"{metrics['baseline']['failure_rate']:.1%}" in find("tbody tr")[0].text
    assert len(find("svg polyline")) == 6
    episodes = Select(find("#episode")[0])
    assert {one.text for one in episodes.options} == {f"{HOSTILE}, track {n}" for n in (0, 1)}
    assert not find("img")
    episodes.select_by_visible_text(f"{HOSTILE}, track 0")
    # Braking at 3 m/s², it is struck once it has lost the gap of 11.5 m.
    assert find("#shots figcaption")[0].text.startswith("baseline: fails at 2.")
    assert find("#hypotheses-key")[0].is_displayed()
    assert find("#plan-key")[0].is_displayed()
    first = pictures(browser)
    assert len(set(first)) == 2
    find("#step")[0].send_keys(Keys.END)
    assert find("#time")[0].text == "7.9 s"
    assert not set(pictures(browser)) & set(first)
    find("#play")[0].click()
    WebDriverWait(browser, 30).until(lambda _: "0.2 s" < find("#time")[0].text < "7")
    assert browser.get_log("browser") == []


def test_a_stress_tests_page_has_bands_and_both_conditions(browser, tmp_path):
    following = scene_of(track(30 + 10 * TIMES), track(55 + 10 * TIMES))
    wmdistill.stress("constant", data={"validation": [following]}, rollouts=1, output=tmp_path)
    find = opened(browser, tmp_path)
    assert find("svg polygon")
    normal, forced = (caption.text for caption in find("#shots figcaption"))
    assert (normal, forced[:13]) == ("normal", "forced: fails")
    assert browser.get_log("browser") == []


def test_a_trainings_page_has_curves_and_the_clone_beside_the_student(browser, tmp_path):
    exports = STORED / "run" / "export"
    overrides = {"baselines": "cloned", "distillation.traffic": "log", "shown_episodes": 2}
    starts = [exports / "world_model", exports / "student"]
    wmdistill.train("smoke", tmp_path, STORED / "data", init_from=starts, overrides=overrides)
    find = opened(browser, tmp_path)
    assert [one.text for one in find("#charts figure:first-child span")] == ["cloned", "student"]
    colours = {(one.text, one.get_attribute("style")) for one in find("#charts span")}
    assert len(colours) == 2
    assert [one.text.split(":")[0] for one in find("#shots figcaption")] == ["cloned", "student"]
    assert find("#plan-key")[0].is_displayed()
    assert browser.get_log("browser") == []


def test_a_replay_is_the_drive_that_was_scored(tmp_path):
    wmdistill.evaluate(student(), DATA, displaced=True, seed=3, output=tmp_path, shown=0)
    (replays,) = replay_episodes([(SCENE, 1)], {"": Trial(student(), displaced=True, seed=3)})
    scored = np.load(tmp_path / "trajectories.npz")["x"][1]
    assert replays[""].poses[1:20, 1, 0] + SCENE.origin[0] == pytest.approx(scored[:19], abs=0.01)
    assert replays[""].plans["odds"].sum(axis=1) == pytest.approx(np.ones(80), abs=1e-5)


def test_curves_survive_a_kill_and_a_restart(tmp_path):
    folder = Workdir(wmdistill.files.locate(tmp_path)).board("stage")
    for done, losses in ((0, {10: 5.0, 20: 4.0, 30: 9.0}), (10, {20: 3.0})):
        board = Board(folder, done)
        for step, loss in losses.items():
            board.add(step, {"loss": loss})
        board.close()
        if not done:
            (path,) = folder.iterdir()
            path.write_bytes(path.read_bytes()[:-3])
    assert read_scalars(folder)["loss"].tolist() == [[10, 20], [5, 3]]


def test_render_films_scenes_and_episodes(tmp_path, command, refusal):
    write_scenes(data := tmp_path / "data", [("validation", SCENE)])
    assert command("render", data=data, output=tmp_path / "scene.mp4")[0] == 0
    with av.open(tmp_path / "scene.mp4") as video:
        frames = [frame.to_ndarray() for frame in video.decode(video=0)]
    assert len(frames) == 91
    assert (frames[0] != frames[-1]).any()
    both = "--policy=brake", "--policy=log"
    assert command("render", *both, data=data, format="gif", count=1, output=tmp_path / "a")[0] == 0
    with Image.open(next((tmp_path / "a").iterdir())) as video:
        video.seek(79)
        red = (np.array(video.convert("RGB")) == (0xE0, 0x31, 0x31)).all(axis=-1)
    assert [half.any() for half in np.split(red, 2, axis=1)] == [True, False]
    flags = {"data": data, "scene": HOSTILE, "output": tmp_path / "still.png"}
    assert "has [0, 1]" in refusal("render", *both, track=5, **flags)
    assert command("render", *both, track=1, **flags)[0] == 0
