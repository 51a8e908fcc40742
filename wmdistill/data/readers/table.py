"""Reads a CSV or Parquet table of tracks, as people really save it, into numbers in SI units."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from wmdistill.data.readers.columns import REQUIRED, Column, find_header, match_columns
from wmdistill.errors import InputError
from wmdistill.scene.scene import AgentKind

MAX_TABLE_BYTES = 2 << 30
MAX_TABLE_ROWS = 30_000_000
_BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_TEXT_FIELDS = ("recording", "track_id", "type")
KINDS = {
    name: kind
    for kind, names in {
        AgentKind.VEHICLE: "vehicle car truck bus van truck_bus trailer motorcycle motorcyclist",
        AgentKind.PEDESTRIAN: "pedestrian person pedestrian/bicycle",
        AgentKind.CYCLIST: "cyclist bicycle bike",
        AgentKind.OTHER: "other unknown static background construction riderless_bicycle",
    }.items()
    for name in names.split()
}


class Table(NamedTuple):
    path: Path
    rows: pd.DataFrame  # With the fields that the file has, indexed by line. NaN where blank.
    columns: dict[str, Column]
    noun: str  # What the index counts.

    def refuse(self, wrong: pd.Series, field: str, fault: str) -> NoReturn:
        line = wrong.idxmax()
        value = self.rows[field][line]
        shown = "" if pd.isna(value) else f" '{str(value)[:40]}'"
        name = self.columns[field].name
        raise InputError(f"{self.path}, {self.noun} {line}: {name}{shown} {fault}")


def read_table(path: Path, notes: Counter[str], expected: Collection[str] = ()) -> Table:
    """Columns that are not read go into `notes`, unless they are `expected`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GiB; split it by time")
    table, names = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path)
    used = {column.position for column in table.columns.values()}
    unused = [name.strip() for position, name in enumerate(names) if position not in used]
    if unused := [name for name in unused if name and name not in expected]:
        notes[f"tables with columns that were not read ({', '.join(unused)[:200]})"] += 1
    rows = table.rows
    for field in rows:
        if field in _TEXT_FIELDS or not _is_number_or_date(rows[field]):
            text = rows[field].astype("str").str.strip()
            rows[field] = text.mask(text.str.lower().isin(_BLANKS))
    table = table._replace(rows=rows.dropna(how="all"))
    _parse_dates(table)
    _parse_numbers(table)
    if (unseen := table.rows["x"].isna() & table.rows["y"].isna()).any():
        notes["rows left out: they have no position"] += int(unseen.sum())
        table = table._replace(rows=table.rows[~unseen])
    rows = table.rows
    if rows.empty:
        raise InputError(f"{path} has no rows")
    for field in (*REQUIRED, "recording", "z"):
        if field in rows and rows[field].isna().any():
            table.refuse(rows[field].isna(), field, "is blank")
    # A spreadsheet turns 7 into 7.0.
    rows["track_id"] = rows["track_id"].str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    rows["type"] = _kinds(table) if "type" in rows else int(AgentKind.VEHICLE)
    return table


def _is_number_or_date(values: pd.Series) -> bool:
    return values.dtype.kind in "iufM"


def _read_parquet(path: Path) -> tuple[Table, list[str]]:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_TABLE_ROWS:
            raise InputError(f"{path} has more than {MAX_TABLE_ROWS} rows; split it by time")
        names = file.schema_arrow.names
        columns = match_columns(path, names)
        stored = file.read([names[column.position] for column in columns.values()])
        rows = stored.rename_columns(list(columns)).to_pandas(ignore_metadata=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    rows.index += 1
    return Table(path, rows, columns, "row"), names


def _read_csv(path: Path) -> tuple[Table, list[str]]:
    header = find_header(path)
    columns = match_columns(path, header.names)
    width = len(header.names)
    try:
        # One column more than the header's shows a row that has spilled over.
        cells = pd.read_csv(
            path,
            sep=header.delimiter,
            skiprows=header.lines_before,
            names=range(width + 1),
            dtype="str",
            encoding="utf-8-sig",
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except pd.errors.ParserError as error:
        raise InputError(f"{path} cannot be read as CSV: {str(error).strip()}") from None
    cells.index += header.lines_before + 1
    if (spilled := cells[width].fillna("").str.strip() != "").any():
        raise InputError(f"{path}, line {spilled.idxmax()}: more fields than the header's {width}")
    rows = cells.iloc[1:, [column.position for column in columns.values()]]
    return Table(path, rows.set_axis(list(columns), axis=1), columns, "line"), header.names


def _parse_dates(table: Table) -> None:
    """Clock times become seconds from the first."""
    times = table.rows["time"]
    if times.dtype.kind != "M":
        if _is_number_or_date(times) or not times.str.match(r"\d{4}-\d\d-\d\d").any():
            return
        dates = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce")
        if (wrong := dates.isna() & times.notna()).any():
            table.refuse(wrong, "time", "is not an ISO 8601 time")
        times = dates
    table.rows["time"] = (times - times.min()).dt.total_seconds()
    table.columns["time"] = table.columns["time"]._replace(unit=1.0)


def _parse_numbers(table: Table) -> None:
    rows = table.rows
    fields = [field for field in table.columns if field not in _TEXT_FIELDS]
    texts = [field for field in fields if not _is_number_or_date(rows[field])]
    # A file has one decimal mark. With both, one of them may be grouping thousands.
    if any(rows[field].str.contains(".", regex=False).any() for field in texts):
        for field in texts:
            if (commas := rows[field].str.contains(",", regex=False)).any():
                fault = "has a comma, and other numbers have a point; use no thousands separators"
                table.refuse(commas, field, fault)
    for field in fields:
        values = rows[field]
        if field in texts:
            plain = values.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
            if (wrong := values.notna() & ~plain.str.fullmatch(_NUMBER)).any():
                table.refuse(wrong, field, "is not a number")
            values = plain.astype("float64[pyarrow]")
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        if np.isinf(numbers).any():
            table.refuse(pd.Series(np.isinf(numbers), rows.index), field, "is not a finite number")
        rows[field] = numbers * (table.columns[field].unit or 1.0)
        if field in ("length", "width", "height") and (rows[field] < 0).any():
            table.refuse(rows[field] < 0, field, "is negative")


def _kinds(table: Table) -> pd.Series:
    """A track has the first type that any of its rows gives."""
    rows = table.rows
    kinds = rows["type"].str.lower().map({name: int(kind) for name, kind in KINDS.items()})
    if (wrong := kinds.isna() & rows["type"].notna()).any():
        table.refuse(wrong, "type", f"is not one of: {', '.join(KINDS)}")
    keys = [rows[field] for field in ("recording", "track_id") if field in rows]
    kinds = kinds.groupby(keys).transform("first")
    if kinds.isna().any():
        table.refuse(kinds.isna(), "type", "is blank in every row of this track")
    return kinds.astype(int)
