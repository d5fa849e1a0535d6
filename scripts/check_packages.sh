#!/usr/bin/env bash
# Builds the last commit in each way that users install it, and tries each outside the checkout, without TensorFlow:
#   wheel  the sdist, and from it the wheel, with the oldest Python and the lowest versions that are declared
#   git    pip install git+file://..., with the newest Python and the newest versions
# Usage: scripts/check_packages.sh [wheel] [git]. It needs uv, and compiles everything once for each.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$checkout" "$work/clone"
cd "$work"

# The tests and fixtures, without the sources beside them that would be imported in place of the package.
mkdir trial
cp -R clone/{README.md,docs,fixtures,pyproject.toml,scripts,tests} trial

try_out() (
    environment=$work/$1
    cd trial
    "$environment/bin/python" "$work/clone/scripts/check_installation.py"
    for case in dynamic_batch/model.pb keras3_export/saved_model; do
        "$environment/bin/tfthaw" run "fixtures/cases/$case" --feeds "fixtures/cases/${case%/*}/inputs.npz"
        "$environment/bin/tfthaw" convert "fixtures/cases/$case" --output "$environment/model.onnx"
    done
    uv pip install --quiet --python "$environment" pytest hypothesis
    uv pip install --quiet --python "$environment" --resolution "$2" -r "$work/clone/pyproject.toml" \
        --extra parquet --extra verify
    "$environment/bin/pytest" -q
)

check_wheel() {
    uv venv --quiet --python "${OLDEST_PYTHON:-3.11}" wheel
    wheel/bin/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
        <clone/pyproject.toml | uv pip compile --quiet --python wheel --resolution lowest-direct - >lowest-tools.txt
    uv build --python wheel --build-constraints lowest-tools.txt --out-dir dist clone
    sources() { grep -E '\.(py|pyi|pyx|pxd|pxi|h|cuh)$' | sort; }
    diff <(cd clone && find -L tfthaw -type f | sources) <(tar -tf dist/*.tar.gz | cut -d/ -f2- | grep ^tfthaw/ | sources)
    uv pip install --quiet --python wheel --resolution lowest-direct -r clone/pyproject.toml dist/*.whl
    try_out wheel lowest-direct
}

check_git() {
    uv venv --quiet --seed --python "${NEWEST_PYTHON:-3.13}" git
    git/bin/pip install --quiet "git+file://$work/clone"
    try_out git highest
}

for way in ${@:-wheel git}; do
    "check_$way"
    echo "$way: ok"
done
