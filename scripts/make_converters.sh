#!/usr/bin/env bash
# Makes an environment with nnkit, a CPU build of PyTorch, and other people's converters.
set -euo pipefail
folder=$(realpath -m "${1:?usage: make_converters.sh FOLDER CONDA}")
conda=${2:?It needs micromamba, mamba or conda, since the PyTorch that pip installs brings CUDA with it}
cd "$(dirname "$0")/.."

[[ -d $folder ]] || "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
    python=3.12 pip "pytorch=*=cpu_generic*" "torchvision=*=cpu*" "numpy<2.2"
"$folder/bin/python" -m pip install --quiet --no-compile --editable . \
    ai-edge-quantizer nbval onnxruntime onnxscript onnxslim pytest pytest-xdist timm transformers
