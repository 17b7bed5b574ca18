import asyncio
import base64
from collections.abc import Iterator

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox
from e2b_code_interpreter.charts import BarChart, BoxAndWhiskerChart, LineChart, PieChart, ScatterChart, SuperChart


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox.create(timeout=1200, envs={"A": "one"}) as made:
        yield made


def test_state_output_and_errors(sandbox: Sandbox) -> None:
    seen: list[str] = []
    first = sandbox.run_code("import os; x = 6; print('€\\x85')", on_stdout=lambda message: seen.append(message.line))
    second = sandbox.run_code("x * 7")
    assert (seen, first.logs.stdout, second.text) == (["€\x85\n"], ["€\x85\n"], "42")
    assert second.execution_count == (first.execution_count or 0) + 1
    assert sandbox.run_code("os.environ['A'] + os.environ['B']", envs={"B": "two"}).text == "onetwo"
    error = sandbox.run_code("x / 0").error
    assert error and error.name == "ZeroDivisionError" and "x / 0" in error.traceback


def test_other_languages(sandbox: Sandbox) -> None:
    assert sandbox.run_code("({a: process.env.A})", language="js").results[0].json == {"a": "one"}
    assert sandbox.run_code("echo $A", language="bash").logs.stdout == ["one\n"]
    with pytest.raises(SandboxException, match="cobol.* is not supported"):
        sandbox.run_code("1", language="cobol")


def test_tables_and_other_forms(sandbox: Sandbox) -> None:
    code = "display({'text/latex': 'a', 'text/odd': 'b'}, raw=True); import pandas; pandas.DataFrame({'n': [1, 2]})"
    shown, table = sandbox.run_code(code).results
    assert (shown.latex, shown.extra, shown.is_main_result) == ("a", {"text/odd": "b"}, False)
    assert (table.data, table.is_main_result) == ({"n": [1, 2]}, True)


def test_charts(sandbox: Sandbox) -> None:
    (figure,) = sandbox.run_code("""
        import datetime, matplotlib.pyplot as plt
        figure, (line, scatter, bar, pie, box) = plt.subplots(5)
        figure.suptitle("All")
        line.plot([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], [1, 10], label="up")
        line.axhline(5)
        line.set(yscale="log", ylabel="Mass [kg]")
        scatter.scatter(["a", "b"], [3, 4])
        bar.bar([0.8, 1.8], [5, 6], 0.4, label="left")
        bar.set_xticks([1, 2], ["one", "two"])
        pie.pie([3, 1], labels=["most", "rest"])
        box.boxplot([1, 2, 3, 4, 50], vert=False)
        plt.show()
    """).results
    assert base64.b64decode(figure.png or "").startswith(b"\x89PNG")
    assert isinstance(figure.chart, SuperChart) and figure.chart.title == "All"
    line, scatter, bar, pie, box = figure.chart.elements
    assert isinstance(line, LineChart) and (line.x_scale, line.y_scale, line.y_unit) == ("datetime", "log", "kg")
    assert [(e.label, e.points[1]) for e in line.elements] == [("up", ("2020-01-02T00:00:00", 10))]
    assert isinstance(scatter, ScatterChart) and scatter.elements[0].points == [("a", 3), ("b", 4)]
    assert isinstance(bar, BarChart) and [vars(e) for e in bar.elements] == [
        {"label": "one", "group": "left", "value": 5},
        {"label": "two", "group": "left", "value": 6},
    ]
    assert isinstance(pie, PieChart) and [(e.label, e.angle) for e in pie.elements] == [("most", 270), ("rest", 90)]
    assert isinstance(box, BoxAndWhiskerChart)
    assert [(e.min, e.first_quartile, e.median, e.max, e.outliers) for e in box.elements] == [(1, 2, 3, 4, [50])]


def test_contexts(sandbox: Sandbox) -> None:
    context = sandbox.create_code_context(language="bash", cwd="/tmp/new")
    assert sandbox.list_code_contexts()[-1] == context
    assert sandbox.run_code("x=1; pwd", context=context).logs.stdout == ["/tmp/new\n"]
    sandbox.restart_code_context(context)
    assert sandbox.run_code("echo ${x-gone}", context=context).logs.stdout == ["gone\n"]
    sandbox.remove_code_context(context)
    for missing in context.id, "nonsense":
        with pytest.raises(NotFoundException):
            sandbox.restart_code_context(missing)


def test_a_timeout_interrupts_and_keeps_the_state(sandbox: Sandbox) -> None:
    sandbox.run_code("import time; kept = 1")
    with pytest.raises(TimeoutException):
        sandbox.run_code("time.sleep(600)", timeout=1)
    assert sandbox.run_code("kept").text == "1"


def test_async_code_in_a_sandbox_that_is_killed() -> None:
    async def scenario() -> None:
        sandbox, begun = await AsyncSandbox.create(), asyncio.Event()
        code = "import time; print(); time.sleep(600)"
        running = asyncio.create_task(sandbox.run_code(code, on_stdout=lambda _: begun.set()))
        await asyncio.wait_for(begun.wait(), 120)
        await sandbox.kill()
        with pytest.raises(TimeoutException, match="killed"):
            await running

    asyncio.run(scenario())
