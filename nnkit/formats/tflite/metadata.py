"""TFLite's metadata: a flatbuffer of its own in one of the model's buffers, and a zip file after the model's end.

LiteRT has no binding for its schema, `metadata_schema.fbs` in tflite-support, so fields go by their numbers here.
"""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from nnkit.errors import NONSENSE, warn
from nnkit.graph.network import Metadata

IDENTIFIER = b"M001"
LABELS_FILE = "labels.txt"
MOST_FILE_BYTES = 2**26  # of all files together, unpacked
MOST_ENTRIES = 256  # of a list

GRAPHS = 3  # in ModelMetadata
INPUTS, OUTPUTS = 2, 3  # in SubGraphMetadata
UNITS, FILES = 4, 6  # in TensorMetadata
UNIT_KIND, UNIT_OPTIONS, NORMALIZATION, CALIBRATION = 0, 1, 1, 2  # in ProcessUnit, and two kinds
MEAN, DEVIATION = 0, 1  # in NormalizationOptions
FILE_NAME, FILE_KIND, AXIS_LABELS, VALUE_LABELS = 0, 2, 2, 3  # in AssociatedFile, and two kinds


def with_metadata(known: Metadata, table: bytes, content: bytes, inputs: Sequence[str]) -> Metadata:
    """Adds what the table and the files at the end of `content` say. LiteRT runs a model whatever they hold."""
    try:
        files = _files(content)
        graphs = _children(Table(table, struct.unpack_from("<I", table)[0]), GRAPHS)[:1]  # it need describe none
        ins, outs = ([entry for graph in graphs for entry in _children(graph, side)] for side in (INPUTS, OUTPUTS))
        described = zip(inputs, ins, strict=False)
        normalization = tuple((name, *found) for name, entry in described for found in _normalizations(entry))
        named = (name for entry in outs for name in _label_files(entry))
        labels = files.get(next(named, ""), b"")  # tools that rewrite a model keep the table, and drop the files
        is_calibrated = any(_byte(unit, UNIT_KIND) == CALIBRATION for entry in outs for unit in _children(entry, UNITS))
    except (*NONSENSE, struct.error, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        warn(f"The model's metadata is damaged, so its labels and normalization are left out: {error!r}")
        return known
    if is_calibrated:
        warn(
            "The model's metadata calibrates its scores, which the Task Library and MediaPipe do after the model has "
            "run. nnkit gives the model's own scores, so they and their order may differ from your app's."
        )
    class_names = tuple(line.strip() for line in labels.decode("utf-8-sig", "replace").rstrip().split("\n"))
    return replace(
        known,
        class_names=class_names if labels.strip() else (),
        normalization=normalization,
        table=table,
        files=tuple(files.items()),
    )


def _files(content: bytes) -> dict[str, bytes]:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MOST_FILE_BYTES:
            raise ValueError(f"its files hold over {MOST_FILE_BYTES:,} bytes")
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise ValueError("its files are compressed in an unusual way")
        return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}


def _offset(table: Table, field: int) -> int:
    return table.Offset(4 + 2 * field)


def _byte(table: Table, field: int) -> int:
    return table.GetSlot(4 + 2 * field, 0, Uint8Flags)


def _children(table: Table, field: int) -> list[Table]:
    if not (offset := _offset(table, field)):
        return []
    places = range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
    return [Table(table.Bytes, table.Indirect(place)) for place in places[:MOST_ENTRIES]]


def _normalizations(tensor: Table) -> Iterator[tuple[tuple[float, ...], tuple[float, ...]]]:
    for unit in _children(tensor, UNITS):
        if _byte(unit, UNIT_KIND) == NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, UNIT_OPTIONS)))
            mean, deviation = _floats(options, MEAN), _floats(options, DEVIATION)
            if not (mean and deviation and all(deviation) and np.isfinite(mean + deviation).all()):
                raise ValueError(f"it normalizes with the mean {mean} and the deviation {deviation}")
            yield mean, deviation
            return


def _floats(table: Table, field: int) -> tuple[float, ...]:
    offset = _offset(table, field)
    return tuple(table.GetVectorAsNumpy(Float32Flags, offset)[:MOST_ENTRIES].tolist()) if offset else ()


def _label_files(tensor: Table) -> Iterator[str]:
    for file in _children(tensor, FILES):
        if _byte(file, FILE_KIND) in (AXIS_LABELS, VALUE_LABELS):
            yield file.String(file.Pos + _offset(file, FILE_NAME)).decode()


def packed_metadata(metadata: Metadata, inputs: Sequence[str], output_count: int) -> tuple[bytes, dict[str, bytes]]:
    """The table and the files to save: those that were read, or else new ones for what is known."""
    if metadata.table or not (metadata.class_names or metadata.normalization):
        return metadata.table, dict(metadata.files)
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], kinds: dict[int, int] | None = None) -> int:
        builder.StartObject(FILES + 1)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, kind in (kinds or {}).items():
            builder.PrependUint8Slot(field, kind, 0)
        return builder.EndObject()

    def vector(*tables: int) -> int:
        builder.StartVector(4, len(tables), 4)
        for offset in reversed(tables):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def normalized(*parts: Any) -> int:
        options = table(dict(enumerate(builder.CreateNumpyVector(np.array(part, np.float32)) for part in parts)))
        return table({UNITS: vector(table({UNIT_OPTIONS: options}, {UNIT_KIND: NORMALIZATION}))})

    def labelled() -> int:
        return table({FILES: vector(table({FILE_NAME: builder.CreateString(LABELS_FILE)}, {FILE_KIND: AXIS_LABELS}))})

    given = {name: normalized(*parts) for name, *parts in metadata.normalization}
    outputs = (labelled() if metadata.class_names and not index else table({}) for index in range(output_count))
    graph = table({INPUTS: vector(*(given.get(name) or table({}) for name in inputs)), OUTPUTS: vector(*outputs)})
    builder.Finish(table({GRAPHS: vector(graph)}), file_identifier=IDENTIFIER)
    lines = "".join(name.replace("\n", " ") + "\n" for name in metadata.class_names)
    return bytes(builder.Output()), {LABELS_FILE: lines.encode(errors="replace")} if lines else {}


def with_files(model: bytes, files: dict[str, bytes]) -> bytes:
    if not files:
        return model
    content = io.BytesIO(model)
    with zipfile.ZipFile(content, "a") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with no date, so that saving is repeatable
    return content.getvalue()
