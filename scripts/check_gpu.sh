#!/usr/bin/env bash
# Runs the GPU tests and then the GPU benchmarks, in the Python that $PYTHON names. Arguments go to the benchmarks.
# It needs CuPy, pytest, pytest-xdist, torch and JAX beside tfthaw's own dependencies. It has not run on a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONUNBUFFERED=1

"$python" -c "import tfthaw.executor.plan" 2>/dev/null || "$python" setup.py --quiet build_ext --inplace --parallel "$(nproc)"
# Without a GPU the tests would all skip, which must not pass for success.
"$python" -c "from tfthaw.kernels.cuda.runtime import cupy; cupy().show_config()"

status=0
"$python" -m pytest tests/cuda -q -k real_gpu -n 8 --tb=short || status=1
"$python" -m benchmarks.cuda "$@" || status=1
exit $status
