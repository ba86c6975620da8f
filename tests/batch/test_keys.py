"""The journal's keys: spelled out, the same for the same work, and as release 0.1.0 computed them."""

import copy
import dataclasses
import json
from pathlib import Path

import pytest

from resizecli.batch.commands.base import Command
from resizecli.batch.job import NamedRequest
from resizecli.batch.schedule import keys
from resizecli.cli import cli, options
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.resize.requests import Box, Corners, Crop, Region, Resize, Size

STORED = json.loads((Path(__file__).parent / "stored/keys.json").read_text())


class Parsed(BaseException):
    pass


@pytest.fixture
def parse(monkeypatch, tmp_path):
    """A command line as its Command and its first request."""

    def execute(command, flags, requests=None, numbered=False):
        raise Parsed(command, requests["a.jpg"][0] if isinstance(requests, dict) else (requests or [NamedRequest()])[0])

    def parse(line):
        with pytest.raises(Parsed) as parsed:
            cli(line.split(), standalone_mode=False)
        return parsed.value.args

    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("file,x,y,width,height,page\na.jpg,1,2.5,10,12,0\n")
    monkeypatch.setattr(options, "execute", execute)
    return parse


def test_every_option_is_in_the_key(parse):
    lines = ["resize a -s 9", "pyramid a", "reconstruct a", "blend a b --mask m", "fuse t.csv"]
    commands = [parse(line)[0] for line in lines]
    assert {type(command) for command in commands} == {
        kind for kind in Command.__subclasses__() if kind.__module__.startswith("resizecli.batch.commands")
    }
    box = Box((1, 1))
    records = [ReadOptions(), WriteOptions(), Resize(), Crop(box), Size((1, 1)), box, Corners((0,), (1,))]
    for record in [*commands, *records, Region((0,), (1,)), PyramidRequest()]:
        for field in dataclasses.fields(record):
            changed = copy.copy(record)
            object.__setattr__(changed, field.name, "marked")
            is_spelled = "marked" in keys.spell(changed, canonical=False).values()
            assert is_spelled != (field.name == "max_pixels"), f"add {type(record).__name__}.{field.name} to keys.py"


def test_stored_keys_never_change(parse):
    """Those of version 1 are from journals that release 0.1.0 wrote."""
    for line, (version_1, work, step) in STORED.items():
        command, request = parse(line)
        found = keys.Keys(command)
        assert version_1 in found.of_version_1(request), line
        assert (found.work(request), found.step(request)) == (work, step), line


@pytest.mark.parametrize("line", ["resize a.jpg -s 50% --quality 95", "crop a.jpg --box 9x9+1+1 --progressive"])
@pytest.mark.parametrize("added", ["--filter lanczos", "--chroma 420", "--fill 0", "--full-decode --metadata safe"])
def test_naming_a_former_default_does_not_repeat_old_work_in_place(parse, line, added):
    command, request = parse(line)
    old = keys.Keys(command).of_version_1(request)
    command, request = parse(f"{line} {added}")
    assert old <= keys.Keys(command).of_version_1(request)


@pytest.mark.parametrize("command", ["resize a.nii", "crop a.nii --box 9x9"])
@pytest.mark.parametrize("now", ["1.5 --fit fill --filter lanczos --metadata safe", "1.5x1.5x1.5mm"])
def test_a_spacing_of_the_former_meaning_is_not_done_again_in_place(parse, command, now):
    before, after = (parse(f"{command} --spacing {spacing}") for spacing in ("1.5", now))
    assert keys.Keys(before[0]).of_version_1(before[1]) & keys.Keys(after[0]).of_version_1(after[1])


SPELLINGS = [
    ["-s 50%", "-s 50.0%", "-s 50%x50%", "-s 50%x", "-s 50% --fit inside", "-s 50%!", "-s 50% --filter lanczos3"],
    ["-s 50%x25%", "-s 50%x25% --fit fill"],
    ["-s 50%x25% --fit inside"],
    ["-s 50", "-s 50x50", "-s 50 --fit inside --gravity center --antialias --coords half-pixel --rounding half-up"],
    ["-s 50 --no-enlarge", "-s 50>", "-s 50> --border replicate --cubic-a -0.5 --metadata safe"],
    ["-s 50> --fill 0"],
    ["-s 50^", "-s 50 --fit outside", "-s 50^ --background white"],
    ["-s 50^ --fit cover", "-s 50 --fit cover --gravity centre"],
    ["-s 50x"],
    ["-s x50"],
    ["-s 50 --filter cubic", "-s 50 --filter bicubic"],
    ["-s 50 --like pillow", "-s 50 --like pillow --filter cubic"],
    ["-s 50 --like pillow --filter lanczos"],
    ["-s 50 --like pillow --border replicate"],
    ["-s 50 --labels", "-s 50 --labels --filter nearest"],
    ["-s 50 --fill 1", "-s 50 --fill 1.0"],
    ["-s 50 --no-antialias"],
]


def test_one_request_has_one_key_and_no_other_shares_it(parse):
    def key(flags):
        command, request = parse(f"resize a {flags}")
        return keys.Keys(command).work(request)

    found = [set(map(key, group)) for group in SPELLINGS]

    assert [len(each) for each in found] == [1] * len(SPELLINGS)
    assert len(set.union(*found)) == len(SPELLINGS)


def test_every_flag_reaches_a_field():
    from resizecli.batch.settings import Selection, Settings

    records = [Selection, Settings, ReadOptions, WriteOptions]
    read_by_name = {"tile", "overlap", "quiet", "verbose", "sizes", "rois", "boxes", "normalized", "a"}
    read_by_name |= {"trim", "trim_tolerance", "sharpen", "gravities", "format", "reference", "mean", "std"}
    own = {"resize": [Resize], "crop": [Resize, Crop], "pyramid": [PyramidRequest], "blend": [PyramidRequest]}
    commands = {kind.__name__.removesuffix("Command").lower(): [kind] for kind in Command.__subclasses__()}
    for name in ("resize", "crop", "pyramid", "reconstruct", "blend", "info"):
        flags = {parameter.name for parameter in cli.get_command(None, name).params}
        kinds = [*records, *own.get(name, ()), *commands.get(name, ())]
        assert flags - read_by_name - {field for kind in kinds for field in kind.__annotations__} == set(), name
