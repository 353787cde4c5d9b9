import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kingbase_mcp.render.files import Csv, JsonLines


@pytest.mark.parametrize(
    ("value", "field"),
    [
        (None, ""),
        ("", '""'),
        ("NULL", "NULL"),
        ("张三", "张三"),
        ('a"b,c\n', '"a""b,c\n"'),
        (" a ", '" a "'),
        ("-12.50", "-12.50"),
        ("-1.5e-07", "-1.5e-07"),
        ("a=b", "a=b"),
        ("=1+1", "'=1+1"),
        ("-1,234.50", '"-1,234.50"'),
        ("-1 234,50 €", '"-1 234,50 €"'),
        *((plain, plain) for plain in ["-$12.50", "-￥5", "-3.5%", "-12.50 USD", "+5", "-.5", "-1 days"]),
        *((plain, plain) for plain in ["+86 138 0000 0000", "+1 (555) 010-0000 x12", "+44-20-7946-0000"]),
        *((run, f"'{run}") for run in ["-$A$1", "+SUM(1)", "-1 SUM(1)", "-2+cmd|x!A0", "+86 138 0000+f(1)"]),
        ("-1+2", "'-1+2"),
        ("-1\n", '"\'-1\n"'),
        ("-Infinity", "'-Infinity"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("\t=1", '"\'\t=1"'),
        ("＝1", "'＝1"),
    ],
)
def test_csv_field(value, field):
    assert Csv(["a", "b"]).lines([(value, "x")]) == f"{field},x\r\n"


def test_header_is_no_formula_either():
    assert Csv(["=a", "b,c"]).header == '\'=a,"b,c"\r\n'


@given(st.lists(st.tuples(*[st.none() | st.text('a1.-=@ ,;"\r\n\t\0中', max_size=4)] * 2), max_size=4))
def test_csv_reads_back_and_a_batch_is_written_like_its_rows(rows):
    text = Csv(["a", "b"]).lines(rows)
    assert text == "".join(
        Csv(["a", "b"]).lines([row, (",", ",")]).removesuffix('",",","\r\n') for row in rows
    )
    read = list(csv.reader(io.StringIO(text, newline="")))
    assert [[field.removeprefix("'") for field in row] for row in read] == [
        [v or "" for v in row] for row in rows
    ]
    assert not any(field.lstrip().startswith(("=", "@")) for row in read for field in row)


def test_csv_says_what_excel_would_change():
    writer = Csv(["id_card", "zip", "price", "note"])
    writer.lines([("110101199003071234", "010000", "0.5", "=x")])
    defused, digits = writer.notes()
    assert defused.endswith(": 1.") and digits.startswith("In id_card, zip, Excel")


def test_json_lines_keep_columns_of_equal_names():
    writer = JsonLines(["id", "id", "id_2"])
    assert json.loads(writer.lines([("=1", None, "")])) == {"id": "=1", "id_3": None, "id_2": ""}
    assert "id_3" in writer.notes()[0]
