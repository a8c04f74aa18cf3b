import csv
import datetime
import io
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from jumpnet import InputError
from jumpnet._io.tables.point_table import read_points
from jumpnet._io.tables.results import Results
from jumpnet._problem.region import Domain

COLUMNS, POINTS = ("t", "x1", "x2"), [[0.5, 100.25, 90], [0, 101, -0.5]]
DOMAIN = Domain(COLUMNS[1:], 1, {}, None, (0, 1))


def write(table, values, path):
    Results(table, ["u"], path).write(np.array(values, float))


@pytest.mark.parametrize(
    "text",
    [
        "t,x1,x2\n0.5,100.25,90\n0,101,-0.5",
        "\ufefft,x1,x2\r\n0.5,100.25,90\r\n0,101,-0.5\r\n",
        "t\tx1\tx2\r0.5\t100.25\t90\r0\t101\t-0.5\r",
        "t,x1,x2\n50%,10025 %,90\n0%,101,-50%\n",
        "t;x1;x2\n50,0 %;100,25;90\n0;101;-0,5\n",
        't;x1;x2;note\n0,5;100,25;90;"a"",;"\n0;101;-0,5;\',\'\n',
        "As of,2024\nt,x1,x2\n0.5,100.25,90\n0,101,-0.5",
        "sep=;\nt;x1;x2\n0,5;100,25;90\n0;101;-0,5\n",
        "x^2,t,x1,x2\n1,0.5,100.25,90\n4,0,101,-0.5\n",
        "t;x1;x2\n0,5;100,25;90\n0;101;-0,5\n",
        ' X2 , T , x1\n 90 , 0.5,"100.25"\n\u22120.5,0,1.01E+02\n',
        "Spots, as of today\n\nt,x1,x2,,\n\n0.5,100.25,90,,\n,,,,\n0,101,-0.5,,\n\n",
        ',t,x1,x2,note\n0,0.5,100.25,90,"a;b, Inc\n12, High St, Leeds, UK, x"\n1,0,101,-0.5,\n',
    ],
)
def test_points_however_they_were_saved(saved, text):
    assert read_points(saved(text), DOMAIN).points.tolist() == POINTS


def test_points_from_a_workbook_and_from_parquet(saved, tmp_path):
    assert read_points(saved([["Title"], [], COLUMNS, *POINTS], "t.xlsx"), DOMAIN).points.tolist() == POINTS
    pl.DataFrame(POINTS, COLUMNS, orient="row", strict=False).write_parquet(tmp_path / "t.parquet")
    assert read_points(tmp_path / "t.parquet", DOMAIN).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,x1,x2\n0,1,2\n\n0,,2\n", r"row 2 \(line 4\), column x1: is empty"),
        ("t,x1,x2\n0,1,2\n0,1\n", "row 2 .*column x2: is empty"),
        ("t,x1,x2\n0,1,abc\n", "column x2: 'abc' is not"),
        ("t,x1,x2\n0,nan,1\n", "column x1: 'nan' is not"),
        ("t,x1,x2\n0,1,2\n0,5,1,2\n", "row 2 .*more cells"),
        ('t,x1,x2\n0,"1,234",2\n', "thousands"),
        ("t;x1;x2\n0,5;1.234;2\n", "mixed"),
        pytest.param("t,x1,x2\n" + "0,1,2\n" * 50 + "0,1,2,,,,7\n", "row 51 .*more cells", id="a late, long row"),
        ('t,x1,x2,note\n0,1,2,"\n0,3,4,b\n0,5,6,"\n', "line 2: a quote"),
        ('desk,t,x1,x2\nA,0,1,2\n",0,3,4\n",0,5,6\n', "line 3: a quote"),
        ("id,t,x1,x2\na,0,1,2\nb,0.5,3,4\nTotal,0.5,4,6\n", "row 3 .*it is the total"),
        ('t,x1,x2\n0,"1,234.5","1,234"\n', "mixed"),
        ("t,x1\n0,1\n", "no column x2"),
        ("t,x1,x2,X1\n0,1,2,3\n", "x1 appears twice"),
        ("", "is empty"),
        (b"\xd0\xcf\x11\xe0\0\0", "it is not text"),
        ("0,1,2\n0.5,1,2\nt,x1,x2\n1,1,2\n", "line 1: this point stands above the header, which is on line 3"),
        ("Spots\n0,1,\nt,x1,x2\n", "line 2: this point stands above"),
        ('t,x1,x2,note\n0,1,2,"open\n0,3,4,b\n0,5,6,c\n', "line 2: a quote"),
    ],
)
def test_bad_points_are_refused_by_row_and_column(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_points(saved(content), DOMAIN)


def test_other_columns_come_back_and_text_stays_text(saved, tmp_path):
    table = read_points(saved('id,t,x1,x2,=note\n007,0.50,1,2,=1+1\n-1.50,0,-1,2,"a,""b"""\n'), DOMAIN)
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        write(table, [[1.5], [2]], tmp_path / name)
    assert (
        tmp_path / "out.csv"
    ).read_text() == 'id,t,x1,x2,\'=note,u\n007,0.50,1,2,\'=1+1,1.5\n-1.50,0,-1,2,"a,""b""",2.0\n'
    row = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in row[::4]] == [("007", "s"), ("=1+1", "s")]
    assert pl.read_parquet(tmp_path / "out.parquet").row(0) == ("007", 0.5, 1, 2, "=1+1", 1.5)


def test_a_workbook_keeps_the_types_of_its_other_columns(saved, tmp_path):
    rows = [["day", *COLUMNS, "amount", "code"], [datetime.datetime(2024, 5, 1), 0, 1, 2, 2.5, "007"], [None, 0, 1, 2]]
    write(read_points(saved([["Title"], *rows], "in.xlsx"), DOMAIN), [[1], [1]], tmp_path / "out.xlsx")
    _, first, second = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert (first, second) == ((*rows[1], 1), (*rows[2], None, None, 1))


def test_a_formula_counts_only_once_a_spreadsheet_has_run_it(saved, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "stored zero.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, COLUMNS)
        sheet.write_row(1, 0, ["=180/360", 1, 2])
    for unrun in (path, saved([COLUMNS, ["=180/360", 1, 2]], "no value.xlsx")):
        with pytest.raises(InputError, match="column t: '=180/360' is a formula that was never run"):
            read_points(unrun, DOMAIN)
    with zipfile.ZipFile(path) as before, zipfile.ZipFile(tmp_path / "run.xlsx", "w") as after:
        for name in before.namelist():
            after.writestr(
                name, before.read(name).replace(b' fullCalcOnLoad="1"', b"").replace(b"</f><v>0", b"</f><v>0.5")
            )
    assert read_points(tmp_path / "run.xlsx", DOMAIN).points.tolist() == [[0.5, 1, 2]]


def test_the_sheet_with_the_columns_is_read_and_several_need_a_choice(saved):
    sheets = {"Notes": [["t", "is in years"], ["version", 3]], "Empty": [], "Base": [COLUMNS, *POINTS]}
    assert read_points(saved(sheets, "t.xlsx"), DOMAIN).points.tolist() == POINTS
    path = saved(sheets | {"Stress": [COLUMNS, [0, 1, 2]]}, "t.xlsx")
    assert read_points(path, DOMAIN, "Stress").points.tolist() == [[0, 1, 2]]
    with pytest.raises(InputError, match=r"could be meant \(Base, Stress\); choose with --sheet"):
        read_points(path, DOMAIN)
    with pytest.raises(InputError, match="no sheet 'base'; did you mean 'Base'"):
        read_points(path, DOMAIN, "base")


@given(
    notes=st.lists(st.text("aZ5 ,;\"'é€°±ßÜ“—", min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    separator=st.sampled_from(",;\t"),
)
def test_text_comes_through_any_encoding_and_dialect(tmp_path_factory, notes, encoding, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([[*COLUMNS, "note é"], *([0, 1, 2, note] for note in notes)])
    path = tmp_path_factory.mktemp("text") / "points.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert read_points(path, DOMAIN).cells[:, 3].to_list() == notes


@pytest.mark.parametrize("notes", [['5" pipe', "plain"], ['5" pipe', '3" pipe'], ['pipe 5"', 'a "b" c']])
def test_a_quote_inside_a_cell_is_text(saved, notes):
    table = read_points(saved(f"note,t,x1,x2\n{notes[0]},0.5,100.25,90\n{notes[1]},0,101,-0.5\n"), DOMAIN)
    assert (table.points.tolist(), table.cells[:, 0].to_list()) == (POINTS, notes)


def test_the_suffix_gives_the_format_or_is_refused(saved, tmp_path):
    table = read_points(saved("t,x1,x2\n12.3%,1,2\n"), DOMAIN)
    write(table, [[3]], tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text() == "t\tx1\tx2\tu\n0.123\t1\t2\t3.0\n"
    for name in ("out.xls", "out.json", "out.csv.gz"):
        with pytest.raises(InputError, match="must end in .csv or"):
            write(table, [[3]], tmp_path / name)


def test_parquet_columns_are_read_by_their_type(tmp_path):
    path, day = tmp_path / "table.parquet", [datetime.date(2024, 5, 1)]
    columns = {"t": [0.5], "x1": pl.Series(["1.5"], dtype=pl.Categorical), "x2": [2], "result 0": [2**62 + 1]}
    pl.DataFrame(columns).write_parquet(path)
    write(read_points(path, DOMAIN), [[1]], tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == (0.5, 1.5, 2, str(2**62 + 1), 1)
    for wrong in (day, [datetime.timedelta(30)], [[1.0]], [True]):
        pl.DataFrame(columns | {"t": wrong}).write_parquet(path)
        with pytest.raises(InputError, match=r"column t: holds \w+ values"):
            read_points(path, DOMAIN)
