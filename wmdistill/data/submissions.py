"""Sim Agents submissions: `SimAgentsChallengeSubmission` shards, read and written by the scene."""

import gzip
import itertools
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from wmdistill import files
from wmdistill.data.readers.womd_schema import RolloutsName, ScenarioRollouts, Submission
from wmdistill.errors import InputError
from wmdistill.scene.scene import HORIZON

ROLLOUTS = 32
_SHARD_SCENES = 300
_MAX_FIELD_BYTES = 256 << 20
_CHANNELS = ("center_x", "center_y", "center_z", "heading")
_SCENE_TAG = 0x0A  # Field 1, with a length.


class Rollouts(NamedTuple):
    """R joint futures of A agents over steps 11 to 90, in the source's world frame."""

    track_id: np.ndarray  # [A]
    x: np.ndarray  # [R, A, 80]
    y: np.ndarray
    z: np.ndarray
    heading: np.ndarray


class Method(NamedTuple):
    """What a submission says of itself. Waymo's server wants the account that uploads it."""

    name: str
    account: str = ""
    authors: tuple[str, ...] = ()
    parameters: int = 0
    closed_loop: bool = True


def write_submission(
    directory: files.PathLike, scenes: Iterable[tuple[str, Rollouts]], count: int, method: Method
) -> None:
    """Of `count` scenes, by id."""
    header = Submission(
        submission_type=1,
        account_name=method.account,
        unique_method_name=method.name,
        authors=method.authors,
        uses_lidar_data=False,
        uses_camera_data=False,
        uses_public_model_pretraining=False,
        num_model_parameters=f"{round(method.parameters / 1000)}K",
        acknowledge_complies_with_closed_loop_requirement=method.closed_loop,
    )
    remaining, shards = iter(scenes), -(-count // _SHARD_SCENES)
    with files.staged(directory) as draft:
        draft.mkdir()
        for shard in range(shards):
            with (draft / f"submission.binproto-{shard:05d}-of-{shards:05d}").open("wb") as file:
                # Messages that are written end to end read as one.
                for name, rollouts in itertools.islice(remaining, _SHARD_SCENES):
                    file.write(_encoded(name, rollouts))
                file.write(header.SerializeToString())


def _encoded(name: str, rollouts: Rollouts) -> bytes:
    if np.abs(rollouts.track_id).max() >= 2**31:
        raise InputError(f"scene {name} has a track id that does not fit a submission's 32 bits")
    message, ids = Submission(), rollouts.track_id.tolist()
    scene = message.scenario_rollouts.add(scenario_id=name)
    for joint in np.stack(rollouts[1:], axis=2).astype("<f4"):
        add = scene.joint_scenes.add().simulated_trajectories.add
        for agent, channels in zip(ids, joint, strict=True):
            add(object_id=agent, **dict(zip(_CHANNELS, map(bytes, channels), strict=True)))
    return bytes(message.SerializeToString())


class Entry(NamedTuple):
    """One scene of a submission, not yet decoded."""

    scene: str
    place: str
    payload: bytes

    def rollouts(self) -> Rollouts:
        try:
            joints = ScenarioRollouts.FromString(self.payload).joint_scenes
        except DecodeError:
            raise InputError(f"{self.place}: scene {self.scene} is corrupt") from None
        if len(joints) != ROLLOUTS:
            raise InputError(f"scene {self.scene} has {len(joints)} rollouts, and needs {ROLLOUTS}")
        by_agent = [self._by_agent(number, joint) for number, joint in enumerate(joints)]
        ids = list(dict.fromkeys(agent for own in by_agent for agent in own))
        values = np.empty((len(_CHANNELS), ROLLOUTS, len(ids), HORIZON), np.float32)
        for number, own in enumerate(by_agent):
            for row, agent in enumerate(ids):
                if agent not in own:
                    raise self._fault(agent, "is missing", number)
                for channel, name in enumerate(_CHANNELS):
                    if len(steps := getattr(own[agent], name)) != HORIZON:
                        raise self._fault(
                            agent, f"has {len(steps)} steps of {name}, not {HORIZON},", number
                        )
                    values[channel, number, row] = np.asarray(steps)
        return Rollouts(np.array(ids), *values)

    def _by_agent(self, number: int, joint: Any) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for trajectory in joint.simulated_trajectories:
            if found.setdefault(trajectory.object_id, trajectory) is not trajectory:
                raise self._fault(trajectory.object_id, "is given twice", number)
        return found

    def _fault(self, agent: int, what: str, rollout: int) -> InputError:
        return InputError(f"scene {self.scene}: agent {agent} {what} in rollout {rollout}")


def read_entries(source: Path) -> Iterator[Entry]:
    """From a shard, a tar.gz of shards, or a folder of either. The path is checked at once."""
    paths = files.below(source)
    if source.is_dir():
        # An archive that lies beside shards is a copy of them.
        archives = [path for path in paths if path.name.endswith((".tar.gz", ".tgz", ".tar"))]
        paths = [p for p in paths if _is_shard(p.name) and p not in archives] or archives
        if not paths:
            raise InputError(f"{source} holds no submission shards (*.binproto*)")
    return (entry for path in paths for entry in _entries_in_file(path))


def _is_shard(name: str) -> bool:
    # macOS adds a hidden file for each one that it packs.
    return ".binproto" in name and not name.startswith(".")


def _entries_in_file(path: Path) -> Iterator[Entry]:
    try:
        if not tarfile.is_tarfile(path):
            with path.open("rb") as file:
                yield from _entries(file, str(path))
            return
        with tarfile.open(path, bufsize=1 << 20) as archive:
            for member in archive:
                if member.isfile() and _is_shard(Path(member.name).name):
                    content = archive.extractfile(member)
                    assert content
                    yield from _entries(content, f"{member.name} in {path}")
            # Only at its end does gzip check its sum.
            while archive.fileobj.read(1 << 20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged archive: {error}") from None


def _entries(file: IO[bytes], place: str) -> Iterator[Entry]:
    """A shard can be too large to parse whole, so its outermost fields are taken one by one."""
    fault = InputError(f"{place} is cut off, or is not a Sim Agents submission")

    def varint(first: bytes = b"") -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := first if first and not shift else file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise fault

    while first := file.read(1):
        tag = varint(first)
        if tag < 8 or tag % 8 not in (0, 2):
            raise fault
        length = varint() * (tag % 8 == 2)
        if length > _MAX_FIELD_BYTES or len(payload := file.read(length)) < length:
            raise fault
        if tag == _SCENE_TAG:
            try:
                yield Entry(RolloutsName.FromString(payload).scenario_id.decode(), place, payload)
            except DecodeError, UnicodeDecodeError:
                raise fault from None
