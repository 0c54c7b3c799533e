"""Rows from a JSONL, CSV or Parquet file, or from a dataset on the hub."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jmarl.errors import UsageError, require
from jmarl.llm.tasks.base import Item

SHIPPED = Path(__file__).with_name("data")
MOST_BYTES = 4 * 2**30  # of a file, whose rows are all held in memory
MOST_HELD_OUT = 512


class Row:
    """Its columns' names ignore letter case and surrounding spaces."""

    def __init__(self, place: str, cells: Any) -> None:
        require(isinstance(cells, Mapping), f"{place} is not an object of columns.")
        self.place = place
        self.cells = {name.strip().lower(): value for name, value in cells.items()}
        self.require(len(self.cells) == len(cells), "two columns differ only in case or spaces")

    def require(self, condition: object, cause: str) -> None:
        require(condition, f"{self.place}: {cause}.")

    def cell(self, *names: str) -> Any:
        """The first of these columns that exists."""
        found = [name for name in names if name in self.cells]
        self.require(found, f"no column {' or '.join(names)}; it has {list(self.cells)}")
        return self.cells[found[0]]

    def text(self, *names: str) -> str:
        value = self.cell(*names)
        self.require(
            isinstance(value, str) and value.strip(), f"{names[0]} is {value!r:.60}, no text"
        )
        self.require(
            not re.search("[\ud800-\udfff]", value), f"{names[0]} has half a surrogate pair"
        )
        return value.replace("\r\n", "\n")

    def nested(self, name: str, kind: type) -> Any:
        """A list or an object, which a CSV cell holds as JSON."""
        value = self.cell(name)
        value = _parsed(value, f"{self.place}, {name}") if isinstance(value, str) else value
        self.require(
            isinstance(value, kind) and value, f"{name} must be a non-empty {kind.__name__}"
        )
        return value


def read_rows(source: str) -> list[Row]:
    """`source` is a file, or a dataset's name or folder as NAME[:SPLIT[:SUBSET]]."""
    path = Path(source).expanduser()
    reader = READERS.get(_kind(path))
    if reader or path.is_file() or path.suffix.lower() == ".gz":
        require(reader, f"{path} must end in one of {', '.join(READERS)}, and perhaps .gz.")
        require(path.is_file(), f"There is no data file {path}.")
        require(
            path.stat().st_size <= MOST_BYTES, f"{path} is larger than 4 GiB. Use a part of it."
        )
    rows = list(reader(path) if reader else _hub_rows(source))
    require(rows, f"{source} has no rows.")
    return rows


def load_items(
    shipped: str,
    data: str | None,
    eval_data: str | None,
    held_out: float,
    parse: Callable[[Row], Item],
) -> dict[str, Any]:
    """A task's `items` and `held_out`. Without `eval_data`, the share `held_out` is set aside."""
    require(0 <= held_out < 1, f"env.held_out must be at least 0 and below 1, not {held_out}.")
    items = [parse(row) for row in read_rows(data or str(SHIPPED / f"{shipped}.jsonl"))]
    if eval_data:
        return {"items": items, "held_out": [parse(row) for row in read_rows(eval_data)]}
    # By content, so that a repeated row cannot be on both sides.
    keys = [zlib.crc32(json.dumps(item, sort_keys=True).encode()) for item in items]
    distinct = sorted(set(keys))
    count = min(MOST_HELD_OUT, len(distinct) - 1, max(1, round(held_out * len(distinct))))
    aside = set(distinct[:count] if held_out else ())
    return {
        "items": [item for item, key in zip(items, keys, strict=True) if key not in aside],
        "held_out": [item for item, key in zip(items, keys, strict=True) if key in aside],
    }


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip():
            yield Row(f"{path}, line {number}", _parsed(line, f"{path}, line {number}"))


def _csv_rows(path: Path) -> Iterator[Row]:
    text = _text(path)
    header = next((line for line in io.StringIO(text) if line.strip()), "")
    separator = max("\t,;|" if _kind(path) == ".tsv" else ",;\t|", key=header.count)
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    filled = (cells for cells in reader if "".join(cells).strip())
    try:
        names = next(filled, [])
        named = [name for name in names if name.strip()]
        require(len(set(named)) == len(named), f"{path} names a column twice.")
        for cells in filled:
            place = f"{path}, line {reader.line_num}"
            require(
                len(cells) == len(names),
                f"{place} has {len(cells)} cells and the header {names!r:.80} has {len(names)}. "
                f"Put quotes around text that holds {separator!r}.",
            )
            yield Row(place, {n: cell for n, cell in zip(names, cells, strict=True) if n.strip()})
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"Cannot read {path} as Parquet: {error}") from None
    return (Row(f"{path}, row {n}", cells) for n, cells in enumerate(table.to_pylist(), 1))


def _hub_rows(source: str) -> Iterator[Row]:
    import datasets  # takes seconds

    name, split, subset, *_ = *re.split(r":(?![^\[]*\])", source), None, None  # keeps train[:100]
    try:
        table = datasets.load_dataset(name, subset, split=split or "train")
    except Exception as error:  # of the network, the hub, Arrow or the library
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"{source} is no data file, and no dataset on the hub: {cause}") from None
    return (Row(f"{source}, row {n}", cells) for n, cells in enumerate(table, 1))


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = "".join(itertools.islice(iter(lambda: file.read(2**20), ""), MOST_BYTES >> 20))
            require(not file.read(1), f"{path} holds more than 4 GiB. Use a part of it.")
            return text
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} is not valid JSON: {getattr(error, 'msg', error)}.") from None


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".jsonl": _json_rows,
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
    ".parquet": _parquet_rows,
}
