"""OUT, whether a file, a folder or a template, as one way to name results."""

import os
import re
import sys
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from resizecli.batch.commands.base import Command, ResizeCommand
from resizecli.batch.output.delivery import is_stream
from resizecli.batch.schedule.sources import IMAGE_SUFFIXES, Source
from resizecli.errors import RequestError
from resizecli.formats.catalog import FOLDER_SUFFIXES, data_path, format_for_suffix, split_suffix, suffix_for
from resizecli.locations import is_url, local, refuse_url
from resizecli.locations.local import as_prefix

if TYPE_CHECKING:
    from resizecli.batch.commands.handler import OutputFile

FIELDS = ("dir", "stem", "file", "ext", "size", "width", "height", "index", "name", "level", "x", "y", "z", "t", "c")
_ALWAYS = frozenset({"dir", "stem", "file", "ext", "width", "height"})
_FROM_HEADERS = frozenset({"width", "height", "level", "z", "t", "c"})
SHARD_SUFFIX = ".tar"
_PRINTF = re.compile(r"%(s|d|0\dd)(?![A-Za-z0-9])")
_TOKEN = re.compile(r"(\{\{|\}\}|\{\w*(?::0?\d)?\}|[{}])")


class Template:
    """A path with fields. Each is filled once, so text from a name is never expanded."""

    def __init__(self, text: str) -> None:
        tokens = _TOKEN.split(text)
        names = [token[1:-1].partition(":")[0] if len(token) > 2 else None for token in tokens[1::2]]
        self.text = text
        self.fields = frozenset(name for name in names if name in FIELDS)
        self.unknown = [name for name in names if name and name not in FIELDS]
        self._pattern = ""
        self._bound: tuple[str | None, str] = None, ""  # The latest folder, and the pattern for it.
        start = None
        for position, token in enumerate(tokens):
            name = names[position // 2] if position % 2 else None
            if name in FIELDS:
                start = len(self._pattern) if start is None else start
                self._pattern += token.replace(":", ":0>")  # {index:04} pads with zeros.
            else:
                self._pattern += _escape(token[0] if self.fields and token in ("{{", "}}") else token)
        self.root = as_prefix(_tidy(os.path.dirname(self._pattern[:start].format())))
        self._pattern = self._pattern.replace(".{ext}", "{suffix}")  # A source may have no suffix.

    @classmethod
    def of_input(cls, text: str) -> "Template":
        """For a file that goes with each source. The name of a file that exists is taken as it is."""
        refuse_url(text)
        template = cls(text)
        if template.fields and os.path.lexists(text):
            template._pattern, template.fields = _escape(text), frozenset()
        elif not os.path.lexists(text):
            hint = "name a file, or use {dir}, {stem}, {file} and {ext} of each source, as in 'ct/{stem}.nii.gz'"
            if wrong := [*template.unknown, *sorted(template.fields - {"dir", "stem", "file", "ext"})]:
                raise RequestError(f"{{{wrong[0]}}} in {text} is not a field of a source", hint)
            if not template.fields:
                raise RequestError(f"{text} does not exist", hint)
        return template

    def beside(self, source: Source) -> str:
        return source.stem.join(self.around_stem(source.place.folder, source.suffix, {"file": "\0" + source.suffix}))

    def around_stem(self, folder: str, suffix: str, fields: Mapping[str, str]) -> list[str]:
        """Return the path in pieces, for a source's stem to join. Sources of one folder and suffix share them."""
        if folder != self._bound[0]:
            self._bound = folder, self._in_folder(folder)
        return self._bound[1].format(stem="\0", suffix=suffix, ext=suffix[1:], **fields).split("\0")

    def _in_folder(self, folder: str) -> str:
        pieces = re.split(r"(\{\{|\}\}|\{dir\})", self._pattern)
        return _tidy("".join(_escape(folder[:-1] or ".") if piece == "{dir}" else piece for piece in pieces))


class Destination:
    """`root` is the journal's folder as a prefix, and None where OUT is one file or in a bucket."""

    def __init__(
        self,
        out: str,
        format: str | None,
        command: Command,
        offered: Collection[str],
        mirror: str,
        named: Sequence[str],
    ) -> None:
        """`offered` are the requests' fields, `mirror` the template within a folder, and `named` the SOURCEs."""
        self._command, self._format = command, format
        self._maps_shards = isinstance(command, ResizeCommand) and not command.read.stack
        self._kinds: dict[str, tuple[str, str | None]] = {}
        self._others: dict[str, Template] = {}
        self._suffix = None if format is None else suffix_for(format) or f".{format}"
        self._spelled = ""  # The suffix that OUT itself ends in.
        self._offered = _ALWAYS | {*offered, *command.part_fields}
        if not out:
            raise RequestError("OUT is empty", "name a file or a folder, such as -o out/")

        template = Template(out := local.as_typed(out))
        if (slip := _PRINTF.search(out)) and not any(slip[0] in source for source in named):
            raise RequestError(f"{slip[0]} in {out} is not a field", f"write -o '{_PRINTF.sub('{stem}', out)}'")
        if template.unknown and not os.path.lexists(out):
            self._check_braces(template, named)
        last = "" if is_url(out) and out.count("/") == 2 else os.path.basename(out)  # A bucket's name has no suffix.
        suffix = "" if os.path.isdir(out) and not _is_store(out) else split_suffix(last)[1]
        if last == "" and not template.fields and _is_store(out):
            template = Template(out := out.rstrip("/"))
            suffix = split_suffix(os.path.basename(out))[1]

        if out == "-" or (not suffix and is_stream(out)):
            if format is None and not all(map(self.packs, named or [""])):
                name = "standard output" if out == "-" else out
                raise RequestError(f"{name} has no suffix to give the format", "add --format png, or another")
        elif "{" in suffix and template.fields:
            template = template if last.endswith("{ext}") else Template(out + ".{ext}")
        elif suffix:
            self._fix_suffix(out, suffix)
        elif not template.fields:
            template = Template(local.join(_escape(out), mirror))
        elif re.search(r"\{(stem|file|name|index|level|[xy][:}]|[ztc][:}])", last):
            template = template if "{ext}" in last else Template(out + ".{ext}")
        else:
            rest = [name for name in mirror.split("/") if name.strip("{}") not in template.fields]
            template = Template(local.join(out, *rest))

        self.template = self._checked(template)
        self.root = template.root if template.fields and not is_url(out) else None
        self.needs_headers = bool(template.fields.difference(offered) & _FROM_HEADERS) or command.names_parts()
        if self.root and os.path.exists(local.without_slash(self.root)) and not os.path.isdir(self.root):
            raise RequestError(f"{self.root[:-1]} is a file, but results need a folder there", "choose another OUT")

    @property
    def holds_shards(self) -> bool:
        return self._maps_shards and not self.needs_headers and self._spelled.lower() in ("", SHARD_SUFFIX)

    def packs(self, source_suffix: str) -> bool:
        """Whether a source with this suffix is taken for a shard."""
        return self._maps_shards and any(it.lower().endswith(SHARD_SUFFIX) for it in (source_suffix, self._spelled))

    def kind(self, source_suffix: str) -> tuple[str, str | None]:
        """For a source with this suffix, return what {ext} stands for, with its dot, and the results' format."""
        if self.packs(source_suffix):
            return source_suffix or SHARD_SUFFIX, None
        if source_suffix not in self._kinds:
            own, row = self._format_of(source_suffix), format_for_suffix(source_suffix)
            suffix = self._suffix or self._command.default_suffix or (row and row.result_suffix) or source_suffix
            is_alike = own and own == self._format and not data_path(source_suffix)
            if is_alike and self._command.default_suffix is None and "ext" in self.template.fields:
                suffix = source_suffix  # --format jpeg leaves .JPG and .jpeg as they are.
            elif not suffix and self._command.read.stack:
                suffix = ".tif"
            # OUT has a suffix of its own, so {ext} can only be there to tell a.jpg from a.png.
            tells_apart = self._spelled and "ext" in self.template.fields
            format = self._format_of(self._spelled or suffix)
            self._kinds[source_suffix] = source_suffix if tells_apart else suffix, format
        return self._kinds[source_suffix]

    def ending(self, source_suffix: str) -> str:
        """The suffix that a result's name ends in."""
        return self._spelled or self.kind(source_suffix)[0]

    def describe(self, folder: str, suffix: str, fields: Mapping[str, str]) -> str:
        """Put in words all that decides the names of a result, but for the source's stem and header."""
        values = [fields.get(name) for name in sorted(self.template.fields)]
        return f"{self.template.text[len(self.root or '') :]}{suffix}{values}{folder}"

    def name_file(self, source: Source, fields: Mapping[str, str], file: "OutputFile") -> str:
        template = self.template
        if file.template is not None:
            if file.template not in self._others:
                self._others[file.template] = self._checked(Template(file.template))
            template = self._others[file.template]
        height, width = file.headers[0].shape[-3:-1] if file.headers else ("", "")
        fields = {**fields, "width": str(width), "height": str(height), **(file.fields or {})}
        fields["file"] = "\0" + source.suffix
        path = source.stem.join(template.around_stem(source.place.folder, self.kind(source.suffix)[0], fields))
        if file.suffix is None:
            return path
        folder, name = os.path.split(path)
        return local.join(folder, split_suffix(name)[0] + file.suffix)

    def _format_of(self, suffix: str) -> str | None:
        row = format_for_suffix(suffix)
        return self._command.output_suffixes.get(suffix.lower()) or (row.name if row else None)

    def _fix_suffix(self, out: str, suffix: str) -> None:
        if self.packs(suffix):  # --format is then that of its pictures.
            self._spelled = suffix
            return
        if self._format_of(suffix) is None:
            _refuse_suffix(out, suffix, [*IMAGE_SUFFIXES, *self._command.output_suffixes])
        if self._suffix and self._format_of(self._suffix) != self._format_of(suffix):
            hint = "leave --format out, or end OUT in .{ext}"
            raise RequestError(f"--format {self._format} disagrees with the suffix of {out}", hint)
        self._suffix = self._spelled = suffix

    def _checked(self, template: Template) -> Template:
        if name := min(template.fields - self._offered, default=None):
            raise RequestError(f"{{{name}}} in {template.text} has no value in this run", self._list_fields())
        return template

    def _check_braces(self, template: Template, named: Sequence[str]) -> None:
        """A make rule may carry braces over from a source's name. Any other unknown field is a slip."""
        for name in template.unknown:
            if not any(f"{{{name}}}" in source for source in named):
                hint = f"{self._list_fields()}; write {{{{ and }}}} for braces in a template"
                raise RequestError(f"{{{name}}} in {template.text} is not a field", hint)

    def _list_fields(self) -> str:
        return "use " + ", ".join(f"{{{name}}}" for name in FIELDS if name in self._offered)


def safe_name(text: str) -> str:
    """Turn a table's text into one component of a path."""
    name = re.sub(r"[/\\\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", text))
    if sys.platform == "win32":
        from resizecli.windows import allowed_name

        name = allowed_name(name)
    return re.sub(r"^\.+", lambda dots: "_" * len(dots[0]), name) or "_"


def _is_store(path: str) -> bool:
    return path.rstrip("/").lower().endswith(FOLDER_SUFFIXES)


def _tidy(path: str) -> str:
    """Not normpath, which would change the meaning of ".." after a link."""
    drive, path = re.split("(?<=://)", path, maxsplit=1) if is_url(path) else os.path.splitdrive(path)
    return drive + "/" * path.startswith("/") + "/".join(name for name in path.split("/") if name not in ("", "."))


def _escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _refuse_suffix(out: str, suffix: str, known: list[str]) -> NoReturn:
    from difflib import get_close_matches

    swapped = [each for each in known if sorted(each) == sorted(suffix.lower())]
    guess = "".join(f"did you mean {each}? " for each in swapped[:1] or get_close_matches(suffix.lower(), known, 1))
    raise RequestError(f"{out} ends in {suffix}, which is no known format", f"{guess}For a folder, end it with /")
