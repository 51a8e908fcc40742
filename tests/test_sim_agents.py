"""Rollouts of all agents, which must not see the future."""

import jax
import numpy as np
import pytest
from flax import struct

import wmdistill
from tests.helpers import STORED, TIMES, assert_trees_close, scene_of, token_model, track, untrained
from tests.test_invariance import JUNCTION, with_scrambled_future
from wmdistill.data.readers.womd_schema import Submission
from wmdistill.data.submissions import read_entries
from wmdistill.models.world_model import WorldModel
from wmdistill.scene.scene import PRESENT


def rollouts_of(scenes, traffic, **options):
    return [own for _, own in wmdistill.simulate_rollouts(scenes, traffic, 4, **options)]


@pytest.mark.parametrize("traffic", ["constant", "idm", "world model", "tokens"])
def test_another_future_changes_no_rollout(traffic):
    model = {"world model": untrained(WorldModel), "tokens": token_model()}.get(traffic, traffic)
    true, false = rollouts_of([JUNCTION, with_scrambled_future(JUNCTION)], model)
    assert_trees_close(true, false)
    present = JUNCTION.tracks.valid[:, PRESENT]
    np.testing.assert_array_equal(true.track_id, JUNCTION.tracks.id[present])
    start = JUNCTION.tracks.position[present, PRESENT, 0] + JUNCTION.origin[0]
    assert np.abs(true.x[..., 0] - start).max() < 2
    assert np.abs(true.x[..., -1] - start).max() > 20
    assert (np.ptp(true.x, axis=0).max() > 0.1) == (model is not traffic)


def test_idm_stops_behind_a_car_that_constant_velocity_drives_through():
    blocker = track(80 + 0 * TIMES)
    scene = scene_of(
        track(30 + 10 * TIMES),
        blocker,
        kind=[wmdistill.AgentKind.VEHICLE, wmdistill.AgentKind.OTHER],
    )
    (careful,), (blind,) = (rollouts_of([scene], name) for name in ("idm", "constant"))
    assert 60 < careful.x[0, 0, -1] < 76
    assert blind.x[0, 0, -1] == pytest.approx(120, abs=0.01)


def test_headings_go_on_from_the_logged_one_without_wrapping():
    scene = scene_of(track(30 + 10 * TIMES), heading=np.full((1, 91), 4 * np.pi))
    assert rollouts_of([scene], "constant")[0].heading == pytest.approx(4 * np.pi, abs=1e-4)


class Wandering(struct.PyTreeNode):
    period = 1

    def init(self, roads, episode, key):
        return jax.random.normal(key)

    def step(self, carry, inputs, key):
        agents = inputs.world.agents
        return carry, inputs.world._replace(agents=agents._replace(y=agents.y + carry))


def test_a_users_traffic_draws_by_seed_scene_and_rollout():
    twin = JUNCTION._replace(id="twin")
    first, other = rollouts_of([JUNCTION, twin], Wandering())
    assert_trees_close(rollouts_of([twin, JUNCTION], Wandering())[1], first)
    reseeded = rollouts_of([JUNCTION, twin], Wandering(), seed=1)[0]
    assert len({y for own in (first, other, reseeded) for y in own.y[:, 0, 0]}) == 12


def test_the_command_writes_a_whole_submission(command, refusal, tmp_path):
    flags = {"data": STORED / "data", "split": "train", "output": tmp_path, "authors": "A B,C"}
    assert command("simulate", traffic="constant", **flags)[0] == 0
    message = Submission.FromString((tmp_path / "submission.binproto-00000-of-00001").read_bytes())
    assert (message.submission_type, message.authors) == (1, ["A B", "C"])
    assert message.HasField("uses_lidar_data")
    assert [entry.rollouts().x.shape[::2] for entry in read_entries(tmp_path)] == [(32, 80)] * 2
    assert "already exists" in refusal("simulate", traffic="constant", **flags)
