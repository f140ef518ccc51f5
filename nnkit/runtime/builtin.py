"""The process's registry, holding the built-in and the installed backends."""

from nnkit.runtime.plugins.installed import InstalledPlugins, lazy_factory
from nnkit.runtime.registry import Registration, Registry

# Imported only when they are wanted, so that `import nnkit` loads no driver.
BUILT_IN = {
    "CpuRef": "nnkit.backends.cpu_ref:CpuRef",
    "GpuAcc": "nnkit.backends.gpu_acc.backend:GpuAcc",
    "EthosnRef": "nnkit.backends.ethosn_ref.backend:EthosnRef",
    "TosaRef": "nnkit.backends.tosa_ref.backend:TosaRef",
    "OnnxRuntime": "nnkit.backends.onnx_runtime:OnnxRuntime",
    "TFLiteMicro": "nnkit.backends.tflite_micro:TFLiteMicro",
    "OpenVINO": "nnkit.backends.openvino:OpenVINO",
}

registry = Registry(
    {backend_id: Registration(lazy_factory(location), "built in") for backend_id, location in BUILT_IN.items()},
    InstalledPlugins(reserved_ids=BUILT_IN),
)
