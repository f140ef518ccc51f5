"""The real Arm NN, through PyArmNN and its TFLite parser.

On Debian and Raspberry Pi OS: `apt install python3-pyarmnn libarmnn-cpuref-backend22`. Those are for the system's own
Python, so reach it with `nk.remote(..., plugins=this_file)`. On this machine, `command=["/usr/bin/python3"]` does that.
"""

import nnkit as nk


class ArmNN(nk.FileBackend):
    format = "tflite"
    options = (nk.Option("Backends", "CpuRef", "Arm NN's own, in order of preference, as in 'GpuAcc,CpuAcc'."),)

    def probe(self):
        import pyarmnn as ann

        return f"Arm NN {ann.GetVersion()} on {self.settings['Backends']}"

    def open(self, path):
        import pyarmnn as ann

        parser, runtime = ann.ITfLiteParser(), ann.IRuntime(ann.CreationOptions())
        network = parser.CreateNetworkFromBinaryFile(path)
        backends = [ann.BackendId(name.strip()) for name in self.settings["Backends"].split(",")]
        optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), ann.OptimizerOptions())
        loaded, _ = runtime.LoadNetwork(optimized)
        inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]

        def run(*arrays):
            results = ann.make_output_tensors(outputs)
            runtime.EnqueueWorkload(loaded, ann.make_input_tensors(inputs, list(arrays)), results)
            return [array.copy() for array in ann.workload_tensors_to_ndarray(results)]

        return run


def get_backend_id():
    return "ArmNN"


def get_version():
    return (1, 1)


def backend_factory():
    return ArmNN()
