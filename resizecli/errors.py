"""The errors that users meet. Each gives the value and the limit, and its hint gives a way out."""


class ResizeError(Exception):
    """Anything that is the input's or the request's fault. The command line adds the file's name."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class RequestError(ResizeError, ValueError):
    """The request is impossible, in itself or for these pixels."""


class FormatError(ResizeError):
    """A file cannot be read correctly, or a format cannot hold the result."""


class DeviceError(ResizeError, RuntimeError):
    """The device that was asked for cannot do the work."""


class Unsuited(DeviceError):
    """The device works, but would not make this job faster."""


def changed_during_run() -> FormatError:
    return FormatError("it changed during the run", "run again")
