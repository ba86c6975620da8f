"""A function of `backends/pixels.py`, in a loop over pixels."""

from collections.abc import Callable

import numba
import numpy as np
from numba import types

from resizecli.backends.cpu.kernels.formulas import as_float, functions_in
from resizecli.backends.cpu.kernels.primitives import I8, Compiled, operation


def _pointer_to(dtype: str) -> Compiled:
    kind = types.CPointer(numba.from_dtype(np.dtype(dtype)))
    element = numba.core.registry.cpu_target.target_context.get_value_type(kind)
    return operation(
        kind, lambda builder, address: builder.bitcast(builder.inttoptr(address, I8.as_pointer()), element)
    )


def loop(source: str, name: str, channels: int, colours: int, dtypes: tuple[str, ...]) -> Callable[..., None]:
    """A function takes two arrays or three, of these types."""
    names = functions_in(source)
    function, form, count = names[name], names["Form"], len(dtypes)
    first_at, second_at, last_at = (_pointer_to(dtypes[index]) for index in (0, 1, -1))

    def kernel(start: int, stop: int, white: int, first: int, second: int, last: int) -> None:
        """`white` is the bits of a float."""
        f = form(channels, colours, as_float(white))
        for i in range(start, stop):
            if count == 2:
                function(i, f, first_at(first), second_at(second))
            else:
                function(i, f, first_at(first), second_at(second), last_at(last))

    return kernel
