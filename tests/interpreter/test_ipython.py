"""Python on code-interpreter-v1, through E2B's client."""

import base64
import io
import zipfile

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

from tests.interpreter.cells import printed, stderr, value

PNG, JPEG = b"\x89PNG", b"\xff\xd8\xff"


@pytest.fixture(scope="module")
def box(interpreter):
    with Sandbox.create(timeout=900, **interpreter.options) as sandbox:
        sandbox.run_code("import numpy as np, pandas as pd, matplotlib.pyplot as plt")
        yield sandbox


def shown(box, code):
    execution = box.run_code(code)
    assert (execution.error, stderr(execution)) == (None, "")
    return execution.results


def test_the_data_stack_imports_for_root_and_for_the_user(box):
    modules = "pyarrow, scipy.stats, seaborn, plotly, sklearn, PIL, cv2, sympy, openpyxl, xlrd"
    code = f"import {modules}, docx, bs4, requests; print(cv2.Mat.__name__)"
    assert box.commands.run(f"python -W error::ImportWarning -c '{code}'").stdout == "Mat\n"
    trip = "pd.DataFrame({'a': [1]}).to_%s('t.%s'); int(pd.read_%s('t.%s').a[0])"
    for kind, suffix in (("excel", "xlsx"), ("parquet", "parquet")):
        assert value(box, trip % (kind, suffix, kind, suffix)) == "1"


def test_magics_and_the_shell(box):
    box.run_code("name = 'a b'")
    assert printed(box.run_code("!echo {name}; cat")) == "a b\n"
    assert box.run_code("lines = !seq 2\nlines").results[0].json == ["1", "2"]
    assert printed(box.run_code("%%bash\necho $((6 * 7))")) == "42\n"
    assert "Wall time" in printed(box.run_code("%time 1"))
    assert value(box, "%%capture kept\nprint(1)") is None
    assert value(box, "kept.stdout") == "1\\n"
    assert "Return the number of items" in shown(box, "len?")[0].text
    assert box.run_code("%%time\n1/0").error.name == "ZeroDivisionError"
    assert box.run_code("%nothing").error.name == "UsageError"
    left = box.run_code("exit()")
    assert (left.error.name, stderr(left)) == ("SystemExit", "")
    assert box.run_code("input()").error.name == "EOFError"
    assert value(box, "name") == "a b"


def test_what_pip_installs_can_be_imported_at_once(box):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("novel.py", "x = 42")
        info = "novel-1.dist-info"
        files.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: novel\nVersion: 1\n")
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{info}/RECORD", "")
    box.files.write("novel-1-py3-none-any.whl", wheel.getvalue())
    assert box.run_code("import novel").error.name == "ModuleNotFoundError"
    assert value(box, "!pip install -q --no-index novel-1*.whl\nimport novel; novel.x") == "42"


def test_tracebacks_are_plain_and_hold_only_what_the_cell_called(box):
    error = box.run_code("def f(): return 1 / 0\nf()").error
    assert error.traceback.count("File") == error.traceback.count('File "<cell ') == 2
    assert "return 1 / 0" in error.traceback
    assert "\x1b" not in error.traceback
    error = box.run_code("x = (").error
    assert (error.name, error.traceback.count("File")) == ("SyntaxError", 1)
    assert box.run_code("if 1:\n  a = 1\n b = 2").error.name == "IndentationError"


def test_await_and_tasks_that_run_between_cells(box):
    code = """
import asyncio
async def answer(reader, writer): writer.write(b"hi"); writer.close()
server = await asyncio.start_server(answer, "127.0.0.1", 4321); n = 1
"""
    assert value(box, code) is None
    assert box.commands.run("cat </dev/tcp/127.0.0.1/4321", timeout=20).stdout == "hi"
    assert value(box, "asyncio.run(asyncio.sleep(0, 2))") == "2"
    for endless in ("await asyncio.sleep(0.6); n = 2", "!sleep 100\nn = 2", "while True: pass"):
        with pytest.raises(TimeoutException):
            box.run_code(endless, timeout=0.3)
    assert value(box, "await asyncio.sleep(0.5); n") == "1"


def test_a_process_pool_can_run_a_cells_function(box):
    code = "import multiprocessing\ndef twice(x): return 2 * x\n"
    assert value(box, code + "with multiprocessing.Pool(2) as p: r = p.map(twice, [1])\nr") == "[2]"


def test_each_kind_of_display_data(box):
    code = """
from IPython import display as d
display(d.HTML("<b>a</b>"), d.Markdown("*a*"), d.Latex("$a$"), d.JSON({"a": [1]}),
        d.SVG("<svg/>"), d.Javascript("a()"))
display({"application/pdf": b"%PDF", "image/jpeg": b"\\xff", "text/csv": "a,b"}, raw=True)
"""
    html, markdown, latex, json, svg, script, raw = shown(box, code)
    assert (html.html, markdown.markdown, latex.latex) == ("<b>a</b>", "*a*", "$a$")
    assert (json.json, svg.svg, script.javascript) == ({"a": [1]}, "<svg/>", "a()")
    assert (raw.pdf, raw.jpeg, raw.extra) == ("JVBERg==", "/w==", {"text/csv": "a,b"})
    assert "x^{2}" in shown(box, "import sympy; sympy.Symbol('x') ** 2")[0].latex
    (plot,) = shown(box, "import plotly.graph_objects as go; go.Figure(go.Bar(y=[3])).show()")
    assert plot.extra["application/vnd.plotly.v1+json"]["data"][0]["y"] == [3]


def test_a_table_with_dates_gaps_and_infinity_is_valid(box):
    code = """
import decimal
pd.DataFrame({
    "when": pd.to_datetime(["2024-01-02 03:04", None]), "n": [np.nan, np.inf], 7: [1, 2],
    "some": pd.array([1, None], "Int64"), "long": pd.to_timedelta([1, None], "D"),
    "mixed": [np.array([0.5]), decimal.Decimal("1.10")], "kind": pd.Categorical(["é", None]),
})
"""
    (table,) = shown(box, code)
    assert table.data == {
        "when": ["2024-01-02T03:04:00", None],
        "n": [None, None],
        "7": [1, 2],
        "some": [1, None],
        "long": ["1 days 00:00:00", None],
        "mixed": [[0.5], "1.10"],
        "kind": ["é", None],
    }
    assert "<table" in table.html
    assert "..." not in table.text
    assert shown(box, "pd.DataFrame([[1, 2]], columns=['a', 'a'])")[0].data == {
        "a": [1],
        "a.1": [2],
    }
    large = box.run_code("pd.DataFrame(np.zeros((10**6, 5)))")
    assert len(large.results[0].data["4"]) == 50_000
    assert "cut from 1,000,000 rows by 5 columns to 50,000 rows" in stderr(large)


@pytest.mark.parametrize(
    ("code", "images"),
    [
        ("plt.plot([1, 2]);", 1),
        ("plt.plot([1, 2]); plt.show(); plt.bar([1], [2], yerr=[1]); plt.show()", 2),
        ("fig, ax = plt.subplots(); ax.plot([1, 2]); fig", 1),
        ("fig, ax = plt.subplots(); ax.plot([1, 2]); fig.show()", 1),
        ("plt.plot([1, 2]); plt.savefig('a.png'); plt.show()", 1),
        ("plt.plot([1, 2]); plt.savefig('a.png'); plt.close()", 1),
        ("%matplotlib inline\nplt.plot([1, 2]); plt.title('売上 销售 매출');", 1),
        ("plt.switch_backend('agg'); plt.plot([1]); plt.savefig('a.png')\n%matplotlib inline", 1),
        ("plt.figure();", 0),
    ],
)
def test_a_figure_comes_back_once_however_it_is_shown(box, code, images):
    results = shown(box, code)
    assert [base64.b64decode(each.png)[:4] for each in results] == [PNG] * images
    assert all(each.chart.elements and not each.extra for each in results)
    assert shown(box, "pass") == []


def test_images_are_shown_when_they_are_shown_or_saved(box):
    box.run_code("from PIL import Image; image = Image.new('RGB', (4, 4))")
    for code in ("image", "image.show()", "image.save('a.jpg')"):
        (result,) = shown(box, code)
        assert base64.b64decode(result.png).startswith(PNG)
        assert base64.b64decode(result.jpeg).startswith(JPEG)
    assert len(shown(box, "for i in range(50): image.save('a.png')")) == 20


def test_without_ipython_figures_and_tables_still_come_back(interpreter):
    with Sandbox.create(**interpreter.options) as box:
        box.commands.run("rm -r /usr/local/lib/python3*/dist-packages/IPython", user="root")
        box.restart_code_context("default-python")
        code = "import pandas; table = pandas.DataFrame({'a': [1, 2]}); table.plot(); table"
        table, figure = shown(box, code)
        assert (table.data, figure.chart.elements[0].label) == ({"a": [1, 2]}, "a")
        assert box.run_code("%time 1").error.name == "SyntaxError"
