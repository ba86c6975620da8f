"""Sources and outputs at URLs, against servers on the loopback address."""

import io
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from resizecli.batch.output import bucket
from resizecli.locations import remote, services, shown
from tests import servers
from tests.batch.test_shards import encoded, pack, samples
from tests.shell import ENVIRONMENT, pictures, records, run, spawn, statuses, tree


@pytest.fixture(scope="module")
def started():
    with servers.running() as web:
        services.ask("s3://", lambda fs: fs.mkdir("bucket"))
        yield web


@pytest.fixture(autouse=True)
def web(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started.reset()
    return started


@pytest.fixture(params=["s3", "gs"])
def top(request, tmp_path):
    """An empty prefix."""
    return f"{request.param}://bucket/{tmp_path.name}"


def upload(url, files):
    for name, data in files.items():
        services.ask(url, lambda fs: fs.pipe_file(f"{url}/{name}", data))  # noqa: B023


def download(url):
    return {name: file.fetched().open().read() for name, file in remote.RemoteFolder(url).files()}


def test_a_bucket_gives_and_takes_what_a_folder_does(top):
    pictures("in/a b/é", 2)
    pictures("in", 1, ".tif")
    upload(f"{top}/in", tree("in") | {"notes.txt": b"x", ".hidden.jpg": b"x", "raw/0.jpg": b"x"})
    run("resize in -s 20 -o local")
    assert "passed over 1 .txt" in run(f"resize {top}/in -s 20 -o down --exclude raw").stderr
    run(f"resize in -s 20 -o {top}/up/")
    run(f"resize {top}/in/ -s 20 -o {top}/across --exclude raw")
    assert tree("local") == tree("down") == download(f"{top}/up") == download(f"{top}/across")
    assert sorted(os.listdir()) == ["down", "in", "local"]
    assert list(statuses(f"resize {top}/in/*.tif -s 20 -o matched")) == ["matched/000.tif"]


@pytest.mark.parametrize("out", ["out", "{top}/small"])
def test_a_rerun_goes_by_entity_tags(top, out, web):
    out = out.format(top=top)
    upload(top, {"a.jpg": encoded(0), "b.jpg": encoded(1)})
    command = f"resize {top} -s 20 -o {out}"
    assert set(statuses(command + " -n").values()) == {"planned"}
    first = sorted(records(command), key=str)
    web.sent.clear()
    again = sorted(records(command), key=str)
    assert again == [record | {"status": "skipped", "device": None} for record in first]
    assert not web.sent
    upload(top, {"b.jpg": encoded(2)})
    assert statuses(command) == {f"{out}/a.jpg": "skipped", f"{out}/b.jpg": "written"}
    assert set(statuses(command.replace("20 -o", "10 -o")).values()) == {"written"}


def test_only_our_own_objects_are_replaced(top, monkeypatch):
    pictures("in", 2)
    pictures("other", 1, width=50)
    upload(top, {"001.jpg": b"theirs"})
    assert "did not write it" in run(f"resize in -s 20 -o {top}", status=1).stderr
    assert "another source" in run(f"resize other -s 20 -o {top}", status=1).stderr
    assert "is an input" in run(f"resize {top} -s 20 -o {top} --overwrite", status=2).stderr
    with monkeypatch.context() as patch:  # As if it appeared after the run had looked.
        patch.setattr(bucket, "record_at", lambda url: None)
        assert "did not write it" in run(f"resize in/001.jpg -s 20 -o {top}", status=1).stderr
    assert download(top)["001.jpg"] == b"theirs"
    run(f"resize in -s 20 -o {top} --overwrite")
    assert download(top)["001.jpg"] != b"theirs"


def test_shards_go_from_bucket_to_bucket(top, monkeypatch):
    monkeypatch.setattr(remote, "_BLOCK", 3000)
    pack("in/a.tar", samples(4))
    upload(f"{top}/in", tree("in"))
    run("resize in -s 20 -o local")
    for status in ("written", "skipped"):
        assert statuses(f"resize {top}/in -s 20 -o {top}/out") == {f"{top}/out/a.tar": status}
    assert download(f"{top}/out") == tree("local")


def test_a_large_result_is_sent_from_the_disk_in_pieces(monkeypatch):
    monkeypatch.setattr(bucket, "_PIECE", 5 << 20)
    np.save("a.npy", np.random.default_rng(0).integers(0, 255, (3400, 3400), np.uint8))
    run("crop a.npy --box 3300x3300+0+0 -o b.npy")
    for status in ("written", "skipped"):
        assert list(statuses("crop a.npy --box 3300x3300+0+0 -o s3://bucket/large/").values()) == [status]
    assert list(download("s3://bucket/large").values()) == [Path("b.npy").read_bytes()]


def test_requests_overlap(web):
    """The server holds each transfer until twenty are waiting."""
    for n in range(20):
        web.put(f"in/{n}.jpg", encoded(n))
    web.before_content = threading.Barrier(20, timeout=60).wait
    assert list(statuses("resize gs://bucket/in -s 20 -o gs://bucket/out -j2").values()) == ["written"] * 20


def test_forked_workers_make_their_own_clients():
    upload("s3://bucket/fork/in", {"a.jpg": encoded()})
    environment = ENVIRONMENT | os.environ | {"PYTHONPATH": ENVIRONMENT["PYTHONPATH"]}
    for name in ENVIRONMENT.keys() - os.environ.keys() - {"PYTHONPATH", "RESIZECLI_DEVICE"}:
        del environment[name]
    prelude = "from resizecli.batch.runners import children; children.start_ahead = lambda _: None"
    _, said = spawn("resize s3://bucket/fork/in -s 20 -o s3://bucket/fork/out -q", prelude, env=environment)
    assert (said, list(download("s3://bucket/fork/out"))) == ("", ["a.jpg"])


def test_a_web_server_is_asked_again_only_where_that_may_help(web):
    web.put("a.jpg", encoded())
    web.faults = [503, 429, 500]
    run(f"resize {web.url}/files/a.jpg -s 20 -o a.jpg")
    web.faults = [403] * 10
    assert "refused access" in run(f"resize {web.url}/files/a.jpg -s 20 -o a.jpg", status=1).stderr
    assert len(web.faults) == 8  # HEAD, and GET.
    web.faults = [503] * 10
    assert "failed: 503" in run(f"resize {web.url}/files/a.jpg -s 20 -o a.jpg", status=1).stderr


@pytest.mark.parametrize("url", ["s3://files/a.jpg", "gs://bucket/a.jpg"])
def test_a_bucket_that_is_unavailable_for_a_moment_is_asked_again(url, web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)  # It can serve one object as S3 does.
    monkeypatch.setattr(services, "_clients", {})
    web.put("a.jpg", encoded())
    source = remote.at(url)
    web.faults = [503]
    assert (source.fetched().open().read(), web.faults) == (encoded(), [])


def test_no_secret_is_shown_or_recorded(web):
    web.put("a b.jpg", encoded())
    web.put("bad.jpg", b"no")
    host = web.url.replace("//", "//me:SECRET@")
    urls = [f"{host}/files/{name}.jpg?X-Amz-Signature=SECRET%2F" for name in ("a%20b", "bad", "gone")]
    said = run("resize -s 20 -o out -v --json", *urls, status=1).output
    assert list(tree("out")) == ["a b.jpg"]
    assert list(statuses("resize -s 20 -o out", urls[0] + "renewed").values()) == ["skipped"]
    said += run("resize -s 20 -o out --include x", urls[0], status=1).output
    said += run("resize -s 20 -o clash", urls[0], urls[0] + "other", status=2).output
    said += run("resize -s 20 -o out --files-from", urls[0], status=2).output
    said += run("resize -s 20 -o out s3://key:SEC/RET@bucket/a.jpg", status=1).output
    for out in (urls[0], "s3://key:SECRET@bucket/"):
        said += run("resize out -s 20 -o", out, status=2).output
    assert "SEC" not in said + Path("out/.resizecli-journal").read_text()
    assert shown("s3://bucket/what?/a@b:c.jpg") == "s3://bucket/what?/a@b:c.jpg"


def test_a_key_is_never_a_path_out_of_the_output_folder(web):
    for name in ("in/../../a.jpg", "in//b.jpg", "../c.jpg"):
        web.put(name, encoded())
    run("resize gs://bucket/in -s 20 -o x/y/out")
    run(f"resize {web.url}/files/..%2Fc.jpg -s 20 -o x/y/out")
    assert list(tree(".")) == ["x/y/out/_._c.jpg", "x/y/out/b.jpg"]


@pytest.mark.parametrize("where", ["{url}/files", "gs://bucket"])
@pytest.mark.parametrize("name", ["a.tif", "a.zarr", "sharded.zarr"])
def test_a_crop_fetches_only_what_it_needs(web, where, name):
    pixels = np.random.default_rng(0).integers(0, 255, (2048, 2048), np.uint8)
    os.mkdir("in")
    if name == "a.tif":
        tifffile.imwrite("in/a.tif", pixels, tile=(256, 256))
    else:
        shards = (1024, 1024) if name == "sharded.zarr" else None
        zarr.create_array(f"in/{name}", data=pixels, chunks=(256, 256), shards=shards, compressors=None)
    for key, data in tree("in").items():
        web.put(key, data)
    run(f"crop {where.format(url=web.url)}/{name} --box 100x100+1000+300 -o b.npy")
    assert np.array_equal(np.load("b.npy").squeeze(), pixels[300:400, 1000:1100])
    assert sum(size for _, size in web.sent) < pixels.size / 8


def test_an_ome_zarr_in_a_walk_and_one_of_its_levels(top):
    np.save("a.npy", np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))
    run("resize a.npy -s 32 --source-spacing 2um -o in/a.ome.zarr")
    upload(top, tree("in"))
    run("resize in -s 16 -o local")
    run(f"resize {top} -s 16 -o down")
    assert tree("down") == tree("local")
    run("resize in/a.ome.zarr/0 -s 16 -o one.ome.zarr")
    run(f"resize {top}/a.ome.zarr/0 -s 16 -o two.ome.zarr")
    assert tree("one.ome.zarr") == tree("two.ome.zarr")


def test_a_server_without_ranges_and_a_file_that_changes(web):
    pixels, stream = np.random.default_rng(0).integers(0, 255, (1100, 1100), np.uint8), io.BytesIO()
    tifffile.imwrite(stream, pixels, tile=(256, 256))
    web.put("a.tif", stream.getvalue())
    web.ranges = False
    run(f"crop {web.url}/files/a.tif --box 9x9+700+700 -o b.npy")
    assert np.array_equal(np.load("b.npy").squeeze(), pixels[700:709, 700:709])
    web.ranges, web.before_content = True, lambda: web.put("a.tif", stream.getvalue())
    failed = json.loads(run(f"crop {web.url}/files/a.tif --box 9x9+0+0 -o c.npy --json", status=1).stdout)
    assert failed["error"] == "it changed during the run"


@pytest.mark.parametrize("rest", ["--prune", "--keep-times", "--format zarr", "--scheduler local"])
def test_what_a_bucket_cannot_do_is_refused(rest):
    pictures("in", 1)
    run(f"resize in -s 20 -o s3://bucket/refused/ {rest}", status=2)
    assert os.listdir() == ["in"]


def test_tiles_and_their_annotations_in_a_bucket(top):
    pictures("in/a", 1, ".tif")
    box = {"id": 1, "image_id": 1, "bbox": [15, 5, 10, 10]}
    Path("in.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a/000.tif"}], "annotations": [box]}))
    upload(f"{top}/in", tree("in"))
    run("crop in --tile 20x30 --annotations in.json local.json -o local")

    for summary in ("2 written", "2 up to date"):
        assert summary in run(f"crop {top}/in --tile 20x30 --annotations in.json out.json -o {top}/out").stderr
        assert Path("out.json").read_text() == Path("local.json").read_text()
    assert download(f"{top}/out") == tree("local")
