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
