#!/usr/bin/env bash
# Runs tests under AddressSanitizer and UBSan, in a copy of the committed tree. Needs GCC, Linux and AVX2.
# Usage: scripts/sanitize.sh FOLDER [PYTEST ARGUMENTS].
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
python="${PYTHON:-$root/.venv/bin/python}"
mkdir -p "${1:?name a folder for the copy}"
cd "$1"
shift
git -C "$root" archive HEAD | tar --extract

"$python" - <<'END'
import setup

setup.INSTRUCTION_SETS = {"avx2": setup.AVX2}
setup.FLAGS += ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-omit-frame-pointer"]
modules = setup.extensions(setup.cython_sources())
setup.setup(ext_modules=modules, cmdclass={"build_ext": setup.ParallelBuild}, script_args=["-q", "build_ext", "-i"])
END

# Python itself is not instrumented, so the runtimes are preloaded, and its own allocator would hide overruns.
export LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libubsan.so) $(gcc -print-file-name=libstdc++.so)"
export PYTHONMALLOC=malloc PYTHONPATH="$PWD" TFTHAW_ISA=avx2
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS="${UBSAN_OPTIONS:-halt_on_error=1}"
[ $# -gt 0 ] || set -- tests/kernels tests/executor tests/ops/test_recorded.py
exec "$python" -m pytest -q --capture=sys -k "not instruction_set and not cuda" "$@"
