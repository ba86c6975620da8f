"""Click, taught grouped help with examples, suggestions for mistyped values, and commands that load when used."""

import importlib
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Any

import click

from resizecli.errors import ResizeError

# Groups of --help. A command's own come after EVERYDAY and before the rest.
EVERYDAY = "Everyday"
SOURCES, READING, ENCODING, OUTPUTS, RUNNING = "Sources", "Reading", "Encoding", "Outputs", "Running and reporting"
_SHARED_GROUPS = (SOURCES, READING, ENCODING, OUTPUTS, RUNNING)


class GroupedOption(click.Option):
    def __init__(self, *args: Any, group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group

    def get_help_extra(self, ctx: click.Context) -> Any:
        return {}  # The help text states defaults and ranges in words.


def option(*names: str, group: str, **settings: Any) -> Callable[[Any], Any]:
    """`click.option`, shown under a heading of --help."""
    return click.option(*names, cls=GroupedOption, group=group, **settings)


class Command(click.Command):
    """Its help has examples, given as (purpose, command line), then the flags in groups, everyday ones first."""

    def __init__(self, *args: Any, examples: Sequence[tuple[str, str]] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Explain the flags of other tools. Click would guess at them, or read -strip as a size."""
        words = [*takewhile("--".__ne__, args)]
        try:
            return self._parse_strictly(ctx, args)
        except click.UsageError:
            from resizecli.cli.guesses import about_flags

            known = {name for each in self.get_params(ctx) for name in (*each.opts, *each.secondary_opts)}
            if advice := about_flags(words, known):
                ctx.fail(advice)
            raise

    def _parse_strictly(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse two slips that Click would accept: a quality after -q, and an option that is given twice."""
        if not ctx.resilient_parsing:
            for word, following in pairwise([*takewhile("--".__ne__, args), ""]):
                quality = re.fullmatch(r"-q=?(\d\d?|100)", word + following if word == "-q" else word)
                if quality and word != "-q0" and not (word == "-q" and os.path.lexists(following)):
                    ctx.fail(f"-q means --quiet, and takes no value. Did you mean --quality {quality[1]}?")
            given = self.make_parser(ctx).parse_args(list(args))[2]
            for parameter in given:
                if isinstance(parameter, click.Option) and not parameter.multiple and given.count(parameter) > 1:
                    ctx.fail(f"{max(parameter.opts, key=len)} is given twice. Give it once.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(formatter, self.examples)
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "group", "Options"), []).append(record)
        own = [name for name in groups if name not in (*_SHARED_GROUPS, "Options")]
        for name in [*sorted(own, key=lambda name: name != EVERYDAY), *_SHARED_GROUPS, "Options"]:
            if name in groups:
                with formatter.section(name):
                    formatter.write_dl(groups[name], col_max=26)


class LazyGroup(click.Group):
    """Each command is an attribute of a module that is imported only when that command is wanted."""

    def __init__(
        self, *args: Any, modules: dict[str, str], examples: Sequence[tuple[str, str]] = (), **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.modules, self.examples = modules, examples

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(self.modules[cmd_name]), cmd_name) if cmd_name in self.modules else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in self.modules and not ctx.resilient_parsing:
            from resizecli.cli.guesses import about_command

            if advice := about_command(args):
                ctx.fail(advice)
            if not args[0].startswith("-"):
                ctx.fail(f"{args[0]!r} is not a command. {suggest(args[0], list(self.modules))}")
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Each summary in full, wrapped where Click would cut it short."""
        commands = {name: self.get_command(ctx, name) for name in self.modules}
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(200)) for name, each in commands.items() if each])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(formatter, self.examples)
        super().format_epilog(ctx, formatter)


class Choice(click.Choice):
    """In any letter case, and with a suggestion for a slip."""

    def __init__(self, choices: Sequence[str], **spellings: str) -> None:
        super().__init__(list(choices), case_sensitive=False)
        self.spellings = spellings

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(self.spellings.get(str(value).lower(), value), param, ctx)

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return f"{value!r} is not known. {suggest(str(value).lower(), self.choices)}"


class Parsed(click.ParamType):
    """A value read by a function that raises ValueError or ResizeError."""

    def __init__(self, parse: Callable[[str], Any], name: str) -> None:
        self.parse, self.name = parse, name

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value)
        except (ValueError, ResizeError) as error:
            self.fail(str(error), param, ctx)


def suggest(word: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    guess = "".join(f"Did you mean {match!r}? " for match in get_close_matches(word, known, n=1))
    return f"{guess}Choose from: {', '.join(known)}."


def _write_examples(formatter: click.HelpFormatter, examples: Sequence[tuple[str, str]]) -> None:
    if examples:
        with formatter.section("Examples"):
            for purpose, command in examples:
                formatter.write(f"  # {purpose}\n  {command}\n")
