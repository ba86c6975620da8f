"""The progress bar: one line of a terminal, redrawn by the caller, since a drawing thread would make forking unsafe."""

import os
import sys
import time
from datetime import timedelta

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

_INTERVAL = 0.1
_ERASE_LINE = "\r\x1b[2K"


class Bar:
    def __init__(self, total: int, began: float) -> None:
        self.total, self.began = total, began
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.drawn = 0.0  # When; 0 if it is not on the screen.

    def show(self, done: int, under_way: float) -> None:
        """`under_way` adds up the fractions done of large files."""
        now = time.monotonic()
        if now - self.drawn < _INTERVAL:
            return
        self.drawn = now
        progress = min(done + under_way, self.total)
        rate = progress / (now - self.began)
        labels = [f"{done:>{len(f'{self.total:,}')},}/{self.total:,}", f"{progress / self.total:4.0%}", "", ""]
        if rate:
            labels[2] = f"{rate:,.0f} files/s" if rate >= 10 else f"{rate:.1f} files/s" if rate >= 1 else ""
            labels[3] = f"{timedelta(seconds=round((self.total - progress) / rate))} left"

        # The last column stays empty, or the terminal would wrap. A narrow one loses the rate first.
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        for index in (2, 1, 3):
            if len("  ".join(filter(None, labels))) + 12 > width:
                labels[index] = ""
        row = Table.grid(Column(width=max(1, min(40, width // 3))), Column(no_wrap=True), padding=(0, 1))
        row.add_row(ProgressBar(self.total, progress), "  ".join(filter(None, labels)))
        self.console.width = width
        with self.console.capture() as line:
            self.console.print(row)
        self._write(_ERASE_LINE + line.get().rstrip("\n"))

    def erase(self) -> None:
        if self.drawn:
            self.drawn = 0.0
            self._write(_ERASE_LINE)

    def _write(self, text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()
