"""Running Vela in a process of its own, and reading what it reports."""

import csv
import importlib.metadata
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from typing import Any

from nnkit.display.text import excerpt
from nnkit.errors import BackendError, InputError
from nnkit.files import real_path

INSTALL = "pip install 'nnkit[vela]'"
OLDEST_MAJOR_VERSION = 5
FLAGS = {"SystemConfig": "--system-config", "MemoryMode": "--memory-mode", "Optimise": "--optimise"}
ON_CPU = "Passthrough"
REFUSAL = re.compile(r"^Warning \(.*\) operator: .*, ofm: '(.*)'\n((?:(?!Warning).+\n)*)", re.MULTILINE)


@dataclass
class Cost:
    """Of some of the file's operators. Vela may have split each, or fused it with a neighbour."""

    on_cpu: bool = False
    cycles: int = 0
    compute_cycles: int = 0
    macs: int = 0
    sram_bytes: int = 0

    def add(self, other: "Cost") -> None:
        self.on_cpu |= other.on_cpu
        self.cycles += other.cycles
        self.compute_cycles += other.compute_cycles
        self.macs += other.macs
        self.sram_bytes = max(self.sram_bytes, other.sram_bytes)


@dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    costs: Mapping[int, Cost]  # by an operator's place in the file's first graph
    refusals: Mapping[str, str]  # by the name of an operator's first output


def version() -> str:
    try:
        installed = importlib.metadata.version("ethos-u-vela")
    except importlib.metadata.PackageNotFoundError:
        raise BackendError(f"An Ethos-U estimate needs Arm's compiler, Vela: {INSTALL}") from None
    if int(installed.partition(".")[0]) < OLDEST_MAJOR_VERSION:
        raise BackendError(f"Vela {installed} is too old for an estimate: {INSTALL}")
    return installed


def run_vela(content: bytes, variant: str, arena_bytes: int | None, settings: Mapping[str, Any]) -> Report:
    """Vela escapes nothing in its tables, so the file's tensors must have plain names."""
    flags = [f"--accelerator-config={variant}", "--enable-debug-db", "--verbose-performance", "--output-dir=."]
    flags += [f"{flag}={settings[name]}" for name, flag in FLAGS.items() if settings[name]]
    if arena_bytes is not None:
        flags.append(f"--arena-cache-size={arena_bytes}")
    if settings["ConfigFile"]:
        flags.append(f"--config={_config_file(settings)}")
    with tempfile.TemporaryDirectory(prefix="nnkit-vela-") as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(content)
        log = _run([*flags, "model.tflite"], folder)
        (summary,) = csv.DictReader(next(folder.glob("model_summary_*.csv")).read_text().splitlines())
        database = (folder / "model_debug.xml").read_text()
    refusals = {output: _sentences(lines) for output, lines in REFUSAL.findall(log)}
    return Report({key: _typed(value) for key, value in summary.items()}, _costs(database), refusals)


def _config_file(settings: Mapping[str, Any]) -> Path:
    if not (path := real_path(settings["ConfigFile"])).is_file():
        raise InputError(f"Vela's ConfigFile {settings['ConfigFile']!r} is not a file")
    if not (settings["SystemConfig"] and settings["MemoryMode"]):
        raise InputError("With a ConfigFile, name its sections too, as SystemConfig and MemoryMode")
    return path


def _run(arguments: Sequence[str], folder: Path) -> str:
    command = [sys.executable, "-m", "ethosu.vela", *arguments]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    log, errors = (stream.decode(errors="replace").replace("\r\n", "\n") for stream in (done.stdout, done.stderr))
    if done.returncode:
        printed = errors.strip() or re.sub(r"(?m)^Warning: No .* specified\..*", "", log)
        message = " ".join(re.split(r"\w*Error: ", printed, flags=re.IGNORECASE)[-1].split())
        status = done.returncode
        how = f"failed with the exit status {status}" if status > 0 else f"died of {Signals(-status).name}"
        raise BackendError(f"Vela {how}: {excerpt(message)}")
    return log


def _sentences(lines: str) -> str:
    parts = [line.removeprefix("Reason:").strip(" .") for line in lines.splitlines()]
    return ". ".join(part for part in parts if part)


def _typed(text: str) -> int | float | str:
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return text


def _table(database: str, name: str) -> Iterator[dict[str, str]]:
    rows = re.search(rf'<table name="{name}">\n<!\[CDATA\[\n(.*?)\]\]>', database, re.DOTALL)
    return csv.DictReader(rows[1].splitlines() if rows else [])


def _costs(database: str) -> dict[int, Cost]:
    places: dict[str, int] = {}
    last = 0
    for source in _table(database, "source"):
        if source["ext_key"].isdecimal():
            if int(source["ext_key"]) < last:  # the next graph counts its operators from 0 again
                break
            places[source["id"]] = last = int(source["ext_key"])
    costs: dict[int, Cost] = defaultdict(Cost)
    for row in _table(database, "perf"):
        if row["source_id"] in places:
            figures = (int(row[column]) for column in ("op_cycles", "npu_cycles", "mac_count", "staging_usage"))
            costs[places[row["source_id"]]].add(Cost(row["operator"] == ON_CPU, *figures))
    return dict(costs)
