import json

import pytest

from resizecli.cli.tables.boxes import read_table
from resizecli.errors import RequestError
from resizecli.ops.resize.requests import Region

CLEAN = (
    "file,x,y,width,height,name\ntrip/café.jpg,10,20,1300,200.5,Müller\nb.png,-4,5,64,48,\ntrip/café.jpg,0,0,1,2,7\n"
)
BOXES = {
    "trip/café.jpg": [(Region((10, 20), (1310, 220.5)), "Müller"), (Region((0, 0), (1, 2)), "7")],
    "b.png": [(Region((-4, 5), (60, 53)), None)],
}
SEMICOLONS = CLEAN.replace(",", ";").replace("200.5", "200,5")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / "table", **options)

    return read


def boxes(table):
    return {file: [(row.region, row.name) for row in rows] for file, rows in table.rows.items()}


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1300", "1.300"),
    "thousands commas": CLEAN.replace("1300", '"1,300"'),
    "thousands spaces": CLEAN.replace("1300", "1\N{NO-BREAK SPACE}300"),
    "quoted decimal comma": CLEAN.replace("200.5", '"200,5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": CLEAN.replace("/", "\\").replace("\n", "\r\n").encode("cp1252"),
    "old Macintosh lines": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("file,x,y,width", "File Name,X,Y,WIDTH (px)"),
    "padding": CLEAN.replace(",", " ,  "),
    "empty rows and columns": "".join(f";{line};;\n;;;\n\n" for line in SEMICOLONS.splitlines()),
    "titles": 'sep=;\n"Boxes, by file (x, y, width, height)\n\n' + SEMICOLONS,
    "joined tables": CLEAN.replace("b.png", "file,x,y,width,height,name\n./b.png"),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, form):
    assert boxes(read(SAVED[form])) == BOXES


def test_edges_depth_and_pages(read):
    rows = read("page,file,x0,y0,x1,y1,z0,z1\n2,a.tif,9,2,3,4,5,6\n\n,a.tif,1,2,3,4,,\n").rows["a.tif"]

    assert [row[:4] for row in rows] == [
        (Region((9, 2, 5), (3, 4, 6)), None, 2, 2),
        (Region((1, 2), (3, 4)), None, None, 4),
    ]


def test_a_pictures_own_size_is_not_taken_for_the_boxs(read):
    table = read("filename,width,height,depth,class,xmin,ymin,xmax,ymax\na.jpg,640,480,3,dog,1,2,3,4\n")

    assert boxes(table) == {"a.jpg": [(Region((1, 2), (3, 4)), "dog")]}


def test_fractions(read):
    table = read("file;x0;y0;x1;y1\na;0,125;0;1,000;0,500\n", normalized=True)

    assert boxes(table) == {"a": [(Region((0.125, 0), (1, 0.5), normalized=True), None)]}


HEADER = "file,x,y,width,height\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row names a `file` column"),
        (HEADER, "no boxes"),
        ("title\nfile,x,y,width\n", "row 2: the columns file, x, y, width do not make a box"),
        ("file,x,y,width,height,X\n", "row 1: two columns are called x"),
        ("file,x,y,width,height,x0,y0,x1,y1\n", "row 1: both"),
        ("file,x,y,z,width,height\n", "no depth"),
        (HEADER + "a,1,2,3,4\n\na,1,n/a,3,4\n", "row 4: y is 'n/a'"),
        (HEADER + "a,1,2,3\n", "row 2: height is empty"),
        (HEADER + "a,1,2,0,4\n", "row 2: width is 0"),
        (HEADER + "a,1,2,3,1e999\n", "row 2: height"),
        (HEADER + "a,1,5,2,3,4\n", "row 2: it has 6 cells.*decimal comma"),
        (HEADER + ",1,2,3,4\n", "row 2: its file cell is empty"),
        ("file;x;y;width;height\na;1;2;1.300;4\n", "row 2: width is '1.300', which could be"),
        ('file,x,y,width,height,name\na,1,2,3,4,"cat\nb,1,2,3,4,dog\n', "row 2: a quote is never closed"),
        (HEADER + "a,0.1,0.2,0.3,0.4\n", "--normalized"),
        ("{", "not valid JSON"),
        ('{"images": []}', "`annotations` is missing"),
        (
            '{"images": [], "annotations": [{"image_id": 4, "bbox": [1, 2, 3, 4]}]}',
            "annotation 1: no image has the id 4",
        ),
        (
            '{"images": [{"id": 1, "file_name": "a"}], "annotations": [{"image_id": 1, "bbox": [1, 2, 3]}]}',
            r"annotation 1: its bbox is \[1, 2, 3\]",
        ),
    ],
)
def test_a_doubtful_table_is_refused_by_row_and_cause(read, content, message):
    with pytest.raises(RequestError, match=f"table: .*{message}"):
        read(content)


def test_pixels_are_not_taken_for_fractions(read):
    with pytest.raises(RequestError, match="row 2: an edge is at 1310"):
        read(CLEAN, normalized=True)


def test_coco(read):
    document = {
        "images": [{"id": 7, "file_name": "a/b.jpg"}, {"id": 8, "file_name": "bare.jpg"}],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": [1.5, 2, 30, 40]},
            {"image_id": 7, "category_id": 1, "bbox": [5, 5, 0, 9]},
            {"image_id": 7, "bbox": [0, 0, 3, 3]},
        ],
    }

    table = read(json.dumps(document))

    assert boxes(table) == {"a/b.jpg": [(Region((1.5, 2), (31.5, 42)), "dog"), (Region((0, 0), (3, 3)), None)]}
    assert "annotation 2" in table.notes[0]


def test_a_label_loses_its_colour_codes_and_padding(tmp_path):
    (tmp_path / "t.csv").write_text("file,x,y,w,h,name\na.jpg,0,0,5,5,\x1b[32mcat\x1b[0m\na.jpg,0,0,5,5,cat\0\0\n")

    assert [row.name for row in read_table(tmp_path / "t.csv").rows["a.jpg"]] == ["cat", "cat"]
