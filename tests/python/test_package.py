"""The installed package, on one machine."""

import csv
import io
import logging
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from conftest import command

import rulefold

PROJECT = """
parameter = { rate.type = "decimal(12,9)", since.type = "date", is_on.type = "boolean", label = { type = "text", default = "none" } }
source.s = { path = "s.csv", fields = { id = "integer", amount = "decimal(9,2)" } }
store.t = { kind = "standard", key = ["id"], fields = { id = "integer", amount = "decimal(20,11)", day = "date", label = "text" } }
store.u = { kind = "staging", fields = { id = "integer" } }
transformation.t = { source = "s", target = "t", filter = "$is_on", group.standard = { amount = "amount * $rate", day = "$since", label = "$label" } }
transformation.u = { source = "s", target = "u" }
"""
PARAMETERS = {"rate": Decimal("1E-7"), "since": date(2024, 3, 14), "is_on": True, "label": "--a 'b' = c"}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "rulefold.toml").write_text(PROJECT)
    (tmp_path / "s.csv").write_text("id,amount\n2,10.50\n1,\n")
    return tmp_path


def test_the_program_does_init_run_and_test(shop):
    command(shop, "run")
    assert command(shop, "test").endswith("1 passed, 0 failed\n")


def test_run_gives_the_requests_that_the_command_lists(shop):
    requests = rulefold.run(shop)
    listed = list(csv.DictReader(io.StringIO(command(shop, "requests"))))
    for name in ["request", "name", "target", "status", "read", "skipped", "rejected", "produced", "inserted", "updated", "deleted"]:
        assert [str(getattr(it, name)) for it in requests] == [it[name] for it in listed]
    assert requests and abs(datetime.now(UTC) - requests[0].started).total_seconds() < 600
    assert rulefold.run(shop) == []


def test_parameters_go_in_and_typed_rows_come_out(project):
    assert [it.inserted for it in rulefold.run(project, names=["t"], parameters=PARAMETERS, today=datetime.now(UTC))] == [2]
    same = {"day": date(2024, 3, 14), "label": "--a 'b' = c"}
    assert rulefold.read(project, "t").to_pylist() == [{"id": 1, "amount": None, **same}, {"id": 2, "amount": Decimal("0.00000105"), **same}]
    assert rulefold.read(project, "s", where="id = 2").column("amount").to_pylist() == [Decimal("10.50")]
    assert rulefold.read(project, "t", as_of=0).shape == (0, 4)


def test_a_wrong_project_raises_its_diagnostics(project):
    (project / "rulefold.toml").write_text(PROJECT.replace("amount * $rate", "amont * $rate"))
    with pytest.raises(rulefold.Error, match="amont") as raised:
        rulefold.run(project)
    [diagnostic] = [it for it in raised.value.diagnostics if it.code.startswith("E")]
    assert (diagnostic.file, diagnostic.line) == ("rulefold.toml", 6) and "amount" in diagnostic.help


def test_a_failed_request_raises_with_those_that_were_posted(project):
    (project / "s.csv").write_text("id,amount\n1,many\n")
    with pytest.raises(rulefold.Error, match=r"s\.csv, line 2") as raised:
        rulefold.run(project, parameters=PARAMETERS)
    assert [it.status for it in raised.value.requests] == ["failed", "posted"]


@pytest.mark.parametrize(
    ("arguments", "word"),
    [({"names": "--rebuild"}, "no transformation"), ({"names": []}, "empty"), ({"parameters": {"rate": None}}, "None"), ({"sources": {"s": ["a"]}}, "not list"), ({"memory": "lots"}, "512MB"), ({}, "rate")],
)
def test_a_wrong_call_is_named(project, arguments, word):
    with pytest.raises(rulefold.Error, match=word):
        rulefold.run(project, **arguments)
    assert not (project / "warehouse").exists()


def test_warnings_go_to_the_logger(project, caplog):
    with caplog.at_level(logging.WARNING, "rulefold"):
        assert rulefold.run(project, "u", sources={"s": "none_*.csv"}) == []
    assert "no file matches" in caplog.text


DAYS = """
parameter.factor = { type = "integer", default = 1 }
source.days = { path = "day_*.csv", fields = { id = "integer", amount = "integer" } }
store.items = { kind = "standard", key = ["id"], fields = { id = "integer", amount = "integer" } }
store.totals = { kind = "cube", key = ["id"], fields = { id = "integer", amount = "integer" } }
transformation.items = { source = "days", target = "items", group.standard.amount = "amount * $factor" }
transformation.totals = { source = "items", target = "totals" }
"""


@pytest.fixture
def days(tmp_path):
    """Requests 1, 3 and 5 have loaded a file each."""
    (tmp_path / "rulefold.toml").write_text(DAYS)
    for day in [1, 2, 3]:
        (tmp_path / f"day_{day}.csv").write_text(f"id,amount\n{day},{day}0\n")
        rulefold.run(tmp_path)
    return tmp_path


def totals(project):
    return rulefold.read(project, "totals")["amount"].to_pylist()


def test_a_withdrawal_keeps_later_requests_and_the_next_run_takes_it_downstream(days):
    assert [(request.target, request.deleted) for request in rulefold.withdraw(days, 3)] == [("items", 1)]
    assert totals(days) == [10, 20, 30]
    assert [(request.target, request.deleted) for request in rulefold.run(days)] == [("totals", 1)]
    assert rulefold.run(days) == [] and totals(days) == [10, 30]
    with pytest.raises(rulefold.Error, match="withdrawn already"):
        rulefold.withdraw(days, 3)


def test_rows_are_deleted_where_files_feed_them(days):
    with pytest.raises(rulefold.Error, match="items") as raised:
        rulefold.delete(days, "totals", where="id = 1")
    assert [request.status for request in raised.value.requests] == ["failed"]
    assert [request.deleted for request in rulefold.delete(days, "items", where="-id = -1")] == [1]
    rulefold.run(days)
    assert totals(days) == [20, 30]


def test_a_vacuum_gives_what_it_has_freed(days):
    rulefold.delete(days, "items", where="id = 1")
    rulefold.run(days)
    freed = rulefold.vacuum(days, keep=0)
    assert [store.store for store in freed] == ["items", "totals"]
    assert all(store.files > 0 and store.bytes > 0 for store in freed) and totals(days) == [20, 30]


def test_a_rebuild_keeps_what_is_missing_if_it_is_told_to(days):
    (days / "day_1.csv").unlink()
    with pytest.raises(rulefold.Error, match="--keep-missing"):
        rulefold.run(days, rebuild=True)
    rulefold.run(days, rebuild=True, keep_missing=True)
    assert totals(days) == [10, 20, 30]


def test_a_rebuild_uses_the_parameters_that_it_is_told_to(days):
    with pytest.raises(rulefold.Error, match="--parameters"):
        rulefold.run(days, parameters={"factor": 2}, rebuild=True)
    for which, expected in [("kept", [10, 20, 30]), ("current", [20, 40, 60])]:
        rulefold.run(days, parameters={"factor": 2}, rebuild=True, use_parameters=which)
        assert totals(days) == expected


def test_moved_files_are_not_loaded_again(project):
    rulefold.run(project, "u")
    (project / "-new.csv").write_text((project / "s.csv").read_text())
    (project / "rulefold.toml").write_text(PROJECT.replace("s.csv", "-new.csv"))
    assert rulefold.run(project, "u", moved={"s.csv": "-new.csv"}) == []
    assert rulefold.read(project, "u").num_rows == 2
