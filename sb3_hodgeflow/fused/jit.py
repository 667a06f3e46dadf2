"""How the kernels are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which vectorises them. The flags that assume finite values would delete the checks for NaN.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()[:8]
_announced = False


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk for later processes."""
    function.__qualname__ += f"_{_SOURCES}"  # Numba alone notices changes only in the function's own file.
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        compiled = numba.njit(**_OPTIONS)(function)
    compile_anew = compiled._compiler.compile

    def announce(*args: Any) -> Any:
        global _announced
        if not _announced:
            _announced = True
            print("sb3_hodgeflow: compiling the fused update, once, for about ten seconds", file=sys.stderr)
        return compile_anew(*args)

    compiled._compiler.compile = announce
    return compiled


@intrinsic
def read(context: Any, address: Any, kind: Any) -> Any:
    """The value of NumPy type ``kind`` at ``address``. It lets one kernel read buffers of any types and parts."""

    def generate(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = target.get_data_type(signature.return_type).as_pointer()
        return builder.load(builder.inttoptr(args[0], pointer))

    return kind.instance_type(address, kind), generate
