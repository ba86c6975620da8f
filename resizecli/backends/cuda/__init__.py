"""The CUDA back end. Importing this package loads neither CuPy nor the driver."""

from resizecli.backends.cuda.devices import count_gpus, first_line, open_device

__all__ = ["count_gpus", "first_line", "open_device"]
