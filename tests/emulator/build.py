"""Compile the CUDA sources for the host, reusing every object whose source has not changed."""

import concurrent.futures
import functools
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build" / "emulator"
# The mutation tests point this at an altered copy.
SOURCES = Path(os.environ.get("BOXKERNELS_EMULATED_SOURCES", HERE.parents[1] / "csrc"))

COMPILER = shlex.split(os.environ.get("CXX", "c++"))
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
FLAGS += ["-fno-strict-aliasing", "-Werror=switch", "-DBK_TARGET=cuda"]
# This folder comes first, so that its cuda/runtime/device.h hides the real one.
INCLUDES = [HERE, SOURCES, pybind11.get_include(), sysconfig.get_path("include")]


@functools.cache
def load():
    units = [[path] for path in sorted(HERE.glob("*.cpp"))]
    for path in sorted((SOURCES / "cuda").rglob("*.cu")):
        if "BK_PRECISION" in path.read_text():
            units += [[path, f"-DBK_PRECISION={name}"] for name in ("float", "double")]
        else:
            units.append([path])
    CACHE.mkdir(parents=True, exist_ok=True)
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(_compile, units))
    library = _cached(".so", repr(objects).encode(), ["-shared", *objects])
    spec = importlib.util.spec_from_file_location("_emulated", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _compile(unit):
    arguments = [*FLAGS, *[f"-I{folder}" for folder in INCLUDES], "-x", "c++", *unit]
    return _cached(".o", _run(["-E", "-P", *arguments]), ["-c", *arguments])


def _cached(suffix, contents, arguments):
    key = hashlib.sha256(repr((COMPILER, FLAGS, sys.version)).encode() + contents)
    target = CACHE / (key.hexdigest()[:24] + suffix)
    if not target.exists():
        # Another process may be building the same file.
        partial = target.with_suffix(f".{os.getpid()}")
        _run([*arguments, "-o", partial])
        partial.replace(target)
    return target


def _run(arguments):
    result = subprocess.run([*COMPILER, *arguments], capture_output=True)
    if result.returncode:
        raise RuntimeError(f"the emulator did not build:\n{result.stderr.decode()}")
    return result.stdout
