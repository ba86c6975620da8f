"""WebDataset shards, as sources and as results."""

import io
import json
import os
import signal
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resizecli.batch.carriers import parts
from resizecli.errors import FormatError
from resizecli.locations import tar
from tests.outside import Oracle
from tests.shell import records, run, spawn, statuses, tree

webdataset = Oracle("webdataset")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encoded(seed=0, format="JPEG"):
    stream = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)).save(stream, format)
    return stream.getvalue()


def pack(path, members, format=tarfile.PAX_FORMAT):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime, info.mode = len(data), 1_700_000_000, 0o640
            archive.addfile(info, io.BytesIO(data))


def unpack(path):
    with tarfile.open(path) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive if info.isfile()}


def samples(count):
    pairs = [{f"{n:03}.cls": b"%d" % n, f"{n:03}.jpg": encoded(n), f"{n:03}.json": b"{}"} for n in range(count)]
    return {name: data for pair in pairs for name, data in pair.items()}


def test_webdataset_reads_what_becomes_of_its_own_shards():
    os.mkdir("in")
    for shard in range(2):
        with webdataset.TarWriter(f"in/{shard}.tar") as writer:
            for n in range(3):
                writer.write({"__key__": f"a/{shard}{n}", "jpg": encoded(n), "cls": n, "npy": np.arange(n + 1)})
    assert statuses("resize in -s 20 -o out") == {"out/0.tar": "written", "out/1.tar": "written"}
    with open("out/1.tar", "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        found = list(
            map(webdataset.Decoder([webdataset.imagehandler("rgb8")]), webdataset.tariterators.group_by_keys(files))
        )
    assert [(it["__key__"], it["cls"], it["jpg"].shape, len(it["npy"])) for it in found] == [
        (f"a/1{n}", n, (15, 20, 3), n + 1) for n in range(3)
    ]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_members_keep_their_order_and_pictures_are_as_loose_files_give(format, device):
    deep = "d" * 90 + "/" + "é" * 20
    members = {"README": b"x" * 513, **samples(2), f"{deep}.PNG": encoded(5, "PNG"), f"{deep}.tif": encoded(6, "TIFF")}
    members["._000.jpg"] = b"A Mac's resource fork"
    pack("a.tar", members, format)
    run(f"resize a.tar -s 20 -o b.tar --device {device}")
    found = unpack("b.tar")
    assert list(found) == list(members)
    for name, data in members.items():
        if name[0] != "." and (suffix := Path(name).suffix) in (".jpg", ".PNG", ".tif"):
            Path("loose" + suffix).write_bytes(data)
            run(f"resize loose{suffix} -s 20 -o small{suffix} --device {device}")
            data = Path("small" + suffix).read_bytes()
        assert found[name] == data
    with tarfile.open("b.tar") as archive:
        assert {(info.mode, info.mtime) for info in archive} == {(0o640, 1_700_000_000)}
    assert subprocess.run(["tar", "tf", "b.tar"], capture_output=True, check=True).stderr == b""


def test_a_format_renames_pictures_and_several_sizes_give_a_shard_each():
    long = "n" * 120
    pack("in/a.tar", {f"{long}.left.jpg": encoded(), f"{long}.txt": b"hello"})
    run("resize in -s 20 -s 8 -o out")
    assert set(statuses("resize in -s 20 -s 8 -o out --format webp").values()) == {"written"}
    for size in (20, 8):
        found = unpack(f"out/{size}/a.tar")
        assert list(found) == [f"{long}.left.webp", f"{long}.txt"]
        with Image.open(io.BytesIO(found[f"{long}.left.webp"])) as image:
            assert (image.format, image.width) == ("WEBP", size)


def test_a_link_follows_its_renamed_picture():
    Path("0.jpg").write_bytes(encoded())
    os.link("0.jpg", "1.jpg")
    subprocess.run(["tar", "cf", "a.tar", "0.jpg", "1.jpg"], check=True)
    run("resize a.tar -s 20 -o b.tar --format png")
    subprocess.run(["tar", "xf", "b.tar"], check=True)
    assert os.path.samefile("0.png", "1.png")


def test_a_large_member_is_never_held_whole():
    pack("a.tar", {"0.mp4": bytes(24 << 20), "0.jpg": encoded()})
    run("resize a.tar -s 20 -o b.tar")  # Imports and kernels are not counted.
    tracemalloc.start()
    run("resize a.tar -s 20 -o b.tar")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 < len(unpack("b.tar")["0.mp4"])


def test_two_pictures_never_get_one_name():
    pack("a.tar", {"0.jpg": encoded(), "0.png": encoded(0, "PNG"), "1.jpg": encoded()})
    assert "both be named 0.webp" in run("resize a.tar -s 20 -o b.tar --format webp", status=1).stderr
    assert list(unpack("b.tar")) == ["1.webp"]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_damaged_picture_takes_its_sample_out_and_every_run_says_so(jobs, monkeypatch):
    monkeypatch.setattr(parts, "_LEAST_PART", 1)
    members = samples(5)
    pack("in/a.tar", members | {"002.jpg": members["002.jpg"][:900]})
    for _ in range(2):
        failed, written = records(f"resize in -s 20 -o out -j{jobs}", status=1)
        assert (failed["source"], failed["output"], written["status"]) == ("in/a.tar/002.jpg", "out/a.tar", "written")
        assert "sample is left out" in failed["error"]
        assert list(unpack("out/a.tar")) == [name for name in members if not name.startswith("002")]


def test_a_shard_whose_pictures_all_fail_is_not_written():
    pack("a.tar", {"0.jpg": b"no", "0.cls": b"1"})
    assert "no shard is written" in run("resize a.tar -s 20 -o b.tar", status=1).stderr
    assert os.listdir() == ["a.tar"]


def test_parts_give_the_bytes_that_one_worker_gives(monkeypatch):
    monkeypatch.setattr(parts, "_LEAST_PART", 1)
    cut, counts = parts._cut, []
    monkeypatch.setattr(parts, "_cut", lambda *given: counts.append(len(jobs := cut(*given))) or jobs)
    pack("in/a.tar", samples(20))
    run("resize in -s 20 -s 10 -o one")
    assert statuses("resize in -s 20 -s 10 -o many -j3") == {"many/20/a.tar": "written", "many/10/a.tar": "written"}
    assert counts[0] > 3
    assert tree("many") == tree("one")


def test_the_journal_dry_runs_and_shares():
    for name in "abc":
        pack(f"in/{name}.tar", samples(1))
    assert set(statuses("resize in -s 20 -o out -n").values()) == {"planned"}
    assert not os.path.exists("out")
    assert list(statuses("resize in -s 20 -o out --shard 0/2")) == ["out/a.tar", "out/c.tar"]
    pack("in/c.tar", samples(2))
    assert statuses("resize in -s 20 -o out") == {
        "out/a.tar": "skipped",
        "out/b.tar": "written",
        "out/c.tar": "written",
    }


def test_a_name_is_never_a_path():
    names = ["../../up.jpg", f"{os.getcwd()}/absolute.tif", "../up.txt"]
    pack("in/a.tar", dict(zip(names, [encoded(), encoded(0, "TIFF"), b"x"], strict=True)))
    run("resize in -s 20 -o out/deep")
    assert list(tree(".")) == ["in/a.tar", "out/deep/a.tar"]
    assert list(unpack("out/deep/a.tar")) == names


def test_joined_archives_and_pipes_lose_nothing():
    pack("a.tar", {"0.jpg": encoded()})
    pack("b.tar", {"1.jpg": encoded()})
    run("resize - -s 20 -o c.tar", stdin=Path("a.tar").read_bytes() + Path("b.tar").read_bytes())
    assert list(unpack("c.tar")) == ["0.jpg", "1.jpg"]
    run("resize c.tar -s 10 -o d.tar")
    assert run("resize c.tar -s 10 -o -").stdout_bytes == Path("d.tar").read_bytes()


def test_damage_to_any_header_and_any_cut_within_a_member_is_an_error():
    pack("a.tar", samples(2) | {"n" * 200 + ".txt": b"long"})
    whole = Path("a.tar").read_bytes()
    found = list(tar.members("a.tar", io.BytesIO(whole), 0, len(whole)))
    rng = np.random.default_rng(0)
    for member in found:
        flipped = bytearray(whole)
        flipped[member.offset - 512 + rng.integers(148)] ^= 1
        for data in (flipped, whole[: member.offset + member.size - 1], whole[: member.offset - 100], b""):
            with pytest.raises(FormatError):
                list(tar.members("a.tar", io.BytesIO(data), 0, len(data)))
    Path("a.tar").write_bytes(whole[: found[-2].offset + 1])
    assert "truncated tar file" in run("resize a.tar -s 20 -o b.tar", status=1).stderr
    assert os.listdir() == ["a.tar"]


@pytest.mark.parametrize(
    "rest",
    ["a.tar -o b.jpg", "a.tar -o {stem}-{width}.{ext}", "a.tar -o o --format jpg --format png", "a.jpg -o b.tar"],
)
def test_what_cannot_be_a_shard_is_refused(rest):
    pack("a.tar", samples(1))
    Path("a.jpg").write_bytes(encoded())
    run(f"resize -s 20 {rest}", status=2)


def test_a_walk_passes_over_shards_that_its_template_cannot_name():
    pack("in/a.tar", samples(1))
    Path("in/a.jpg").write_bytes(encoded())
    assert "passed over 1 .tar" in run("resize in -s 20 -o out/{stem}.webp").stderr


FAULT = """
import os, signal
from resizecli.batch.carriers import parts, shard
parts._LEAST_PART, add, parent = 1, shard._Packer.add, os.getpid()
def faulty(self, member, *rest):
    if member.path == "in/b.tar/004.jpg":
        {}
    add(self, member, *rest)
shard._Packer.add = faulty
"""


@pytest.mark.parametrize(
    ("fault", "status"),
    [("os.kill(parent, signal.SIGTERM); signal.pause()", -signal.SIGTERM), ("os.kill(os.getpid(), signal.SIGKILL)", 1)],
)
def test_a_signal_or_a_crash_leaves_no_partial_shard_and_a_true_report(fault, status):
    pack("in/a.tar", samples(1))
    pack("in/b.tar", samples(6))
    out, _ = spawn("resize in -s 20 -o out -j2 --json", FAULT.format(fault), status)
    lines = list(map(json.loads, out.splitlines()))
    assert [line["output"] for line in lines if line["status"] == "written"] == [f"out/{name}" for name in tree("out")]
    assert [line["output"] for line in lines if line["status"] == "failed"] == ["out/b.tar"] * (status == 1)
    assert "b.tar" not in tree("out")
