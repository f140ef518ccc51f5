#!/usr/bin/env bash
# Makes an environment with nnkit and the lowest version of each package that pyproject.toml bounds.
set -euo pipefail
folder=$(realpath -m "${1:?usage: make_lowest.sh FOLDER [PYTHON]}")
python=${2:-python3}
cd "$(dirname "$0")/.."

[[ -d $folder ]] || "$python" -m venv "$folder"
"$python" - > "$folder/lowest.txt" <<'END'
import tomllib

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = [lines for name, lines in project["optional-dependencies"].items() if name not in ("dev", "opencl-cpu")]
for line in sum(extras, project["dependencies"]):
    print(line.replace(">=", "==", 1))
END
"$folder/bin/python" -m pip install --quiet --no-compile --requirement "$folder/lowest.txt" --editable . nbval pytest pytest-xdist
