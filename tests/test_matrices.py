"""The tables that a problem file names, read through one."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jumpnet as jn

NAMES = 'dimension = 3\nnames = ["A", "B", "C"]'
# Where the table, TABLE, stands in the problem.
PLACES = {
    "other": "[definitions]\ntable = TABLE",
    "correlation": "[process]\ncorrelation = TABLE",
    "defined correlation": '[definitions]\nc = TABLE\nblend = "(c + eye(d)) / 2"\n[process]\ncorrelation = "blend"',
    "outcomes": '[[process.jumps]]\nintensity = 1\nclock = "shared"\nsize = 0\n'
    'marks = { law = "discrete", values = TABLE }',
}
MATRIX = [[1, 0.25, 0.5], [0.25, 1, 0], [0.5, 0, 1]]


@pytest.fixture
def load(saved):
    def load(content, keys="", place="other", head=NAMES, name="table.csv"):
        if content is not None:
            saved(content, name)
        body = PLACES[place].replace("TABLE", f'{{ file = "{name}"{keys and ", "}{keys} }}')
        return jn.load_problem(saved(f"{head}\nhorizon = 1\n{body}\n[equation]\nterminal = 1", "problem.toml"))

    return load


@pytest.fixture
def read(load):
    def read(*arguments, **more):
        [table] = load(*arguments, **more).file.tables.values()
        return table.tolist()

    return read


@pytest.mark.parametrize("place", ["other", "correlation"])
@pytest.mark.parametrize(
    "text",
    [
        "1,0.25,0.5\n0.25,1,0\n0.5,0,1\n",
        "1;0,25;0,5\r\n0,25;1;0\r\n\r\n0,5;0;1\r\n",
        "100%,25%,50%\n25%,100%,0%\n50%,0%,100%\n",
        "Correlations\n\n,A,B,C\nA,1,0.25,0.5\nB,0.25,1,0\nC,0.5,0,1\n",
        "Correlations\n1,0.25,0.5\n0.25,1,0\n0.5,0,1\n",
        '"A","B","C"\n"A",1,0.25,0.5\n"B",0.25,1,0\n"C",0.5,0,1\n',
        "name,c,a,b\nB,0,0.25,1\nA,0.5,1,0.25\nC,1,0.5,0\n",
        "C,note,A,name,B\n0.5,checked,1,A,0.25\n1,,0.5,C,0\n0,new,0.25,B,1\n",
        "B,A,C\n1,0.25,0\n0.25,1,0.5\n0,0.5,1\n",
        "B,1,0.25,0\nA,0.25,1,0.5\nC,0,0.5,1\n",
        "Société\n\tA\tB\tC\nA\t1\t0.25\t0.5\nB\t0.25\t1\t0\nC\t0.5\t0\t1\n".encode("utf-16"),
    ],
)
def test_a_matrix_however_it_was_saved(read, text, place):
    assert read(text, place=place) == MATRIX


@pytest.mark.parametrize("place", ["correlation", "defined correlation"])
@pytest.mark.parametrize(
    "text",
    [
        "1\n0.25,1\n0.5,0,1\n",
        "1;;\n0,25;1;\n0,5;0;1\n",
        ",B,A,C\nB,1,,\nA,0.25,1,\nC,0,0.5,1\n",
        ",A,B,C\nA,1,0.25,0.5\nB,,1,0\nC,,,1\n",
        "1,0.25,0.5\n,1,0\n,,1\n",
    ],
)
def test_half_a_correlation_matrix_is_mirrored(read, text, place):
    assert read(text, place=place) == MATRIX


def test_another_triangle_may_be_a_cholesky_factor_and_is_not_mirrored(read):
    with pytest.raises(jn.InputError, match="column 2: is empty"):
        read("1,,\n0.25,1,\n0.5,0,1\n")


@pytest.mark.parametrize("labels", [None, ["AAPL", "MSFT", "IBM"], [7203, 6758, 9984]])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_what_pandas_writes_is_read_in_order_if_the_coordinates_have_no_names(read, tmp_path, labels, suffix):
    frame = pd.DataFrame(MATRIX, labels, labels)
    if suffix == "parquet":
        pl.DataFrame(
            {"__index_level_0__": list(frame.index)} | {str(k): list(v) for k, v in frame.items()}
        ).write_parquet(tmp_path / "t.parquet")
    else:
        (frame.to_csv if suffix == "csv" else frame.to_excel)(tmp_path / f"t.{suffix}")
    assert read(None, place="correlation", head="dimension = 3", name=f"t.{suffix}") == MATRIX


def test_a_header_alone_orders_both_axes_of_a_covariance_but_not_the_rows_of_outcomes(read):
    text, head = "B,A\n.09,.01\n.01,.04\n", 'dimension = 2\nnames = ["A", "B"]'
    assert read(text, head=head) == [[0.04, 0.01], [0.01, 0.09]]
    assert read(text, head=head, place="outcomes") == [[0.01, 0.09], [0.04, 0.01]]
    assert read(",F1,F2\nB,.1,.2\nA,.3,.4\n", head=head) == [[0.3, 0.4], [0.1, 0.2]]
    with pytest.raises(jn.InputError, match="its rows have no labels"):
        read("B,A\n.1,.2\n.3,.4\n", head=head)


@given(st.permutations(range(3)), st.permutations(range(3)))
def test_labelled_axes_may_come_in_any_order(tmp_path_factory, rows, columns):
    folder = tmp_path_factory.mktemp("order")
    matrix = np.arange(9).reshape(3, 3) / 8
    pd.DataFrame(matrix, [*"ABC"], [*"ABC"]).iloc[rows, columns].to_csv(folder / "m.csv")
    (folder / "p.toml").write_text(f'{NAMES}\nhorizon = 1\nequation.terminal = 1\nprocess.diffusion.file = "m.csv"')
    assert (jn.load_problem(folder / "p.toml").diffusion == matrix).all()


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("12.5\n3\n", ""),
        ("# Exported: 2024-05-01\n# Source: desk\n12.5\n3\n", ""),
        ("# Exported: 2024-05-01\nid,# of euros\na,12.5\nb,3\n", ""),
        ("Claims of 2024\namount\n12.5\n\n3\n", ""),
        ("id;date;amount\na;2024-01-05;12,5\nb;01.02.2024;3\n", ""),
        ("id,date,amount\na,5-Jan-24,12.5\nb,1 February 2024,3\n", ""),
        (",amount\n0,12.5\n1,3\n", ""),
        (",0\n0,12.5\n1,3\n", ""),
        ("Schäden in €\r\n12.5\r\n3\r\n".encode("cp1252"), ""),
        ("2024\n12.5\n3\n", "header = true"),
        ("Claims\n2024\n12.5\n3\n", "header = 2"),
        ("Claims\n2024\n12.5\n3\n", 'columns = ["2024"]'),
        ("year,amount\n2023,12.5\n2024,3\n", 'columns = ["Amount"]'),
        ("1,12.5,P-17\n2,3,\n", "columns = [2]"),
        ("a,12.5\nb,3\nSumme,15.5\n", "total = true"),
        ("year,amount\n2023,12.5\n2024,3\nTotal,15.5\n", 'total = true, columns = ["amount"]'),
    ],
)
def test_claims(read, text, keys):
    assert read(text, keys, "outcomes", "dimension = 1") == [[12.5], [3]]


@pytest.mark.parametrize(
    "last",
    [
        "Total:,400",
        "Subtotal,400",
        "Summe,400",
        ",400",
        "Average,133.33",
        "x,133",
        "Ø,133.33333333333",
        "S,400\nM,133.3",
    ],
)
def test_a_last_row_that_sums_up_the_others_needs_a_word(read, last):
    text = f"a,100\nb,200\nc,100\n{last}\n"
    with pytest.raises(jn.InputError, match=r"table.csv may be a total.*total = true.*total = false"):
        read(text, place="outcomes")
    assert read(text, "total = false", "outcomes")[:4] == [[100], [200], [100], [float(last.split()[0].split(",")[1])]]


@given(
    st.lists(st.floats(1, 1e6), min_size=2, max_size=40), st.sampled_from([np.sum, np.mean]), st.sampled_from([2, 9])
)
def test_a_total_is_found_however_it_was_rounded(tmp_path_factory, claims, summary, decimals):
    folder = tmp_path_factory.mktemp("total")
    claims = [*claims, 2 * max(claims)]
    (folder / "c.csv").write_text("".join(f"{value:.{decimals}f}\n" for value in [*claims, summary(claims)]))
    (folder / "p.toml").write_text('dimension = 1\nhorizon = 1\nequation.terminal = 1\ndefinitions.c.file = "c.csv"')
    with pytest.raises(jn.InputError, match="may be a total"):
        jn.load_problem(folder / "p.toml")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("5\n5\n5\n", "outcomes"),
        ("100\n200\n300\n400\n", "outcomes"),
        ("1\n4\n2\n", "outcomes"),
        ("1200\n340\n5600\n", "outcomes"),
        ("0.1\n0.2\n0.3\n", "other"),
        ("0\n0.5\n1\n2\n", "other"),
    ],
)
def test_plain_numbers_raise_no_doubt(read, text, place):
    assert read(text, place=place) == [[float(line)] for line in text.split()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2024\n100\n250\n", "header = true or header = false, and columns"),
        ("0\n100.5\n250\n", "header = true"),
        ("7203,6758\n0.01,0.02\n0.04,-0.01\n", "header = true"),
        ("id,2024\na,100\nb,250\n", "header = true"),
        ("0,1\n0.5,0.25\n", "header = true"),
        (",100,110\n90,110,100\n95,105,99\n", "header = true"),
        ("claim\n1200 euros\n200\n", "header = 2"),
        ("claim\nabout 12.5\n200\n", "header = 2"),
        ("id,amount\na,offen\nb,250\n", "line 2 .*header = 2"),
        ("amount\nn.a.\n250\n", "'n.a.' is not"),
        ("Motor claims,\nid,2024\na,3500\nb,800\n", "header = 2"),
        ("Motor claims\n\n2024\n3500\n800\n", "header = 3"),
        ("Motor,100\nMotor,250\nMotor Total,350\nFire,20\n", "'Motor Total' in .* may be a total"),
        ("a,12\nb,25\nc,40\nMittel,26\n", "row 4, the sum or the mean"),
        ("a,100\nb,250\nc,410\nSumme,760\nAnzahl,3\n", "row 4, the sum or the mean"),
        ("a,100\nb,250\nc,410\nMean,253.33\nStd,155.03\n", "'Mean' in .* may be a total"),
        ("claim,amount\n10231,100\n10007,250\n", r'columns = \["amount"\]'),
        ("vol\n20,5%\n30,2%\n", "decimal commas"),
        ("year,amount\n2021,100\n2021,250\n2019,70\n", r'columns = \["amount"\]'),
        ("amount,year\n100,2021\n250,2020\n", r'columns = \["amount"\]'),
        ("1,100.5\n2,250\n3,70\n", r"columns = \[2\]"),
        ("policy,amount\n10234,100\n10240,250\n", r'columns = \["amount"\]'),
        ("fire,flood,Total\n1.5,2,3.5\n2,2,4\n", r'columns = \["fire", "flood"\]'),
        ("id,amount\na,1\nSubtotal,1\nb,5\n", "'Subtotal' in .* may be a total"),
        ("id,amount\na,\nb,200\n", r"row 1 \(line 2\), column 2: is empty"),
        ("a,2024-01-05,\nb,2024-01-06,200\n", "line 1 .*header = true"),
        ("n/a,0.25,0.5\n0.25,1,0\n0.5,0,1\n", "'n/a' is not"),
        (",0.25,0.5\n0.25,1,0\n0.5,0,1\n", "header = true"),
        ("1,0.2\n0.2,\n", r"row 2 \(line 2\), column 2: is empty"),
        ("A,B\n1.5,\n2.5,\n", "column 2 .*can leave it out.*is empty"),
        ("1\0,2\n", "not text"),
        ("claim\nmany\n", "holds no plain numbers$"),
        ("12o\n3\n4\n", "'12o' is not"),
        ("claim\n(100)\n200\n", r"'\(100\)' is not"),
        ("A,B\nTBD,TBD\n1,2\n", "'TBD' is not"),
        ("id,amount\n1,1200 euros\n2,30 euros\n", "'1200 euros' is not"),
        ("A,B\n0.5,1/3\n0.25,2/3\n", "'1/3' is not"),
        ("1200,50\n340,05\n", "decimal commas"),
        ("amount\n#N/A N/A\n3\n", "'#N/A N/A' is not"),
        ("#DIV/0!\n3\n4\n", "'#DIV/0!' is not"),
        ("N/A\n3\n4\n", "'N/A' is not"),
        ("amount\n1,5\n22,5\n", "decimal commas"),
    ],
)
def test_doubtful_claims_are_refused_with_the_file_and_the_cure(read, text, message):
    with pytest.raises(jn.InputError, match=message) as refusal:
        read(text, place="outcomes", head="dimension = 1")
    assert "table.csv" in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        'amount\n"1,200.5"\n"2,000,000"\n7.25',
        "id;amount\na;1.200,5\nb;2.000.000\nc;7,25",
        "1'200.5\n2\xa0000\xa0000\n7.25",
    ],
)
def test_marks_between_thousands_are_read_where_they_can_be_nothing_else(read, text):
    assert read(text, place="outcomes") == [[1200.5], [2e6], [7.25]]


@pytest.mark.parametrize(
    "rest", ["Summe,760\nMittel,253.33", ",760\nSource: the claims system,", "Subtotal,760\nd,20\nTotal,780"]
)
def test_a_second_total_is_found_behind_the_one_that_is_left_out(read, rest):
    with pytest.raises(jn.InputError, match="may be a total too"):
        read(f"no,amount\n1,100\n2,250\n3,410\n{rest}\n", 'total = true, columns = ["amount"]', "outcomes")


def test_a_true_total_shows_that_the_other_rows_are_data(read):
    assert read("Fire,100\nFlood,200\nTotal loss,300\nTotal,600\n", "total = true", "outcomes") == [[100], [200], [300]]


@pytest.mark.parametrize(
    ("text", "keys", "numbers"),
    [
        ("t,rate\n.5,.02\n1,.03\n2,.04\n", "", [[0.5, 0.02], [1, 0.03], [2, 0.04]]),
        (",B,A\nspot,100,50\nvol,.3,.2\n", "", [[50, 100], [0.2, 0.3]]),
        ("K,3M,1Y\n90,.22,.2\n100,.23,.21\n", "", [[0.22, 0.2], [0.23, 0.21]]),
        ("K,3M,1Y\n90,.22,.2\n100,.23,.21\n", 'axis = "columns"', [[0.25], [1]]),
        ("code,vol\n7203,.3\n6758,.2\n", 'rows = ["6758", "7203"]', [[0.2], [0.3]]),
        ("ticker,7203,6758\n7203,4,1\n6758,1,9\n", 'columns = ["6758", "7203"]', [[9, 1], [1, 4]]),
    ],
)
def test_an_axis_that_only_happens_to_have_the_problems_dimension(read, text, keys, numbers):
    assert read(text, keys, head='dimension = 2\nnames = ["A", "B"]') == numbers


def test_a_coordinate_may_have_the_name_of_a_missing_value(read):
    assert read("NA,INF\n.1,.2\n", head='dimension = 2\nnames = ["INF", "NA"]') == [[0.2, 0.1]]


def test_a_year_can_be_said_to_be_a_claim(read):
    assert read("2024\n100\n250\n", "header = false", "outcomes") == [[2024], [100], [250]]


BLOOMBERG = "B US Equity,0.3\nA US Equity,0.2\nC US Equity,0.4\n"


@pytest.mark.parametrize(
    ("text", "head", "key"),
    [
        (BLOOMBERG, NAMES, "rows"),
        ("vol,ticker\n0.3,B US\n0.2,A US\n0.4,C US\n", NAMES, "rows"),
        ("name,vol\nB,.3\nA,.2\nA,.1\n", NAMES, "rows"),
        ("name,vol\nB,.3\nA,.2\n,.1\n", NAMES, "rows"),
        ("name,vol\nB,.3\nA,.2\nC,.1\nPortfolio,.14\n", NAMES, "rows"),
        ("Apple,Boeing,Cisco\n.1,.2,.4\n.3,.2,.1\n", NAMES, "columns"),
        ("x2,x1,x4\n0.3,0.2,0.4\n", "dimension = 3", "columns"),
        (",A,Q,C\nA,1,0,0\nQ,0,1,0\nC,0,0,1\n", NAMES, "columns"),
    ],
)
def test_labels_that_are_not_the_coordinates_are_refused(read, text, head, key):
    with pytest.raises(jn.InputError, match=rf"table.csv are not the coordinates .* {key} = "):
        read(text, head=head)


def test_the_problem_can_say_which_labels_it_means(read):
    assert read(BLOOMBERG, 'rows = ["A US Equity", "B US Equity", "C US Equity"]') == [[0.2], [0.3], [0.4]]
    text = ",q,s,p,r\nq,1,,,\ns,0.1,1,,\np,0.25,0.1,1,\nr,0,0.1,0.5,1\n"
    assert read(text, 'columns = ["p", "q", "r"]', "correlation") == MATRIX
    text = "6758,7203,9984\n1,0.25,0\n0.25,1,0.5\n0,0.5,1\n"
    assert read(text, 'header = true, columns = ["7203", "6758", "9984"]', "correlation") == MATRIX


def test_two_tables_may_not_order_unnamed_coordinates_differently(saved):
    saved("MSFT,0.3\nAAPL,0.2\n", "vols.csv")
    saved("AAPL,MSFT\n0.01,0.02\n", "drifts.csv")
    text = "dimension = 2\nhorizon = 1\nequation.terminal = 1\n[process]\n"
    text += 'drift.file = "drifts.csv"\ndiffusion.file = "vols.csv"'
    with pytest.raises(jn.InputError, match="same labels in different orders"):
        jn.load_problem(saved(text, "p.toml"))
    assert jn.load_problem(saved(f'names = ["AAPL", "MSFT"]\n{text}', "p.toml")).diffusion.tolist() == [0.2, 0.3]


def test_tenors_are_labels_unless_their_column_is_named(read):
    curve = "tenor,rate\n1W,3%\n6M,3.5%\n2Y,4.1%\n"
    assert read(curve) == [[0.03], [0.035], [0.041]]
    np.testing.assert_allclose(read(curve, 'columns = ["tenor"]'), [[7 / 365], [0.5], [2]])
    with pytest.raises(jn.InputError, match="'1.5M' is not"):
        read("notional\n1.5M\n2.5M\n", 'columns = ["notional"]')
    with pytest.raises(jn.InputError, match="'3M' is not"):
        read("amount\n3M\n12M\n", 'columns = ["amount"]', "outcomes")


@pytest.mark.parametrize("corner", ["", "T"])
@pytest.mark.parametrize("times", [("0.5", "1"), ("6M", "1Y")])
def test_a_surface_has_both_axes_at_hand(read, corner, times):
    text = f"Local volatility\n{corner},80,100,120\n{times[0]},25%,20%,18%\n{times[1]},24%,21%,19%\n"
    assert read(text, head="dimension = 1") == [[0.25, 0.2, 0.18], [0.24, 0.21, 0.19]]
    assert read(text, 'axis = "rows"', head="dimension = 1") == [[0.5], [1]]
    assert read(text, 'axis = "columns"', head="dimension = 1") == [[80], [100], [120]]


def test_a_sheet_of_notes_is_skipped_and_several_of_numbers_need_a_choice(read):
    sheets = {"Notes": [["From the desk", datetime.date(2024, 5, 1)]], "Base": MATRIX}
    assert read(sheets, name="t.xlsx") == MATRIX
    sheets["Stress"] = [[0.5]]
    assert read(sheets, 'sheet = "Stress"', name="t.xlsx") == [[0.5]]
    with pytest.raises(jn.InputError, match=r'\(Base, Stress\); choose with sheet = "'):
        read(sheets, name="t.xlsx")


def test_each_sheet_of_one_workbook_has_its_own_use(saved):
    saved({"Claims": [[100], [250], [70], [420]], "Matrix": [[1], [0.5, 1]]}, "book.xlsx")
    text = """dimension = 2\nhorizon = 1\nequation.terminal = 1\n[[process.jumps]]\nintensity = 1\nclock = "own"
    marks = { law = "discrete", values = { file = "book.xlsx", sheet = "Claims" } }
    [region]\nlaw = "normal"\nmean = 0\nstd = 1\ncorrelation = { file = "book.xlsx", sheet = "Matrix" }"""
    with pytest.raises(jn.InputError, match="may be a total"):
        jn.load_problem(saved(text, "p.toml"))
    problem = jn.load_problem(saved(text.replace('"Claims"', '"Claims", total = true'), "p.toml"))
    assert [table.tolist() for table in problem.file.tables.values()] == [[[100], [250], [70]], [[1, 0.5], [0.5, 1]]]


def test_a_formula_that_was_never_run_is_no_empty_row(read):
    with pytest.raises(jn.InputError, match=r"row 2 .*'=A2\*2' is a formula"):
        read([["claim"], [100], ["=A2*2"], [300]], name="claims.xlsx")
    with pytest.raises(jn.InputError, match="several sheets"):
        read({"Claims": [["amount"], ["=100*1.1"]], "Notes": [["Inflation", 1.1]]}, name="claims.xlsx")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('column = ["a"]', "definitions.table.column: unknown key for a table; did you mean 'columns'"),
        ('columns = "a"', "columns: must be a list of names"),
        ("columns = [0]", "places from 1"),
        ("columns = [7203]", "no column number 7203; a name goes in quotes"),
        ('columns = ["amont"]', "none of the columns of .* are labelled 'amont'; did you mean 'amount'"),
        ('total = "yes"', "total: must be true or false"),
        ("header = 9", "nothing on line 9"),
        ('sheet = "a"', "is not an .xlsx workbook"),
        ('axis = "rows"', "have no labels"),
    ],
)
def test_wrong_keys(read, keys, message):
    with pytest.raises(jn.InputError, match=message):
        read("amount\n1.5\n4\n", keys)


def correlation_of_rank(size, rank, seed):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(size, rank + 1)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("size", "rank"), [(8, 3), (30, 10), (100, 30)])
def test_a_correlation_that_rounding_spoilt_is_mended_with_a_note(load, size, rank, seed):
    exact = correlation_of_rank(size, rank, seed)
    rounded = exact.round(2)
    text = "\n".join(",".join(map(str, row)) for row in rounded)
    with pytest.warns(jn.InputWarning, match="process.correlation: .* nearest valid matrix"):
        mended = load(text, place="correlation", head=f"dimension = {size}").correlation
    assert np.linalg.eigvalsh(rounded)[0] < -1e-3
    assert np.linalg.eigvalsh(mended)[0] > -1e-12
    assert np.abs(mended - rounded).max() <= 0.005
    # The matrix before rounding is valid too, so the nearest one can be no further.
    assert np.linalg.norm(mended - rounded) <= np.linalg.norm(exact - rounded)


def test_laws_are_mended_too_and_a_matrix_that_is_far_from_valid_is_not():
    law = jn.Normal(0, 1, correlation_of_rank(8, 3, 0).round(2))
    with pytest.warns(jn.InputWarning) as notes:
        jn.Problem(8, 1, 0, jumps=[jn.Jump(1, law, clock="shared")], region=jn.Region(law))
    assert [str(note.message).split(":")[0] for note in notes] == [
        "process.jumps[0].marks.correlation",
        "region.correlation",
    ]
    with warnings.catch_warnings(action="error"), pytest.raises(jn.InputError, match=r"negative eigenvalue -0\.014"):
        jn.Problem(3, 1, 0, correlation=np.eye(3) * 1.507 - 0.507)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_problem_file_in_any_encoding(saved, encoding):
    text = (
        '# Société Générale, in €\r\ndimension = 1\r\nhorizon = 1\r\nnames = ["Zürich"]\r\nequation.terminal = "Zürich"'
    )
    problem = jn.load_problem(saved(text.encode(encoding), "p.toml"))
    assert (problem.domain.names, problem.file.text[:25]) == (("Zürich",), "# Société Générale, in €\n")
