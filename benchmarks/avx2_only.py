"""`python -m benchmarks.avx2_only`: the races with the peers held to AVX2, as the targets mean."""

import importlib
import os
import sys

from .native import compiled

SETTINGS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}

if __name__ == "__main__":
    # Libraries look at the CPU as they load, so this comes before NumPy's import.
    os.environ.update(SETTINGS)
    is_hidden = sys.platform == "linux" and compiled("hide_avx512.c").hide_avx512()
    exceptions = "" if is_hidden else ", except ONNX Runtime and 4-bit bags"
    importlib.import_module(".__main__", __package__).main(obj=f"held to AVX2{exceptions}")
