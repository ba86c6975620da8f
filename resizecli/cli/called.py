"""The process behind `resizecli.resize_files`. It reads sources and keywords as JSON, and runs the command with --json.

Its last line says how the run ended.
"""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from resizecli import signals
from resizecli.batch.events import ClosedPipe, explain
from resizecli.cli.resize import resize
from resizecli.errors import RequestError
from resizecli.locations.local import slashed


class _UnknownKeyword(Exception):
    pass


def _words(keywords: Mapping[str, Any]) -> Iterator[str]:
    options = {flag: each for each in resize.params for flag in (*each.opts, *each.secondary_opts)}
    for name, value in keywords.items():
        flag, opposite = (prefix + name.replace("_", "-") for prefix in ("--", "--no-"))
        if not isinstance(option := options.get(flag) or options.get(opposite), click.Option):
            raise _UnknownKeyword(f"resize_files() got an unexpected keyword argument {name!r}")
        if value is None or name in ("json", "quiet", "verbose"):
            continue
        if option.is_flag or isinstance(value, bool):
            if value not in (True, False):
                raise RequestError(f"`{name}` is {value!r}", "give True or False")
            yield from {flag if value else opposite} & options.keys()
        elif not isinstance(value, list):
            yield f"{flag}={value}"
        elif not option.multiple:
            yield f"{flag}={(':' if name == 'range' else ',').join(map(str, value))}"
        elif name == "size" and not all(isinstance(each, str) for each in value):
            hint = "write one size as '800x600', width first, and several as ['800', '1600']"
            raise RequestError(f"`size` is {value}, which could be one size or several", hint)
        else:
            yield from (f"{flag}={each}" for each in value)


def _run(sources: list[str], keywords: Mapping[str, Any]) -> dict[str, str | None]:
    try:
        if keywords.get("output") == "-" or "-" in (*sources, keywords.get("files_from")):
            raise RequestError("- stands for a pipe, and this call has none", "name a file, or use resizecli.load")
        words = [*_words(keywords), "--json", "--quiet", "--", *sources]
        resize.main(list(map(slashed, words)), "resizecli", standalone_mode=False)
    except _UnknownKeyword as error:
        return {"raises": "TypeError", "message": str(error)}
    except click.ClickException as error:
        message = re.sub(
            r"(?:'-\w' / )?'--([\w-]+)'", lambda it: f"`{it[1].replace('-', '_')}`", error.format_message()
        )
        return {"raises": "RequestError", "message": message, "hint": None}
    except Exception as error:
        explained, name = explain(error), getattr(error, "filename", None)
        message = "; ".join([f"{name}: " * bool(name) + explained.message, *getattr(explained, "__notes__", [])])
        return {"raises": type(explained).__name__, "message": message, "hint": explained.hint}
    return {"raises": None}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The caller may ignore or block it, but stops this process with it.
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signals.install()
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")  # Workers are forked.
    try:
        print(json.dumps(_run(*json.load(sys.stdin))), flush=True)
    except (signals.Stopped, ClosedPipe, BrokenPipeError):
        signals.die(signals.received or signal.SIGTERM)
