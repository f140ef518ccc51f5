"""Describes the public interface, and writes what users store. Run as a script, it records both for a release:

python tests/support/release.py tests/release/COMMIT
"""

import functools
import importlib
import inspect
import json
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nnkit as nk
from nnkit.cli import build_parser
from nnkit.testing.cases import make_case
from nnkit.testing.catalogue import all_templates

MODULES = ("nnkit", "nnkit.examples", "nnkit.ops", "nnkit.testing", "nnkit.widgets")


def small_network():
    rng, builder = np.random.default_rng(0), nk.Builder("small")
    x = builder.conv2d(builder.input("x", (1, 6, 6, 8)), rng.normal(size=(8, 3, 3, 8)), rng.normal(size=8), name="conv")
    return builder.build(builder.softmax(builder.dense(builder.mean(x, (1, 2)), rng.normal(size=(4, 8)), name="dense")))


def parameters(function):
    """Each as its name, its kind and, if it has one, its default."""
    listed = inspect.signature(function).parameters.values()
    return [" ".join([p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]) for p in listed]


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("nnkit")


def _members(thing):
    """Of a class or an instance, less what it inherits from other libraries."""
    kind = thing if inspect.isclass(thing) else type(thing)
    names = {name for base in filter(_is_ours, kind.__mro__) for name in (*vars(base), *base.__annotations__)}
    is_widget = kind.__module__.startswith("nnkit.widgets")
    names |= set(() if thing is kind or is_widget else getattr(thing, "__dict__", ()))
    return sorted(name for name in names if not name.startswith("_"))


@functools.cache
def results():
    """One of each kind of object that nnkit hands to its users."""
    folder, floats = Path(tempfile.mkdtemp()), small_network()
    x = nk.random_inputs(floats)
    net, runtime = nk.quantize(floats, [x]), nk.Runtime(gpu_profiling=True)
    model, comparison = runtime.load(net, ["GpuAcc", "CpuRef"]), nk.compare(net, None, "EthosnRef")
    report = nk.testing.check_backend("CpuRef", operators="Softmax", cases=1)
    export, estimate = runtime.load(net, "TosaRef").export_tosa(folder / "small.tosa"), nk.estimate(net)
    return {
        "BackendInfo": runtime.device_spec.backends["CpuRef"],
        "BackendOptions": nk.BackendOptions("CpuRef"),
        "BackendReport": report,
        "Case": report.case(report.cases.case[0]),
        "Comparison": comparison,
        "DeviceSpec": runtime.device_spec,
        "DynamicBackends": nk.dynamic_backends({}),
        "Estimate": estimate,
        "Evaluation": nk.evaluate(floats, [x], {"int8": net}, labels=[0]),
        "LayerDetail": comparison.detail(),
        "Limits": nk.limits,
        "Model": model,
        "OptimizationViews": nk.OptimizationViews(),
        "Peaks": (profile := model.profile(runs=2)).peaks["GpuAcc"],
        "Profile": profile,
        "Registry": nk.registry,
        "TosaExport": export,
        "TosaFile": export.files[0],
        "Tuning": model.tuning,
        "Variant": estimate.variant,
        "WhatIf": comparison.what_if(),
    }


def describe():
    """Names, signatures and columns by their dotted paths, and each command's arguments."""
    things = {f"{m}.{name}": getattr(importlib.import_module(m), name) for m in MODULES for name in _exports(m)}
    described = {"names": [], "signatures": {}, "columns": {}, "flags": {}}
    for path, thing in (things | results()).items():
        described["names"].append(path)
        if inspect.ismodule(thing):
            continue
        if inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, BaseException)):
            described["signatures"][path] = parameters(thing)
        for name in () if inspect.isfunction(thing) else _members(thing):
            described["names"].append(f"{path}.{name}")
            if (inspect.isfunction(member := getattr(thing, name, None)) or inspect.ismethod(member)) and _is_ours(
                member
            ):
                described["signatures"][f"{path}.{name}"] = parameters(member)
            elif isinstance(member, pd.DataFrame):
                described["columns"][f"{path}.{name}"] = list(member.columns)
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                form = {"nargs": action.nargs, "default": action.default, "choices": list(action.choices or ())}
                described["flags"][f"{command} {flag}"] = form
    return described


def _exports(module):
    return importlib.import_module(module).__all__


def _write_pickles(folder):
    """A network for each operator and a quantized one, each with inputs and its outputs; and a Config."""
    cases = {template.op: make_case(template, template.dtypes[-1], 0) for template in reversed(all_templates())}
    networks = [(case.network, case.inputs[0]) for case in cases.values()]
    networks.append((results()["Model"].network, nk.random_inputs(results()["Model"].network)))
    runs = [(network, inputs, nk.Runtime().load(network).run(inputs)) for network, inputs in networks]
    (folder / "networks.pickle").write_bytes(pickle.dumps(runs))
    passes = [nk.optimize, functools.partial(nk.quantize, samples=[nk.random_inputs(small_network())])]
    options = nk.BackendOptions("EthosnRef", EnableWinograd=True)
    config = nk.Config(["EthosnRef", "CpuRef"], options, {"dense": "CpuRef"}, passes=passes)
    (folder / "config.pickle").write_bytes(pickle.dumps(config))


def as_the_manual_shows(described):
    manual = " ".join(page.read_text() for page in (Path(nk.__file__).parents[1] / "docs").glob("*.md"))
    words = set(re.findall(r"\w+", manual))
    names = [path for path in described["names"] if path.rpartition(".")[2] in words]
    signatures = {path: listed for path, listed in described["signatures"].items() if path in names}
    return described | {"names": names, "signatures": signatures}


def record(folder):
    sections = [
        f' "{section}": ' + json.dumps(entries, indent=0)
        if section == "names"
        else f' "{section}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}"
        for section, entries in as_the_manual_shows(describe()).items()
    ]
    (folder / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
    for name, result in (("report", "Comparison"), ("trace", "Profile"), ("evaluation", "Evaluation")):
        results()[result].save(folder / f"{name}.json")
    with nk.Runtime(capture_file=folder / "capture.json") as runtime, runtime.load(small_network()) as model:
        model.run(nk.random_inputs(model.network))
    _write_pickles(folder)
    with nk.Runtime(nk.BackendOptions("GpuAcc", TuningLevel=1)) as runtime:
        runtime.load(small_network(), "GpuAcc")
        runtime.save_tuning(folder / "tuning.json")
    (folder / "tuning.json.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
