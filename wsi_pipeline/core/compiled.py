"""How hot loops are compiled, and where the machine code is kept."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

from wsi_pipeline.core.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., object])

_CONFIG: Any = numba.config  # Its attributes are made at run time.


@cache
def _cache_folder() -> str:
    """The cache of this kind of processor. Nodes that share one overwrite each other's code."""
    name = _CONFIG.CPU_NAME or binding.get_host_cpu_features().flatten()
    processor = hashlib.sha256(name.encode()).hexdigest()[:12]
    return str(cache_folder() / f"{numba.__version__}-{processor}")


@cache
def _edition(source: str) -> str:
    """A name for one state of a module's code, so that its kernels never replace older ones.

    Numba writes its index first. A kill, or another process, could then meet the older code.
    """
    files = Path(source), Path(__file__), Path(__file__).with_name("tracing.py")
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def instruction_sets() -> set[str]:
    """LLVM's names of the instruction sets that kernels are compiled for, such as "avx2"."""
    features = get_host_cpu_features() if _CONFIG.CPU_FEATURES is None else _CONFIG.CPU_FEATURES
    return {name[1:] for name in features.split(",") if name.startswith("+")}


def kernel(function: Function) -> Function:
    """Compile a function with Numba: cached, without the GIL and without fast-math.

    Fast-math would make results depend on the processor and on where in a row a pixel falls.
    Numba notices changes to a kernel's own file only, so a kernel uses kernels and constants of
    its own module, or the fixed names of an array's slots, and takes all else as an argument.
    """
    options: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(**options)(function)
    chosen = _CONFIG.CACHE_DIR
    _CONFIG.CACHE_DIR = str(Path(chosen or _cache_folder(), _edition(inspect.getfile(function))))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # No folder is writable, so each process compiles for itself.
    finally:
        _CONFIG.CACHE_DIR = chosen
    return cast(Function, compiled)


def subkernel(function: Function) -> Function:
    """Compile a function that only kernels call. It needs no entry from Python, and no cache."""
    return cast(Function, register_jitable(error_model="numpy")(function))
