"""The copies of a user's code in a run's folder."""

from collections.abc import Mapping
from pathlib import Path

from jmarl.errors import require
from jmarl.host.user_code import ENTRY, Code, Source, kept_code

BASELINE, FOLDER = "trained_baseline.py", "code"
# For each file or module that the run names: each of its files, with its copy and its origin.
Listing = dict[str, dict[str, list[str]]]


def write_code(run: Path, codes: Mapping[str, Code], algo: str) -> Listing:
    listing: Listing = {}
    for number, (key, code) in enumerate(codes.items()):
        for file, (origin, text) in code.files.items():
            copy = f"{FOLDER}/{number}/{origin.name if file == ENTRY else file}"
            copy = BASELINE if (key, file) == (algo, ENTRY) else copy
            (run / copy).parent.mkdir(parents=True, exist_ok=True)
            (run / copy).write_bytes(text)
            listing.setdefault(key, {})[file] = [copy, str(origin)]
    return listing


def read_code(run: Path, listing: Listing) -> dict[str, Code]:
    def source(copy: str, origin: str) -> Source:
        require((run / copy).is_file(), f"{run} has lost {copy}, its copy of {origin}.")
        return Source(Path(origin), (run / copy).read_bytes())

    return {
        key: kept_code(key, {file: source(*places) for file, places in files.items()})
        for key, files in listing.items()
    }
