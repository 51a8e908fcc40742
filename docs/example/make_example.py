"""Writes the example: made-up drivers at one junction, logged at 5 Hz."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from wmdistill.data.generated import roads
from wmdistill.data.generated.drivers import DriverHabits, drive
from wmdistill.scene.scene import DT

rng = np.random.default_rng(3)
road = roads.junction(rng, signalled=False)
tables = []
for number in range(1, 7):
    drives = drive(road, DriverHabits(), rng)
    track, step = np.nonzero(drives.valid & (np.arange(drives.valid.shape[1]) % 2 == 0))
    columns = {
        "recording": f"drive{number}",
        "track_id": track,
        "time_s": step * DT,
        "type": "car",
        **dict(zip("xy", drives.position[track, step].T, strict=True)),
        "heading_rad": drives.heading[track, step],
        "length": drives.size[track, 0].round(1),
        "width": drives.size[track, 1].round(1),
    }
    tables.append(pd.DataFrame(columns).round(3))
pd.concat(tables).to_csv(Path(__file__).with_name("tracks.csv"), index=False)

lines = []
limits = road.builder.build().speed_limit.tolist()
for kind, points, limit in zip(road.builder.kinds, road.builder.polylines, limits, strict=True):
    places = points[:, :2].round(2).tolist()
    shape = ("LineString", places) if len(places) > 1 else ("Point", places[0])
    properties = {"kind": kind.name.lower()} | ({"speed_limit": round(limit, 1)} if limit else {})
    geometry = dict(zip(("type", "coordinates"), shape, strict=True))
    lines.append(json.dumps({"type": "Feature", "properties": properties, "geometry": geometry}))
text = '{"type": "FeatureCollection", "features": [\n' + ",\n".join(lines) + "\n]}\n"
Path(__file__).with_name("map.geojson").write_text(text)
