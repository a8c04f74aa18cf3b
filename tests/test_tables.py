import datetime

import numpy as np
import openpyxl
import polars as pl
import pytest

from jumpnet import InputError
from jumpnet._files.matrices import read_numbers
from jumpnet._files.tables import read_points

COLUMNS, POINTS = ("t", "x1", "x2"), [[0.5, 100.25, 90], [0, 101, -0.5]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        if name.endswith(".xlsx"):
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "t,x1,x2\n0.5,100.25,90\n0,101,-0.5",
        "\ufefft,x1,x2\r\n0.5,100.25,90\r\n0,101,-0.5\r\n",
        "t\tx1\tx2\r0.5\t100.25\t90\r0\t101\t-0.5\r",
        "x^2,t,x1,x2\n1,0.5,100.25,90\n4,0,101,-0.5\n",
        "t;x1;x2\n0,5;100,25;90\n0;101;-0,5\n",
        ' X2 , T , x1\n 90 , 0.5,"100.25"\n\u22120.5,0,1.01E+02\n',
        "Spots, as of today\n\nt,x1,x2,,\n\n0.5,100.25,90,,\n,,,,\n0,101,-0.5,,\n\n",
        ',t,x1,x2,note\n0,0.5,100.25,90,"a;b, Inc\n12, High St, Leeds, UK, x"\n1,0,101,-0.5,\n',
    ],
)
def test_points_however_they_were_saved(saved, text):
    assert read_points(saved(text), COLUMNS).points.tolist() == POINTS


def test_points_from_a_workbook_and_from_parquet(saved, tmp_path):
    assert read_points(saved([["Title"], [], COLUMNS, *POINTS], "t.xlsx"), COLUMNS).points.tolist() == POINTS
    pl.DataFrame(POINTS, COLUMNS, orient="row", strict=False).write_parquet(tmp_path / "t.parquet")
    assert read_points(tmp_path / "t.parquet", COLUMNS).points.tolist() == POINTS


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
        ("t,x1\n0,1\n", "no column x2"),
        ("t,x1,x2,X1\n0,1,2,3\n", "x1 appears twice"),
        ("", "is empty"),
        ("t,x1,x2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_points_are_refused_by_row_and_column(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_points(saved(content), COLUMNS)


def test_other_columns_come_back_and_text_stays_text(saved, tmp_path):
    table = read_points(saved('id,t,x1,x2,=note\n007,0.50,1,2,=1+1\n-1.50,0,-1,2,"a,""b"""\n'), COLUMNS)
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        table.write(["u"], np.array([[1.5], [2]]), tmp_path / name)
    assert (
        tmp_path / "out.csv"
    ).read_text() == 'id,t,x1,x2,\'=note,u\n007,0.50,1,2,\'=1+1,1.5\n-1.50,0,-1,2,"a,""b""",2.0\n'
    row = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in row[::4]] == [("007", "s"), ("=1+1", "s")]
    assert pl.read_parquet(tmp_path / "out.parquet").row(0) == ("007", 0.5, 1, 2, "=1+1", 1.5)


def test_a_workbook_keeps_the_types_of_its_other_columns(saved, tmp_path):
    rows = [["day", *COLUMNS, "amount", "code"], [datetime.datetime(2024, 5, 1), 0, 1, 2, 2.5, "007"], [None, 0, 1, 2]]
    read_points(saved([["Title"], *rows], "in.xlsx"), COLUMNS).write(["u"], np.ones((2, 1)), tmp_path / "out.xlsx")
    _, first, second = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert (first, second) == ((*rows[1], 1), (*rows[2], None, None, 1))


def test_a_formula_that_was_never_run_is_no_empty_row(saved):
    with pytest.raises(InputError, match=r"row 2 .*'=A2\*2' is not"):
        read_numbers(saved([["claim"], [100], ["=A2*2"], [300]], "claims.xlsx"))


def test_parquet_columns_are_read_by_their_type(tmp_path):
    path, day = tmp_path / "table.parquet", [datetime.date(2024, 5, 1)]
    columns = {"t": [0.5], "x1": pl.Series(["1.5"], dtype=pl.Categorical), "x2": [2], "result 0": [2**62 + 1]}
    pl.DataFrame(columns).write_parquet(path)
    read_points(path, COLUMNS).write(["u"], np.ones((1, 1)), tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == (0.5, 1.5, 2, str(2**62 + 1), 1)
    for wrong in (day, [datetime.timedelta(30)], [[1.0]], [True]):
        pl.DataFrame(columns | {"t": wrong}).write_parquet(path)
        with pytest.raises(InputError, match=r"column t: holds \w+ values"):
            read_points(path, COLUMNS)
    pl.DataFrame({"a": ["0.1"], "name": ["A"], "b": ["2e-1"], "__index_level_0__": day}).write_parquet(path)
    assert read_numbers(path).tolist() == [[0.1, 0.2]]


MATRIX = [[1, 0.25, 0.5], [0.25, 1, 0], [0.5, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "1,0.25,0.5\n0.25,1,0\n0.5,0,1\n",
        "1;0,25;0,5\r\n0,25;1;0\r\n\r\n0,5;0;1\r\n",
        "Correlations\n\n,A,B,C\nA,1,0.25,0.5\nB,0.25,1,0\nC,0.5,0,1\n",
        ",0,1,2\n0,1,0.25,0.5\n1,0.25,1,0\n2,0.5,0,1\n",
        "name,c,a,b\nB,0,0.25,1\nA,0.5,1,0.25\nC,1,0.5,0\n",
        "C,note,A,name,B\n0.5,checked,1,A,0.25\n1,,0.5,C,0\n0,new,0.25,B,1\n",
        "B,A,C\n1,0.25,0\n0.25,1,0.5\n0,0.5,1\n",
    ],
)
def test_a_matrix_however_it_was_saved(saved, text):
    assert read_numbers(saved(text), ["A", "B", "C"]).tolist() == MATRIX


@pytest.mark.parametrize(
    "text",
    ["12.5\n3\n", "Claims of 2024\namount\n12.5\n\n3\n", "id;date;amount\na;2024-01-05;12,5\nb;2024-02-01;3\n"],
)
def test_claims(saved, text):
    assert read_numbers(saved(text)).tolist() == [[12.5], [3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0.2\n0.2,\n", r"row 2 \(line 2\), column 2: is empty"),
        ("id,amount\na,1\nb,2\nTotal,3\n", "'total' would be read as data"),
        ("A,B\n1.5,\n2.5,\n", "column 'B' is empty"),
        ("1\0,2\n", "NUL"),
        ("12o\n3\n4\n", "'12o' is not"),
        ("claim\n(100)\n200\n", r"'\(100\)' is not"),
        ("A,B\nTBD,TBD\n1,2\n", "'TBD' is not"),
        ("claim\n1200 euros\n200\n", "header or a broken number"),
        ("claim\nabout 12.5\n200\n", "header or a broken number"),
        ("id,amount\n1,1200 euros\n2,30 euros\n", "'1200 euros' is not"),
        ("A,B\n0.5,1/3\n0.25,2/3\n", "'1/3' is not"),
        ("1200,50\n340,05\n", "decimal commas"),
        ("N/A\n3\n4\n", "'N/A' is not"),
        ("amount\n1,5\n22,5\n", "decimal commas"),
        ("0,1\n0.5,0.25\n", "header or data"),
        (",A,Q,C\nA,1,0,0\nQ,0,1,0\nC,0,0,1\n", "but not b"),
    ],
)
def test_bad_matrices(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_numbers(saved(text), ["A", "B", "C"])
