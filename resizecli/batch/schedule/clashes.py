"""Explain results that would get the same name, and find a template that keeps them apart."""

import os
import re
import shlex
from collections.abc import Sequence

from resizecli.batch.schedule.claims import Claim, Claims
from resizecli.batch.schedule.naming import Destination
from resizecli.batch.settings import Selection
from resizecli.errors import RequestError
from resizecli.formats.catalog import split_suffix
from resizecli.locations import local

Clash = tuple[Claim, Claim]


def explain(claims: Claims, destination: Destination, selection: Selection) -> RequestError:
    """Its message is the first pair, and its notes are all the others."""
    clashes = claims.clashes
    first, *others = dict.fromkeys(map(_describe, clashes))
    flags = _flags(clashes, destination, selection, [each.path for each in claims.inputs])
    hint = f"these names would differ: {flags}" if flags else "rename one of each pair, or leave it out with --exclude"
    if destination.template.text == "-":
        hint = "standard output takes one result; for several, make OUT a folder"
    error = RequestError(first, hint)
    for other in others:
        error.add_note(other)
    return error


def _differing(clash: Clash) -> list[str]:
    """The fields that tell apart two results of one source."""
    (_, source, one), (_, other_source, other) = clash
    return [name for name in one.fields if one.fields[name] != other.fields.get(name)] if source == other_source else []


def _describe(clash: Clash) -> str:
    fields, path = _differing(clash)[:1], clash[1][0]
    one, other = (source + "".join(f" ({it} {asked.fields[it]})" for it in fields) for _, source, asked in clash)
    return f"{one} and {other} would both be written to {'standard output' if path == '-' else path}"


def _flags(clashes: Sequence[Clash], destination: Destination, selection: Selection, inputs: list[str]) -> str | None:
    """The output's template with the fields that it lacks, and --root if sources are named from several folders."""
    template, root = destination.template, ""
    folder, name = os.path.split(template.text)
    name, suffix = (name[:-6], ".{ext}") if name.endswith(".{ext}") else split_suffix(name)
    if not template.fields:
        folder, name = local.join(folder, name or "out").replace("{", "{{").replace("}", "}}"), "{stem}"
    pairs = [[os.path.split(local.abspath(source)) for _, source, _ in clash] for clash in clashes]
    stems = [[split_suffix(file)[0] for _, file in pair] for pair in pairs]
    if not re.search(r"\{(stem|file)\}", folder + name) and any(one != other for one, other in stems):
        name = "{stem}-" + name
    if len({os.path.dirname(path) for path in inputs}) > 1 and any(one[0] != other[0] for one, other in pairs):
        folder = folder if "dir" in template.fields else local.join(folder, "{dir}")
        drives = {os.path.splitdrive(local.realpath(path))[0] for path in inputs}
        if len(selection.sources) != 1 and not selection.root and len(drives) == 1:
            shared = os.path.commonpath([os.path.dirname(local.abspath(path)) for path in inputs])
            root = f"--root {shlex.quote(local.relpath(shared))} "
    # Those that are apart so far only by luck would meet under the new template, so every input counts.
    if len({split_suffix(path)[0] for path in inputs}) < len(set(inputs)):
        folder, name = folder.replace("{stem}", "{file}"), name.replace("{stem}", "{file}")
        name = name if "{file}" in folder + name else "{file}-" + name
    for field in dict.fromkeys(fields[0] for fields in map(_differing, clashes) if fields):
        name += f"-{{{field}}}"
    text = local.join(folder, name + suffix)
    return f"{root}-o {shlex.quote(text)}" if root or text != template.text else None
