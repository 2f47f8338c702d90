"""The manual's recipes for other engines give the rows that rulefold shows."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs/lake.md"
FIELDS = '{ month = "calmonth", customer = "text", day = "date", revenue = "decimal(15,2)" }'
PROJECT = f"""
source.lines = {{ path = "LAKE/in/*.csv", fields = {FIELDS} }}
store.sales = {{ kind = "standard", key = ["month", "customer"], fields = {FIELDS} }}
transformation.load = {{ source = "lines", target = "sales" }}
"""
HEADER = "month,customer,day,revenue\n"
# For each engine, the rows of its recipe's `january`, and all rows of its `sales`.
READERS = {
    "Polars": lambda names: (names["january"].rows(), names["sales"].collect().rows()),
    "DuckDB": lambda names: (names["january"].fetchall(), names["database"].table("sales").fetchall()),
}


def recipes():
    section = PAGE.read_text().split("\n## Reading stores from other engines\n")[1]
    return dict(re.findall(r"^### (\w+)\n.*?```python\n(.*?)```", section, re.S | re.M))


def printed(rows):
    return sorted(["" if value is None else str(value) for value in row] for row in rows)


def test_each_recipe_is_run():
    assert recipes().keys() == READERS.keys()


@pytest.mark.parametrize("engine", READERS)
def test_a_recipe_gives_the_rows_of_show(lake, engine):
    lake.project(PROJECT)
    lake.put("in/1.csv", HEADER + "202401,Müller,2024-01-31,1234567890123.45\n202401,Ng,2024-01-02,5.00\n202402,Ng,2024-02-29,-0.01\n")
    lake.run("run")
    lake.put("in/2.csv", HEADER + "202401,Ng,,7.50\n202312,Okafor,2023-12-01,\n")
    lake.run("run")
    january, sales = lake.rows("show", "sales", "--where", "month = 202401"), lake.rows("show", "sales")
    assert (len(january), len(sales)) == (2, 4)

    names = {}
    exec(recipes()[engine].replace("s3://lake/warehouse", lake.warehouse), names)
    # What has been opened does not follow a later load.
    lake.put("in/3.csv", HEADER + "202401,Ng,,8.00\n")
    lake.run("run")
    assert [printed(rows) for rows in READERS[engine](names)] == [sorted(january), sorted(sales)]
