"""A running project whose files move to a bucket goes on as if they had always been there."""

import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

FIELDS = '{ account = "text", amount = "integer" }'


def project(load="", kind="cube", path="PLACE/d_*.csv", source="days"):
    return f"""
        parameter.period = {{ type = "integer", default = 1 }}
        source.days = {{ path = "{path}", on_change = "replace", file_order = "name", fields = {FIELDS} }}
        view.all = {{ from = "days" }}
        store.totals = {{ kind = "{kind}", key = ["account"], fields = {FIELDS} }}
        transformation.add = {{ source = "{source}", target = "totals"{load} }}
    """


def cash(amount):
    return f"account,amount\ncash,{amount}\n"


def start(lake, text, **amounts):
    lake.project(text.replace("PLACE", "upload"))
    (lake.folder / "upload").mkdir()
    for name, amount in amounts.items():
        (lake.folder / f"upload/{name}.csv").write_text(cash(amount))
    lake.run("run")


def move(lake, text):
    """Gives the option that says so."""
    for file in (lake.folder / "upload").iterdir():
        lake.put(f"in/{file.name}", file.read_bytes())
    lake.project(text.replace("PLACE", "LAKE/in"))
    return ["--moved", "./upload/", f"{lake.address}/in"]


def total(lake):
    [[_, amount]] = lake.rows("show", "totals")
    return int(amount)


def test_corrections_find_their_files_whether_archived_or_changed_during_the_move(lake):
    start(lake, project(), d_1=10, d_2=200, d_3=3000)
    (lake.folder / "upload/d_1.csv").unlink()
    (lake.folder / "upload/d_2.csv").write_text(cash(201))
    moved = move(lake, project())
    assert "`--moved OLD NEW`" in lake.fail("run")
    assert "3 files" in lake.run("run", *moved)
    assert total(lake) == 3211
    assert "nothing new" in lake.run("run", *moved)
    lake.put("in/d_1.csv", cash(11))
    lake.run("run", "--strict")
    assert total(lake) == 3212
    lake.run("run", "--rebuild")
    assert total(lake) == 3212


def test_one_move_holds_for_all_periods(lake):
    text = project(path="PLACE/d_$period.csv")
    start(lake, text, d_1=10, d_2=200)
    lake.run("run", "--set", "period=2")
    lake.run("run", "--set", "period=2", *move(lake, text))
    lake.put("in/d_1.csv", cash(11))
    lake.run("run", "--set", "period=1")
    assert total(lake) == 211


def test_an_archived_file_stays_before_the_later_ones(lake):
    text = project(kind="standard")
    start(lake, text, d_1=10)
    (lake.folder / "upload/d_1.csv").unlink()
    moved = move(lake, text)
    lake.put("in/d_2.csv", cash(40))
    lake.fail("run")
    lake.run("run", *moved)
    assert total(lake) == 40


def test_a_rollback_to_before_the_move_asks_again(lake):
    start(lake, project(), d_1=10)
    (lake.folder / "upload/d_2.csv").write_text(cash(200))
    lake.run("run")
    moved = move(lake, project())
    lake.run("run", *moved)
    lake.run("rollback", 2, "--force")
    lake.put("in/d_1.csv", cash(11))
    assert "`--moved OLD NEW`" in lake.fail("run")
    lake.run("run", *moved)
    assert total(lake) == 211


@pytest.mark.parametrize("source", ["days", "all"])
@pytest.mark.parametrize("mode", ["full", "snapshot"])
def test_other_modes_count_nothing_twice(lake, mode, source):
    text = project(f', mode = "{mode}"', "standard" if mode == "full" else "cube", source=source)
    start(lake, text, d_1=10)
    moved = move(lake, text)
    for command in [["run", *moved], ["run"], ["run", "--rebuild"]]:
        lake.run(*command)
        assert total(lake) == 10


def test_an_object_that_is_moved_within_its_source_is_not_added_twice(lake):
    lake.project(project(path="LAKE/in/**/*.csv"))
    lake.put("in/a.csv", cash(1))
    lake.run("run")
    # A move gives an object a new time.
    time.sleep(1.1)
    lake.objects.move(lake.path("in/a.csv"), lake.path("in/done/a.csv"))
    assert "`--moved OLD NEW`" in lake.fail("run")
    assert "no store has taken a file from `typo`" in lake.fail("run", "--moved", "typo", "other")
    lake.run("run", "--moved", f"{lake.address}/in", f"{lake.address}/in/done")
    assert total(lake) == 1


def test_a_page_is_not_written_to_a_folder_with_the_name_of_an_address(lake):
    lake.project(project())
    assert "not to an address" in lake.fail("docs", f"{lake.address}/site")


def test_a_delta_table_that_was_copied_is_followed_in_its_new_place(lake):
    text = project(path="PLACE").replace(' on_change = "replace", file_order = "name",', "")
    table = lake.folder / "upload"
    write_deltalake(table, pa.table({"account": ["cash", "cash"], "amount": [10, 200]}))
    lake.project(text.replace("PLACE", "upload"))
    lake.run("run")
    for file in table.rglob("*.*"):
        lake.put(f"in/{file.relative_to(table)}", file.read_bytes())
    lake.project(text.replace("PLACE", "LAKE/in"))
    DeltaTable(f"{lake.address}/in").delete("amount = 10")
    lake.run("run", "--moved", "upload", f"{lake.address}/in")
    assert total(lake) == 200


@pytest.mark.parametrize("source", ["days", "all"])
def test_deleted_rows_stay_away(lake, source):
    text = project(', mode = "snapshot"', source=source)
    start(lake, text, d_1="10\nbank,3")
    lake.run("delete", "totals", "--where", "account = 'bank'")
    lake.run("run", *move(lake, text))
    assert total(lake) == 10
