"""Prepared scenes on disk: a TFDS data set in ArrayRecord, one scene a record.

Only this module imports TFDS and Grain, which training on other scenes does not need.
"""

import functools
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath

from wmdistill import files
from wmdistill.errors import InputError
from wmdistill.scene.scene import STEPS, RoadMap, Scene, Signals, Tracks

FORMAT_VERSION = 1
_NAME = "wmdistill_scenes"
_READ_THREADS = 8
_SHARD_END = 2**17  # Bytes: two of ArrayRecord's blocks.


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
    return tfds.features.FeaturesDict(
        layout | {"track_names": text, "source": text, "subjects": text}
    )


def _as_dict(scene: Scene) -> dict[str, Any]:
    parts = {name: getattr(scene, name)._asdict() for name in ("tracks", "road_map", "signals")}
    lists = {name: json.dumps(getattr(scene, name)) for name in ("track_names", "subjects")}
    return scene._asdict() | parts | lists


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
    own_part = {"format_version": FORMAT_VERSION, "shards": _marks(files.locate(directory))}
    files.write_json(directory / files.MANIFEST, {**own_part, **manifest})


class _StoredSplit(Sequence[Scene]):
    def __init__(self, source: Any, directory: epath.Path, name: str, fingerprint: str) -> None:
        self._source, self._directory, self._name, self._fingerprint = (
            source,
            directory,
            name,
            fingerprint,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker may have been started in another folder.
        return _reopened, (files.absolute(self._directory), self._name, self._fingerprint)

    def __len__(self) -> int:
        return len(self._source)

    def read(self, positions: Sequence[int]) -> list[Scene]:
        """Several at once, which hides the latency of a bucket or a network disk."""
        import grain

        options = grain.ReadOptions(_READ_THREADS, prefetch_buffer_size=2 * _READ_THREADS)
        chosen = grain.MapDataset.source(list(positions)).map(self.__getitem__)
        try:
            return list(chosen.to_iter_dataset(options))
        finally:
            _require_unchanged(self._directory, self._fingerprint)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        try:
            stored = self._source[position]
        except (RuntimeError, ValueError, IndexError) as error:
            place = f"{self._directory}, split {self._name}"
            raise InputError(f"{place}: scene {position} cannot be read: {error}") from None
        return Scene(
            id=stored["id"].decode(),
            recording=stored["recording"].decode(),
            origin=stored["origin"],
            times=stored["times"],
            tracks=Tracks(**stored["tracks"]),
            road_map=RoadMap(**stored["road_map"]),
            signals=Signals(**stored["signals"]),
            track_names=tuple(json.loads(stored["track_names"])),
            source=stored.get("source", b"").decode(),
            subjects=tuple(json.loads(stored.get("subjects", "[]"))),
        )


def _manifest(directory: epath.Path) -> dict[str, Any]:
    return files.read_versioned(directory / files.MANIFEST, "a data set", FORMAT_VERSION)


def _marks(directory: epath.Path) -> dict[str, int]:
    """A checksum of each shard's end, which lists its records' sizes. Records carry their own."""

    def mark(path: epath.Path) -> int:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _SHARD_END, 0))
            return zlib.crc32(file.read())

    shards = [path for path in files.entries(directory) if ".array_record-" in path.name]
    with ThreadPoolExecutor(_READ_THREADS) as executor:
        return dict(zip((path.name for path in shards), executor.map(mark, shards), strict=True))


def _require_unchanged(directory: epath.Path, fingerprint: str) -> None:
    if (
        not (directory / files.MANIFEST).exists()
        or _manifest(directory)["fingerprint"] != fingerprint
    ):
        raise InputError(f"the data set in {directory} was changed while it was being read")


@functools.cache
def _reopened(directory: epath.Path, name: str, fingerprint: str) -> Sequence[Scene]:
    _require_unchanged(directory, fingerprint)
    return open_dataset(directory)[0][name]


def open_dataset(directory: epath.Path) -> tuple[dict[str, Sequence[Scene]], str]:
    """Each split's scenes, read on demand, and a fingerprint of the content."""
    if not (directory / files.MANIFEST).exists():
        fault = "is not a prepared data set" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {fault}; `wmdistill prepare` makes one")
    manifest, marks = _manifest(directory), _marks(directory)
    fingerprint = manifest["fingerprint"]
    for name, mark in manifest.get("shards", {}).items():
        if marks.get(name) != mark:
            raise InputError(f"{directory / name} is missing or damaged, or was changed")
    try:
        builder = tfds.builder_from_directory(directory)
        splits: dict[str, Sequence[Scene]] = {
            name: _StoredSplit(builder.as_data_source(name), directory, name, fingerprint)
            for name in builder.info.splits
        }
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the data set in {directory} is damaged: {error}") from None
    return splits, fingerprint
