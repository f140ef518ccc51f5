"""GpuAcc: OpenCL kernels generated for each layer's exact shapes."""
