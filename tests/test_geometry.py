import jax
import numpy as np
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.helpers import TIMES, generated, scene_of, track
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents
from wmdistill.scene.map_builder import MapBuilder
from wmdistill.scene.map_layers import REACH
from wmdistill.scene.pool import index_scene, join_scenes

PLACES, SIZES = st.floats(-8, 8), st.floats(0.3, 14)
BOXES = st.tuples(PLACES, PLACES, st.floats(-16, 16), SIZES, SIZES)


def box(x, y, heading, length, width, z=0.0):
    blank = Agents(*[np.zeros_like(x, np.float32)] * len(Agents._fields))
    fields = {"x": x, "y": y, "z": z + blank.z, "cos": np.cos(heading), "sin": np.sin(heading)}
    fields |= {"length": length, "width": width}
    return blank._replace(**{name: np.float32(value) for name, value in fields.items()})


def polygon(x, y, heading, length, width, grow=0.0):
    upright = shapely.box(
        -length / 2 - grow, -width / 2 - grow, length / 2 + grow, width / 2 + grow
    )
    turned = shapely.affinity.rotate(upright, heading, (0, 0), use_radians=True)
    return shapely.affinity.translate(turned, x, y)


def verdict(shape, other):
    """Shapely's, or None where a millimetre would change it."""
    small, large = (polygon(*shape, grow).intersects(other) for grow in (-1e-3, 1e-3))
    return small if small == large else None


@given(BOXES, BOXES)
def test_boxes_collide_as_shapely_says(a, b):
    expected = verdict(a, polygon(*b))
    assume(expected is not None)
    assert geometry.boxes_collide(box(*a), box(*b)) == expected
    assert not geometry.boxes_collide(box(*a), box(*b, z=3.1))


@given(BOXES, PLACES, PLACES, PLACES, PLACES)
def test_boxes_touch_segments_as_shapely_says(shape, x0, y0, x1, y1):
    assume(np.hypot(x1 - x0, y1 - y0) > 1e-2)
    expected = verdict(shape, shapely.LineString([(x0, y0), (x1, y1)]))
    assume(expected is not None)
    assert geometry.box_touches_edge(box(*shape), (x0, y0, 0.0), (x1, y1, 0.0)) == expected


def test_indexed_road_edges_agree_with_shapely_on_whole_maps():
    rng, builder = np.random.default_rng(0), MapBuilder()
    for stride in rng.uniform(0.2, 12, 30):
        steps = rng.normal(0, stride, (rng.integers(2, 40), 2))
        builder.road_edge(rng.uniform(-70, 70, 2) + steps.cumsum(axis=0))
    scene = scene_of(track(10 * TIMES - 45), road_map=builder, size=[[16, 3, 3]])
    assert not scene.origin.any()
    edges = join_scenes([index_scene(generated(5)[1]), index_scene(scene)]).roads.exact_edges
    shapes = rng.uniform((-130, -130, -7, 1, 0.5), (130, 130, 7, 16, 3), (3000, 5))
    crossed = jax.jit(jax.vmap(lambda e, b: e.crossed_by(1, b), (None, 0)))
    lines = shapely.MultiLineString([points[:, :2] for points in builder.polylines])
    expected = np.array([verdict(shape, lines) for shape in shapes])
    clear = np.not_equal(expected, None)
    assert 200 < expected[clear].sum() < 2800
    np.testing.assert_array_equal(crossed(edges, box(*shapes.T))[clear], expected[clear])
    assert not crossed(edges, box(*shapes.T, z=3.5)).any()


def test_the_index_finds_what_a_search_of_the_whole_map_finds():
    scene = index_scene(generated(5)[1])
    layer, table = join_scenes([scene]).roads.lanes, scene.lanes[0]
    points = np.random.default_rng(0).normal(0, 35, (500, 2)).astype(np.float32)
    found = jax.jit(jax.vmap(lambda own, p: own.nearest(0, *p), (None, 0)))(layer, points)
    distances = np.hypot(found.x - points[:, :1], found.y - points[:, 1:])
    everything = np.linalg.norm(table[:, :2] - points[:, None], axis=-1)
    nearest = np.sort(everything)[:, : layer.visible]
    np.testing.assert_array_equal(found.valid, nearest < REACH)
    np.testing.assert_allclose(distances[found.valid], nearest[found.valid], atol=1e-4)


def test_nearest_is_argmin_but_for_very_near_ties():
    for count in (1, 16, 256, 257, 700):
        distances = np.random.default_rng(count).exponential(50, (200, count)).astype(np.float32)
        distances[::3, 1::2] = np.inf
        found = distances[np.arange(200), geometry.nearest(distances)]
        np.testing.assert_allclose(found, distances.min(axis=1), rtol=2e-4)
    assert geometry.nearest(np.array([[3, 0, 0.0], [np.inf] * 3])).tolist() == [1, 0]
