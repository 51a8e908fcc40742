"""Prepared scenes on disk: a TFDS data set in ArrayRecord, one scene a record.

Only this module imports TFDS, which training on generated scenes does not need.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from wmdistill import files
from wmdistill.errors import InputError
from wmdistill.scene.scene import STEPS, RoadMap, Scene, Signals, Tracks

FORMAT_VERSION = 1
_NAME = "wmdistill_scenes"


def _tensor(dtype: Any, *shape: int | None) -> Any:
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")


def _features() -> Any:
    tracks = Tracks(
        id=_tensor(np.int64, None),
        kind=_tensor(np.int32, None),
        is_sdc=_tensor(np.bool_, None),
        to_predict=_tensor(np.bool_, None),
        of_interest=_tensor(np.bool_, None),
        position=_tensor(np.float32, None, STEPS, 3),
        heading=_tensor(np.float32, None, STEPS),
        velocity=_tensor(np.float32, None, STEPS, 2),
        size=_tensor(np.float32, None, STEPS, 3),
        valid=_tensor(np.bool_, None, STEPS),
    )
    road_map = RoadMap(
        id=_tensor(np.int64, None),
        kind=_tensor(np.int32, None),
        subtype=_tensor(np.int32, None),
        speed_limit=_tensor(np.float32, None),
        offsets=_tensor(np.int32, None),
        points=_tensor(np.float32, None, 3),
        successors=_tensor(np.int32, None, 2),
        neighbours=_tensor(np.int32, None, 7),
        stop_sign_lanes=_tensor(np.int32, None, 2),
    )
    signals = Signals(
        lane=_tensor(np.int32, None),
        stop_point=_tensor(np.float32, None, 3),
        state=_tensor(np.int32, None, STEPS),
    )
    text: Any = tfds.features.Text()
    origin, times = _tensor(np.float64, 3), _tensor(np.float64, STEPS)
    layout = _as_dict(Scene(text, text, origin, times, tracks, road_map, signals))
    return tfds.features.FeaturesDict(layout | {"track_names": text})


def _as_dict(scene: Scene) -> dict[str, Any]:
    parts = {name: getattr(scene, name)._asdict() for name in ("tracks", "road_map", "signals")}
    return scene._asdict() | parts | {"track_names": json.dumps(scene.track_names)}


class ShardWriter:
    """Writes scenes into one file, from which any one can be read alone."""

    def __init__(self, path: Path) -> None:
        self._file = ArrayRecordWriter(str(path), "group_size:1,zstd:1")
        self._features = _features()

    def add(self, scene: Scene) -> None:
        self._file.write(self._features.serialize_example(_as_dict(scene)))

    def close(self) -> None:
        self._file.close()


def assemble(
    directory: Path, shards: Mapping[str, list[tuple[Path, int]]], manifest: Mapping[str, Any]
) -> None:
    """Makes a data set in a new folder, from each split's files and their numbers of scenes."""
    directory.mkdir()
    splits = []
    for split, own in shards.items():
        for number, (path, _) in enumerate(own):
            path.rename(directory / f"{_NAME}-{split}.array_record-{number:05d}-of-{len(own):05d}")
        size = sum(path.stat().st_size for path in directory.glob(f"{_NAME}-{split}.*"))
        lengths = [length for _, length in own]
        splits.append(tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size))
    tfds.folder_dataset.write_metadata(
        data_dir=directory,
        features=_features(),
        split_infos=splits,
        version=f"{FORMAT_VERSION}.0.0",
        check_data=False,  # That check needs TensorFlow.
        description="Driving scenes of 91 steps at 10 Hz, prepared by wmdistill.",
    )
    files.write_json(directory / files.MANIFEST, {"format_version": FORMAT_VERSION, **manifest})


class _StoredSplit(Sequence[Scene]):
    def __init__(self, source: Any, place: str) -> None:
        self._source, self._place = source, place

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        try:
            stored = self._source[position]
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(f"{self._place}: scene {position} cannot be read: {error}") from None
        return Scene(
            id=stored["id"].decode(),
            recording=stored["recording"].decode(),
            origin=stored["origin"],
            times=stored["times"],
            tracks=Tracks(**stored["tracks"]),
            road_map=RoadMap(**stored["road_map"]),
            signals=Signals(**stored["signals"]),
            track_names=tuple(json.loads(stored["track_names"])),
        )


def open_dataset(directory: Path) -> tuple[dict[str, Sequence[Scene]], str]:
    """Each split's scenes, read on demand, and a fingerprint of the content."""
    if not (directory / files.MANIFEST).is_file():
        fault = "is not a prepared data set" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {fault}; `wmdistill prepare` makes one")
    manifest = files.read_versioned(directory / files.MANIFEST, "a data set", FORMAT_VERSION)
    try:
        builder = tfds.builder_from_directory(directory)
        splits: dict[str, Sequence[Scene]] = {
            name: _StoredSplit(builder.as_data_source(name), f"{directory}, split {name}")
            for name in builder.info.splits
        }
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the data set in {directory} is damaged: {error}") from None
    return splits, manifest["fingerprint"]
