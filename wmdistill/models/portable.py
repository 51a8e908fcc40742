"""A policy as one StableHLO program, from the raw arrays of docs/deployment.md to actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from wmdistill.models.student import Student
from wmdistill.scene import geometry
from wmdistill.scene.agents import Agents, Array, with_rates
from wmdistill.scene.log import World
from wmdistill.scene.map_layers import EDGES, LANES, MARKINGS, MapLayer, PieceKind
from wmdistill.scene.pool import StopLines, index_scene, row_of
from wmdistill.scene.routes import NO_STOP, Route
from wmdistill.scene.scene import PRESENT, Scene
from wmdistill.sim.observation import VISIBLE_AGENTS, observe

FILE = "policy.stablehlo"
_SHAPES = {
    "tracks": "batch, agents, steps, 11",
    "map": "batch, pieces, 7",
    "signals": "batch, lights, 5",
    "route": "batch, points, 4",
    "stops": "batch, stops, 2",
}
_SPARE = VISIBLE_AGENTS  # Empty rows, so that there are always as many as a driver can see.


class _AllOf(NamedTuple):
    """In place of a spatial index."""

    listed: Array

    def candidates(self, scene: Array, x: Array, y: Array) -> tuple[Array, Array]:
        return jnp.arange(self.listed.shape[0]), self.listed


class _RawRoads(NamedTuple):
    """What `observe` needs of `Roads`."""

    lanes: MapLayer
    edges: MapLayer
    markings: MapLayer
    lines: StopLines

    def stop_lines(self, scene: Array) -> tuple[StopLines, Array]:
        return self.lines, jnp.ones_like(self.lines.x, bool)


def _with_spare(rows: Array, fill: float = 0) -> Array:
    return jnp.concatenate([rows, jnp.full((_SPARE, *rows.shape[1:]), fill, rows.dtype)])


def _present(tracks: Array) -> Agents:
    tracks = _with_spare(tracks)
    valid = tracks[..., -1] > 0
    x, y, z, heading, vx, vy, *size, kind, _ = jnp.where(valid[..., None], tracks, 0).T
    motion = x, y, z, jnp.cos(heading), jnp.sin(heading), vx, vy, 0 * x, 0 * x
    states = Agents._make([*motion, *size, kind.astype(jnp.int8), valid.T])
    unseen = states.take(0)._replace(valid=jnp.zeros_like(valid[:, 0]))
    return jax.lax.scan(lambda before, now: (with_rates(before, now), None), unseen, states)[0]


def _layers(pieces: Array) -> list[MapLayer]:
    x0, y0, z0, x1, y1, z1, kind = _with_spare(pieces, -1).T
    length = geometry.norm(x1 - x0, y1 - y0)
    middle = (x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2
    table = jnp.stack([*middle, (x1 - x0) / length, (y1 - y0) / length, length, kind], axis=1)
    edges = kind == PieceKind.ROAD_EDGE
    lanes, markings = (kind >= 0) & (kind < PieceKind.ROAD_EDGE), kind > PieceKind.ROAD_EDGE
    parts: Any = (lanes, LANES), (edges, EDGES), (markings, MARKINGS)
    return [MapLayer(table, None, _AllOf(own), layer.visible) for own, layer in parts]  # type: ignore[arg-type]


def _route(points: Array, stops: Array) -> Route:
    (x, y, heading, speed_limit), (station, cause) = points.T, stops.T
    return Route(
        x=x,
        y=y,
        z=0 * x,
        cos=jnp.cos(heading),
        sin=jnp.sin(heading),
        speed_limit=speed_limit,
        signal=jnp.maximum(cause, 0).astype(jnp.int32),
        signal_station=jnp.where((station >= 0) & (cause >= 0), station, NO_STOP),
        stop_sign_station=jnp.where((station >= 0) & (cause < 0), station, NO_STOP),
        valid=(points != 0).any(),
    )


def _act(policy: Student, raw: dict[str, Array]) -> Array:
    x, y, z, heading, states = _with_spare(raw["signals"]).T
    lines = StopLines(x, y, z, jnp.cos(heading), jnp.sin(heading))
    roads: Any = _RawRoads._make([*_layers(raw["map"]), lines])
    world = World(_present(raw["tracks"]), states.astype(jnp.int8))
    return jnp.stack(policy(observe(roads, 0, world, 0, _route(raw["route"], raw["stops"]))))


def to_stablehlo(policy: Student) -> bytes:
    """For `jax.export.deserialize`. It runs on CPUs, NVIDIA GPUs and TPUs."""
    scope = export.SymbolicScope(["points >= 2"])
    shapes = {
        name: jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), jnp.float32)
        for name, shape in _SHAPES.items()
    }
    function = jax.jit(jax.vmap(lambda raw: _act(policy, raw)))
    return bytes(export.export(function, platforms=("cpu", "cuda", "tpu"))(shapes).serialize())


def raw_inputs(scene: Scene, track_id: int, step: int = PRESENT) -> dict[str, np.ndarray]:
    """What the program takes for one logged track at one step, as a batch of one."""
    row, tracks = row_of(scene, track_id, step), scene.tracks
    indexed = index_scene(scene, np.array([row]))
    kind = np.broadcast_to(tracks.kind[:, None], tracks.valid.shape)
    states = tracks.position, tracks.heading, tracks.velocity, tracks.size, kind, tracks.valid
    table = np.vstack([indexed.lanes[0], indexed.edges[0], indexed.markings[0]])
    half = np.pad(table[:, 3:5] * table[:, 5:6] / 2, ((0, 0), (0, 1)))
    lines, route = indexed.stop_lines, Route(*(field[0] for field in indexed.routes))
    signs = route.stop_sign_station
    columns = {
        "map": (table[:, :3] - half, table[:, :3] + half, table[:, 6]),
        "signals": (*lines[:3], np.arctan2(lines.sin, lines.cos), scene.signals.state[:, step]),
        "route": (route.x, route.y, np.arctan2(route.sin, route.cos), route.speed_limit),
        "stops": (np.append(route.signal_station, signs), np.append(route.signal, -1 + 0 * signs)),
    }
    raw = {name: np.column_stack(parts) for name, parts in columns.items()}
    # A signal whose lane is not on the map faces nowhere, and no driver sees it.
    raw["signals"][:, 4] *= np.hypot(lines.cos, lines.sin) > 0
    for name, fill in (("map", -1), ("signals", 0)):
        raw[name] = np.pad(raw[name], ((0, 1), (0, 0)), constant_values=fill)
    raw["tracks"] = np.roll(np.dstack(states)[:, : step + 1], -row, axis=0)
    return {name: values[None].astype(np.float32) for name, values in raw.items()}
