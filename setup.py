"""Finds the packages and builds the C extensions. Everything else about the distribution is in pyproject.toml."""

import platform
import sys
import sysconfig
from glob import glob

from setuptools import Extension, find_packages, setup

if platform.python_implementation() != "CPython" or not (3, 11) <= sys.version_info[:2] <= (3, 14):
    found = f"{platform.python_implementation()} {platform.python_version()}"
    sys.exit(f"tensor-tracer reads CPython's bytecode and frames, and knows those of 3.11 to 3.14. This is {found}.")
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("tensor-tracer needs a CPython with the GIL. This is the free-threaded build.")

setup(
    packages=sorted({*find_packages(include=["tracer", "tracer.*"]), "tracer.variables"}),
    # `tracer/variables` is a link for tools. The build takes the real directory, which an sdist has too.
    package_dir={"tracer": "tracer", "tracer.variables": "variables"},
    ext_modules=[
        Extension(
            "tracer._native",
            sources=sorted(glob("tracer/runtime/native/*.c")),
            depends=sorted(glob("tracer/runtime/native/*.h")),
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-fno-plt"],
        ),
        Extension(
            "tracer._kernels",
            sources=["tracer/support/kernels.c"],
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-ffp-contract=fast"],
        ),
    ],
)
