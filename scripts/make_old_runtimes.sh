#!/usr/bin/env bash
# Makes Pythons that have only numpy and a runtime, as boards do. tests/remote/test_stock_boards.py reaches them.
set -euo pipefail
folder=$(realpath -m "${1:?usage: make_old_runtimes.sh FOLDER [PYTHON]}")
python=${2:-python3}
mkdir -p "$folder"

old=$folder/python3.8/bin/python
if conda=$(command -v micromamba mamba conda | head -1) && [[ $conda ]]; then
    [[ -x $old ]] || "$conda" create --yes --quiet --prefix "$folder/python3.8" \
        --override-channels --channel conda-forge python=3.8 > /dev/null
else
    old=python3.8
fi

# A board is made again when its packages change.
board() {
    local place=$folder/$1 base=$2
    shift 2
    [[ -f $place/packages && $(< "$place/packages") == "$*" ]] && return
    "$base" -m venv --clear "$place"
    "$place/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps --only-binary :all: "$@"
    echo "$*" > "$place/packages"
}

board oldest "$old" numpy==1.19.5 tflite-runtime==2.7.0
board jetpack "$old" numpy==1.24.4 tflite-runtime==2.13.0 onnxruntime==1.16.3
board faulty "$python" numpy==1.26.4 ai-edge-litert==2.0.2 onnxruntime==1.23.2
board provider "$python" numpy==1.26.4 onnxruntime-openvino==1.22.0
board plug-in "$python" numpy==2.1.3 onnxruntime==1.32.0 onnxruntime-qnn==2.7.0
