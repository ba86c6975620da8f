import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resizecli.formats import files
from tests.shell import picture, records, run, size_of, spawn, tree


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture("in/a.JPEG"), picture("in/sub/b.v2.png", 30, 60)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-s 20 -o out", ["a.JPEG", "sub/b.v2.png"]),
        ("-s 20 -o out --format webp", ["a.webp", "sub/b.v2.webp"]),
        ("-s 20 -o out --format jpeg", ["a.JPEG", "sub/b.v2.jpg"]),
        ("-s 20 -s 50% -o out/", ["20/a.JPEG", "20/sub/b.v2.png", "50%/a.JPEG", "50%/sub/b.v2.png"]),
        ("-s 20 -s 20 -o out", ["a.JPEG", "sub/b.v2.png"]),
        ("-s 20 -o out/{dir}/{stem}-{width}x{height}.png", ["a-20x15.png", "sub/b.v2-10x20.png"]),
        ("-s 20 -o out/{ext}/{stem}_{width:04}.{ext}", ["JPEG/a_0020.JPEG", "png/b.v2_0010.png"]),
        ("-s 20x> -o out/w{size}", ["w20x/a.JPEG", "w20x/sub/b.v2.png"]),
        ("-s 20 -o out/{stem}", ["a.JPEG", "b.v2.png"]),
        ("-s 20 -o out/{{{stem}}}.png", ["{a}.png", "{b.v2}.png"]),
    ],
)
def test_names(flags, expected):
    outputs = [record["output"] for record in records(f"resize in {flags}")]

    assert sorted(tree("out")) == expected
    assert sorted(outputs) == [f"out/{name}" for name in expected]


def test_double_suffixes_count_as_one():
    np.save("v.npy", np.zeros((5, 6, 8), np.int16))
    run("resize v.npy -s 100% -o v.nii.gz")

    run("resize v.nii.gz -s 50% -o out/{stem}-half.{ext}")

    assert tree("out")["v-half.nii.gz"].startswith(b"\x1f\x8b")


def test_a_file_is_always_replaced_and_keeps_no_journal():
    Path("out").mkdir(), Path("out/x.png").write_text("old")

    run("resize in/a.JPEG -s 20 -o out/x.png")

    assert size_of("out/x.png") == (20, 15)
    assert os.listdir("out") == ["x.png"]


def test_an_existing_folder_is_a_folder_whatever_its_name():
    os.mkdir("site.png"), os.mkdir("v1.2")

    run("resize in/a.JPEG -s 20 -o site.png"), run("resize in/a.JPEG -s 20 -o v1.2")

    assert list(tree("site.png")) == list(tree("v1.2")) == ["a.JPEG"]


def test_a_make_rule_may_carry_braces_from_a_name():
    picture("x{copy}.jpg")

    run("resize x{copy}.jpg -s 20 -o out/x{copy}.png")

    assert list(tree("out")) == ["x{copy}.png"]


@pytest.mark.parametrize("format", ["png", "jpg", "tif"])
def test_standard_input_to_standard_output(format):
    result = run(f"resize - -s 20 -o - --format {format}", stdin=Path("in/a.JPEG").read_bytes())

    assert size_of(io.BytesIO(result.stdout_bytes)) == (20, 15)
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("in/a.JPEG -o out.jgp", "did you mean .jpg?"),
        ("in -o out/{stem}.jgp", "no known format"),
        ("in -o out/{steam}.jpg", "{steam} in out/{steam}.jpg is not a field"),
        ("in -o out/{stem}{level}.jpg", "{level} in"),
        ("in -o out.png", "in/a.JPEG and in/sub/b.v2.png would both be written to out.png"),
        ("in -o - --format png", "would both be written to standard output"),
        ("in -s 9 -o out/{stem}.png", "in/a.JPEG (size 20) and in/a.JPEG (size 9) would both"),
        ("in -s 20x9! -o out/{stem}{width}.png", "would both be written to out/a20.png"),
        ("in/a.JPEG -o -", "--format"),
        ("in/a.JPEG -o - --format png --json", "--json"),
        ("in/a.JPEG -o x.png --format webp", "disagrees"),
        ("- -o out/", "--format"),
        ("in -o in", "the output in/"),
        ("in/a.JPEG -o in/../in/a.JPEG", "is the input in/a.JPEG"),
        ("in -o in/a.JPEG/", "is a file"),
        ("in", "no output"),
        ("in -o out --in-place", "give one"),
        ("in --in-place --format png", "pass -o"),
        ("in --in-place -s 9", "one result"),
        ("in --in-place --overwrite", "already changed"),
        ("-o out", "no SOURCE"),
    ],
)
def test_refusals_write_nothing(flags, message):
    before = tree(".")

    assert message in run(f"resize -s 20 {flags}", status=2).stderr
    assert tree(".") == before
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    "flags", ["-o out --format webp", "-o out/{stem}{width}.png", "-o out --format png --shard 0/2"]
)
def test_two_sources_with_one_output_are_refused(flags):
    picture("in/a.png")

    assert "in/a.JPEG and in/a.png would both" in run(f"resize in -s 20 {flags}", status=2).stderr
    assert not os.path.exists("out")


@pytest.mark.parametrize("link", ["folder", "soft", "hard"])
def test_an_input_is_recognised_through_links(link):
    before = tree("in")
    if link == "folder":
        os.symlink("in", "out")
    else:
        os.mkdir("out")
        (os.link if link == "hard" else os.symlink)(os.path.abspath("in/a.JPEG"), "out/a.JPEG")

    assert "is the input" in run("resize in -s 20 -o out --overwrite", status=2).stderr
    assert tree("in") == before


def test_a_clash_is_recognised_through_a_linked_output_folder():
    picture("in/sub/a.JPEG")
    os.mkdir("out"), os.symlink(".", "out/sub")

    assert "would both" in run("resize in -s 20 -o out", status=2).stderr


def test_identical_results_are_written_once():
    command = "resize in/a.JPEG ./in/a.JPEG -s 20 -s 100 -s 200 --no-enlarge -o out/{stem}-{width}.jpg"

    first, again = records(command), records(command)

    assert [record["output"] for record in first] == ["out/a-20.jpg", "out/a-40.jpg"]
    assert [record["status"] for record in again] == ["skipped", "skipped"]


@pytest.fixture
def decodes(monkeypatch):
    seen, open_source = [], files.open_source

    def spy(source, options):
        reader = open_source(source, options)
        read = reader.read
        reader.read = lambda *arguments: seen.append(source.path) or read(*arguments)
        return reader

    monkeypatch.setattr(files, "open_source", spy)
    return seen


def test_several_sizes_come_from_one_decode(decodes):
    run("resize in -s 10 -s 20 -s 30 -o out/{stem}-{width}.png")

    assert decodes == ["in/a.JPEG", "in/sub/b.v2.png"]
    assert len(tree("out")) == 6


def test_many_boxes_come_from_one_decode(decodes):
    pixels = picture("in/c.png")
    rows = [f"c.png,{n % 30},{n % 20},5,4" for n in range(150)]
    Path("t.csv").write_text("\n".join(["file,x,y,width,height", *rows, "c.png,39,0,5,4"]))

    lines = records("crop in --boxes t.csv -o out", status=1)

    assert decodes == ["in/c.png"]
    assert [line["output"] for line in lines if line["status"] == "failed"] == ["out/c-150.png"]
    for n in range(150):
        np.testing.assert_array_equal(Image.open(f"out/c-{n}.png"), pixels[n % 20 : n % 20 + 4, n % 30 : n % 30 + 5])


def test_a_name_from_a_table_stays_inside_the_output_folder():
    names = ["../../up", "/abs", "..", "{stem}", "a\\b", ""]
    Path("t.csv").write_text("\n".join(["file,x,y,width,height,name", *(f"a.JPEG,0,0,5,4,{name}" for name in names)]))

    run("crop in --boxes t.csv -o out/{name}/{index}.png")

    expected = ["___.._up/0.png", "_abs/1.png", "__/2.png", "{stem}/3.png", "a_b/4.png", "a-5/5.png"]
    assert set(tree("out")) == set(expected)
    assert sorted(os.listdir()) == ["in", "out", "t.csv"]


def test_a_row_for_a_missing_file_fails_unless_files_are_named_one_by_one():
    Path("t.csv").write_text("file,x0,y0,x1,y1\nsub/b.v2.png,0,0,20,10\ntypo.jpg,0,0,5,5\n")

    assert "typo.jpg: the table names it" in run("resize in --rois t.csv -s 10 -o out", status=1).stderr
    assert list(tree("out")) == ["sub/b.v2.png"]
    run("resize in/sub/b.v2.png --root in --rois t.csv -s 10 -o one.png")
    assert size_of("one.png") == (10, 5)


def test_rows_may_pick_pages():
    frames = [Image.new("L", (9, 9), value) for value in (10, 20, 30)]
    frames[0].save("in/pages.tif", save_all=True, append_images=frames[1:])
    Path("t.csv").write_text("file,x,y,width,height,page\npages.tif,0,0,4,4,2\npages.tif,0,0,4,4,0\n")

    run("crop in --boxes t.csv -o out --format png")

    assert [Image.open(f"out/pages-{index}.png").getpixel((0, 0)) for index in (0, 1)] == [30, 10]


@pytest.mark.parametrize("flags", ["", "--format webp"])
def test_ext_tells_sources_apart_under_a_suffix_of_the_templates_own(flags):
    picture("twins/a.JPG"), picture("twins/a.png")

    run(f"resize twins -s 20 -o apart/{{stem}}.{{ext}}.webp {flags}")

    assert {name: data[8:12] for name, data in tree("apart").items()} == {"a.JPG.webp": b"WEBP", "a.png.webp": b"WEBP"}


def test_a_file_on_standard_input_is_an_input_too():
    picture("only.jpg")

    with open("only.jpg", "rb") as file:
        _, errors = spawn("resize - -s 20 -o only.jpg", status=2, stdin=file)

    assert "only.jpg is the input" in errors and size_of("only.jpg") == (40, 30)
