"""What a run says: errors, notes, progress and a summary on standard error; JSON or a dry run's list on the output."""

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING

import click

from resizecli.batch.events import Detail, Notice, Outcome, Progress
from resizecli.errors import ResizeError
from resizecli.signals import Stopped

if TYPE_CHECKING:
    from resizecli.batch.run import Run
    from resizecli.cli.progress import Bar

_PATIENCE = 0.3  # Seconds before the bar appears. A shorter run never loads the library that draws it.
_SUFFIXES_SHOWN = 6
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape what a terminal would obey, and bytes that are not UTF-8."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1].replace("\\udc", "\\x"), text)


def showable(text: str) -> str:
    """Make text `printable`, and also escape what standard output's encoding lacks. Standard error does so itself."""
    encoding = sys.stdout.encoding or "ascii"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def complain(name: str | None, error: ResizeError) -> None:
    messages: list[str] = [error.message, *getattr(error, "__notes__", [])]
    *first, last = messages  # One hint serves them all.
    lines = [*(_complaint(name, message, None) for message in first), _complaint(name, last, error.hint)]
    click.echo("\n".join(lines), err=True)


def remark(name: str | None, text: str) -> str:
    return f"resizecli: {_styled('note', 'yellow')}: {printable(f'{name}: {text}' if name else text)}"


def report(run: "Run", as_json: bool, quiet: bool, verbose: bool) -> int:
    """Carry out the run while telling of it, and return the exit status."""
    reporter = _Reporter(run, as_json, quiet, verbose and not quiet)
    try:
        reporter.follow()
    except BaseException as error:
        reporter.hide_bar()
        if isinstance(error, Stopped) or (isinstance(error, ResizeError) and reporter.counts):
            reporter.summarise("stopped: ")
        raise
    reporter.hide_bar()
    reporter.summarise()
    return 1 if reporter.counts["failed"] else 0


class _Reporter:
    def __init__(self, run: "Run", as_json: bool, quiet: bool, verbose: bool) -> None:
        self.run, self.as_json, self.quiet, self.verbose = run, as_json, quiet, verbose
        self.counts: Counter[str] = Counter()
        self.devices: set[str | None] = set()
        self.said: set[str] = set()
        self.notes: dict[str, set[str]] = {}  # The sources that each concerns.
        self.fractions: dict[str, float] = {}  # Of large sources under way.
        self.lists = run.settings.dry_run and not as_json and not quiet
        self.bar: Bar | None = None
        shares_terminal = (as_json or self.lists) and sys.stdout.isatty()
        self.wants_bar = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not (quiet or shares_terminal)

    def follow(self) -> None:
        run = self.run
        self.take(run.schedule.failures)
        for source, text in run.schedule.notes:
            self.note(source, text)
        if self.as_json or self.verbose:
            self.take(run.skipped())
        else:
            self.counts["skipped"] = len(run.schedule.up_to_date)
        done, began = 0, time.monotonic()
        with closing(run.events()) as events:
            for event in events:
                if isinstance(event, Notice):
                    if event.is_warning:
                        self.note(None, event.text)
                    elif self.verbose:
                        self.say(f"resizecli: {printable(event.text)}", once=True)
                elif isinstance(event, Progress):
                    self.fractions[event.source] = event.fraction
                else:
                    self.take(event)
                    done += len(event)
                if self.wants_bar and time.monotonic() - began > _PATIENCE:
                    self.show_bar(done, began)

    def take(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.counts[outcome.status] += 1
            self.devices.add(outcome.device)
            if self.fractions:
                self.fractions.pop(outcome.source, None)
            for note in outcome.notes:
                if not isinstance(note, Detail):
                    self.note(outcome.source, note)
            if outcome.error:
                self.say(_complaint(outcome.source, outcome.error, outcome.hint), once=True)
            if self.as_json:
                sys.stdout.write(_as_json(outcome) + "\n")
            if self.lists and outcome.status in ("planned", "pruned"):
                sys.stdout.write(showable(_as_line(outcome, self.verbose, dry_run=True)) + "\n")
            elif self.verbose and not outcome.error:
                self.say(_as_line(outcome, verbose=True))
        if self.as_json or self.lists:
            sys.stdout.flush()

    def note(self, source: str | None, text: str) -> None:
        """Say a note about the run at once. One about a file waits for the summary, which counts the files."""
        if source is not None and not self.verbose:
            self.notes.setdefault(text, set()).add(source)
        elif not self.quiet:
            self.say(remark(source, text), once=True)

    def say(self, text: str, once: bool = False) -> None:
        if once:
            if text in self.said:
                return
            self.said.add(text)
        if self.bar:
            self.bar.erase()
        click.echo(text, err=True)

    def show_bar(self, done: int, began: float) -> None:
        if self.bar is None:
            from resizecli.cli.progress import Bar

            self.bar = Bar(self.run.total, began)
        self.bar.show(done, sum(self.fractions.values()))

    def hide_bar(self) -> None:
        if self.bar:
            self.bar.erase()

    def summarise(self, prefix: str = "") -> None:
        if self.quiet:
            return
        for text, sources in self.notes.items():
            more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
            self.say(remark(min(sources) + more, text))
        pruned = "to prune" if self.run.settings.dry_run else "pruned"
        words = {"written": "written", "planned": "to write", "skipped": "up to date", "pruned": pruned}
        words["failed"] = "failed"
        parts = [f"{self.counts[status]:,} {word}" for status, word in words.items() if self.counts[status]]
        seconds = time.monotonic() - self.run.began
        took = f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"
        devices = ", ".join(sorted(filter(None, self.devices)))
        where = f" on {devices}" if devices else ""
        passed_over = _passed_over(self.run.schedule.passed_over)
        self.say(f"resizecli: {prefix}{', '.join(parts) or 'nothing written'}{passed_over} ({took}{where})")


def _passed_over(counts: Counter[str]) -> str:
    commonest = counts.most_common(_SUFFIXES_SHOWN)
    parts = [f"{count:,} {printable(suffix) or 'without a suffix'}" for suffix, count in commonest]
    if rest := counts.total() - sum(count for _, count in commonest):
        parts.append(f"{rest:,} more")
    return f"; passed over {', '.join(parts)}" if parts else ""


def _styled(text: str, color: str) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else click.style(text, fg=color)  # Click drops the colour where there is no terminal.


def _complaint(name: str | None, message: str, hint: str | None) -> str:
    text = f"{_styled('resizecli:', 'red')} {printable(f'{name}: {message}' if name else message)}"
    return f"{text}\n  hint: {printable(hint)}" if hint else text


def _as_line(outcome: Outcome, verbose: bool, dry_run: bool = False) -> str:
    if outcome.status == "pruned":
        return printable(f"{outcome.output} ({'to prune' if dry_run else 'pruned'})")
    details = ["x".join(map(str, outcome.geometry[1])) if outcome.geometry else "", outcome.device or ""]
    details += [note for note in outcome.notes if verbose and isinstance(note, Detail)]
    details.append("up to date" if outcome.status == "skipped" else "")
    detail = ", ".join(filter(None, details))
    return printable(f"{outcome.source} -> {outcome.output}") + (f" ({detail})" if detail else "")


def _as_json(outcome: Outcome) -> str:
    source_size, output_size, scale, offset = (each or None for each in outcome.geometry or [None] * 4)
    line = {
        "source": outcome.source or None,
        "output": outcome.output,
        "status": outcome.status,
        "device": outcome.device,
        "source_size": source_size,
        "output_size": output_size,
        "scale": scale,
        "offset": offset,
        "orientation": outcome.orientation,
        "bytes": outcome.size,
        "notes": [note for note in dict.fromkeys(outcome.notes) if not isinstance(note, Detail)],
    }
    return json.dumps(line | {"error": outcome.error, "hint": outcome.hint} if outcome.error else line)
