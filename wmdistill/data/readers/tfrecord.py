"""Reads TFRecord files, plain or gzip, and checks every checksum."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import google_crc32c

from wmdistill.errors import InputError

MAX_RECORD_BYTES = 256 << 20
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


class Record(NamedTuple):
    payload: bytes
    place: str  # File and position, for messages.
    file_offset: int  # How much of the file on disk has been read, for progress.
    fault: str | None = None  # Why the payload cannot be used.
    payload_offset: int | None = None  # In the file, unless that is compressed.


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(data: bytes) -> bool:
    return len(data) == _HEADER.size and _HEADER.unpack(data)[1] == masked_crc(data[:8])


def _decompressed(file: BinaryIO) -> BinaryIO | gzip.GzipFile:
    start = file.read(_HEADER.size)
    file.seek(0)
    # A plain record's length can begin with gzip's magic bytes; its checksum tells them apart.
    compressed = start.startswith(b"\x1f\x8b") and not _is_header(start)
    return gzip.GzipFile(fileobj=file) if compressed else file


def is_shard(path: Path) -> bool:
    # A file that is named like one must be one: a damaged shard is never passed over.
    if re.search(r"\.tfrecords?(-\d+-of-\d+)?(\.gz)?$", path.name):
        return True
    with path.open("rb") as file:
        try:
            return _is_header(_decompressed(file).read(_HEADER.size))
        except EOFError, gzip.BadGzipFile, zlib.error:
            return False


def read_records(path: Path) -> Iterator[Record]:
    """A bad payload is a record with a `fault`. Damage that hides the next record is an error."""
    with path.open("rb") as file:
        stream = _decompressed(file)
        number = 1
        while True:
            place = f"{path}: record {number} at byte {stream.tell()}"
            try:
                header = stream.read(_HEADER.size)
                if not header:
                    return
                length = _payload_length(header, place, first=number == 1)
                payload, footer = stream.read(length), stream.read(_FOOTER.size)
            except EOFError:
                raise InputError(f"{place} is cut off") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{place} is corrupt: {error}") from None
            if len(footer) < _FOOTER.size:
                raise InputError(f"{place} is cut off: {len(payload)} of {length} bytes are there")
            sound = _FOOTER.unpack(footer)[0] == masked_crc(payload)
            fault = None if sound else "is corrupt: its checksum does not match"
            offset = file.tell() - _FOOTER.size - length if stream is file else None
            yield Record(payload, place, file.tell(), fault, offset)
            number += 1


def _payload_length(header: bytes, place: str, first: bool) -> int:
    if not _is_header(header):
        fault = "is cut off" if len(header) < _HEADER.size else "has a corrupt header"
        raise InputError(f"{place} {fault}" + (", or this is not a TFRecord file" * first))
    length: int = _HEADER.unpack(header)[0]
    if length > MAX_RECORD_BYTES:
        raise InputError(f"{place} has {length} bytes; the limit is {MAX_RECORD_BYTES}")
    return length
