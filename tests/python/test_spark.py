"""Loads through Spark, on loopback, give what one machine gives."""

import dataclasses
import hashlib
import re
import runpy
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import PROGRAM, ROOT, command, session, two_executors
from deltalake import DeltaTable, write_deltalake

import rulefold
from rulefold import _driver, _parts
from rulefold._cluster import SparkCluster

FIELDS = '{ id = "integer", tag = "text", amount = "decimal(15,2)" }'
PROJECT = f"""
source.s = {{ path = "s*.csv", fields = {FIELDS} }}
store.latest = {{ kind = "standard", key = ["id"], fields = {FIELDS} }}
store.totals = {{ kind = "cube", key = ["tag", "id"], fields = {FIELDS} }}
store.above = {{ kind = "cube", fields = {{ tag = "text", amount = "decimal(15,2)" }} }}
store.running = {{ kind = "staging", fields = {{ id = "integer", amount = "decimal(15,2)" }} }}
[transformation]
latest = {{ source = "s", target = "latest", on_error = "stack" }}
totals = {{ source = "s", target = "totals", on_error = "stack" }}
above = {{ source = "latest", target = "above" }}
running = {{ source = "s", target = "running", on_error = "stack", start = "state sum: decimal(15,2) = 0  set sum = sum + amount", group.standard.amount = "sum" }}
"""
STORES = ["latest", "totals", "above"]
# Each kind of task does all its work, and then fails once.
FLAKY = """#!/bin/sh
[ "$2" = task ] || exec "{program}" "$@"
input=$(mktemp -p "{folder}")
cat >"$input"
"{program}" "$@" <"$input" || exit
step=$(grep -a -o -m 1 -E '"stage":."(Gather|Cut|Post)' "$input" | tr -cd A-Za-z)
if {fails}; then echo "error: a planned failure" >&2; exit 1; fi
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "a project [1]"
    folder.mkdir()
    (folder / "rulefold.toml").write_text(PROJECT)
    return folder


def write_night(project, night, count=200_000):
    """Large enough for several tasks and several ranges, with values over two lines and a few bad ones."""
    amounts = ("many" if line % 70_000 == 69_999 else f"{line % 997}.{night}5" for line in range(count))
    lines = (f'{line * 7919 % 150_000 + night * 50_000},"two\nlines {line % 13}",{amount}\n' for line, amount in enumerate(amounts))
    (project / f"s{night}.csv").write_text("id,tag,amount\n" + "".join(lines))


def state(project, warehouse):
    lines = [["show", name, *more] for name in STORES for more in ([], ["--changes"])] + [["errors", "latest"], ["errors", "totals"]]
    return [command(project, *line, "--warehouse", warehouse) for line in lines]


def told(requests):
    own = re.compile("the executors|the driver")
    return [dataclasses.replace(it, started=None, seconds=0, messages=[line for line in it.messages if not own.search(line)]) for it in requests]


def assert_night_is_alike(spark, project, night):
    write_night(project, night)
    requests = rulefold.spark.run(spark, project, STORES) if spark else rulefold.run(project, STORES)
    assert told(requests) == told(rulefold.run(project, STORES, warehouse="alone"))
    assert state(project, "warehouse") == state(project, "alone")
    assert not spark or re.search(r"read by \d+ tasks, posted by \d+ tasks", " ".join(requests[0].messages))


def assert_no_stray_file(project):
    log = "".join(path.read_text() for path in project.glob("warehouse/*/_delta_log/*.json"))
    assert all(path.name in log for path in (project / "warehouse").rglob("*.parquet"))


def replay_scenarios(spark):
    folders = [ROOT / "fixtures/scenarios" / name for name in ["core", "warehouse"]]
    count, calls = sum(len(list(folder.glob("*.test.toml"))) for folder in folders), []
    with SparkCluster(spark, {}, {}) as cluster:
        answer = cluster.answer
        cluster.answer = lambda call: calls.append(call["call"]) or answer(call)
        _, output = _driver.drive(["test", *map(str, folders)], cluster)
    assert output.endswith(f"\n{count} passed, 0 failed\n") and calls.count("post") > 2 * count


class TestTwoExecutorProcesses:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark():
        with two_executors() as spark:
            yield spark

    def test_the_scenarios_pass(self, spark):
        replay_scenarios(spark)

    def test_spark_and_one_machine_take_turns(self, spark, project):
        for night, runner in enumerate([spark, None, spark]):
            assert_night_is_alike(runner, project, night)
        for warehouse in ["warehouse", "alone"]:
            command(project, "rollback", 7, "--cascade", "--warehouse", warehouse)
        assert state(project, "warehouse") == state(project, "alone")
        assert DeltaTable(project / "warehouse/totals").count() == rulefold.read(project, "totals").num_rows
        assert spark.sparkContext._jsc.sc().getExecutorIds().size() == 2

    def test_a_failed_control_changes_nothing(self, spark, project):
        control = 'control.first_night = { store = "totals", by = ["tag"], assert = "MAX(id) < 150000" }'
        (project / "rulefold.toml").write_text(control + PROJECT)
        assert_night_is_alike(spark, project, 0)
        before = state(project, "warehouse")
        write_night(project, 1)
        with pytest.raises(rulefold.Error, match="first_night") as raised:
            rulefold.spark.run(spark, project, "totals")
        assert [it.status for it in raised.value.requests] == ["failed"]
        assert state(project, "warehouse") == before
        assert_no_stray_file(project)


class TestFailingTasks:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark(tmp_path_factory):
        program = tmp_path_factory.mktemp("program") / "rulefold"
        with session("local[2,3]", **{"spark.executorEnv.RULEFOLD_PROGRAM": str(program)}) as spark:
            spark.program = program
            yield spark

    def fail(self, spark, folder, condition):
        spark.program.write_text(FLAKY.format(program=PROGRAM, folder=folder, fails=condition))
        spark.program.chmod(0o755)

    def test_the_scenarios_pass_although_first_attempts_fail(self, spark, tmp_path):
        # Once for each request number and step, whichever scenario comes first.
        self.fail(spark, tmp_path, f"""mkdir "{tmp_path}/failed$step$(grep -a -o -m 1 '"request":[0-9]*' "$input" | tr -cd 0-9)" 2>/dev/null""")
        replay_scenarios(spark)
        assert len(list(tmp_path.glob("failed*"))) > 9

    def test_a_retried_task_doubles_nothing(self, spark, project, tmp_path):
        for night in range(2):
            self.fail(spark, tmp_path, f'mkdir "{tmp_path}/failed{night}$step" 2>/dev/null')
            assert_night_is_alike(spark, project, night)
        assert len(list(tmp_path.glob("failed*"))) == 6
        assert_no_stray_file(project)

    def test_a_failed_job_posts_nothing(self, spark, project, tmp_path):
        write_night(project, 0, 1000)
        self.fail(spark, tmp_path, '[ "$step" = stagePost ]')
        with pytest.raises(rulefold.Error, match="a planned failure") as raised:
            rulefold.spark.run(spark, project, "totals")
        assert [it.status for it in raised.value.requests] == ["failed"] and rulefold.read(project, "totals").num_rows == 0
        assert rulefold.run(project, "totals")[0].read == 1000
        # A task that Spark kills may still write after the driver has looked.
        command(project, "vacuum", "--keep", 9)
        assert_no_stray_file(project)


def test_a_large_partition_is_staged_in_several_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(_parts, "ROWS_PER_PART", 4)
    largest = 2**63 - 1
    batches = [pa.record_batch({"id": pa.array(ids, pa.int64()), "hash": pa.array([largest] * len(ids), pa.int64())}) for ids in [[], [1, 2, 3], [4, 5], [6, 7, 8, 9], [10], []]]
    layout = _parts.Layout(str(tmp_path), ["other", "id"], ["id"])
    parts = pa.Table.from_batches(_parts.write_partition(layout, batches)).to_pylist()
    assert [(part["rows"], part["hash_sum"]) for part in parts] == [(5, 5 * largest), (4, 4 * largest), (1, largest)]
    assert [id for part in parts for id in pq.read_table(tmp_path / part["name"])["id"].to_pylist()] == list(range(1, 11))


class TestDataFrames:
    @pytest.fixture(scope="class")
    @staticmethod
    def spark():
        with session("local[2]") as spark:
            yield spark

    def frame(self, spark, count=100_000):
        return spark.range(count, numPartitions=5).selectExpr("id % 70000 as ID", "'t' || id % 3 as tag", "cast(id / 100 as decimal(15,2)) as amount", "-id as `seq.no`", "map(1, id) as other")

    def test_partitions_that_spark_writes_and_a_delta_table(self, spark, project):
        (project / "rulefold.toml").write_text(f"""
            source.parts = {{ path = "../parts", on_change = "replace", fields = {FIELDS} }}
            source.table = {{ path = "../table", fields = {FIELDS} }}
            store.of_parts = {{ kind = "cube", fields = {{ tag = "text", amount = "decimal(15,2)" }} }}
            store.of_table = {{ kind = "cube", fields = {{ tag = "text", amount = "decimal(15,2)" }} }}
            transformation.load_parts = {{ source = "parts", target = "of_parts" }}
            transformation.load_table = {{ source = "table", target = "of_table" }}
        """)
        for amount in [1, 2]:
            rows = spark.range(6, numPartitions=2).selectExpr("id", "if(id < 2, null, 'a/b') as tag", f"{amount} as amount")
            rows.write.partitionBy("tag").mode("overwrite").parquet(str(project.parent / "parts"))
            write_deltalake(project.parent / "table", rows.toArrow(), mode="overwrite")
            parts, table = sorted(rulefold.spark.run(spark, project), key=lambda request: request.name)
            assert "on the executors" in " ".join(parts.messages) and "it reads a Delta table" in " ".join(table.messages)
            expected = f"tag,amount\n,{2 * amount}.00\na/b,{4 * amount}.00\n"
            assert command(project, "show", "of_parts") == command(project, "show", "of_table") == expected
            assert not rulefold.run(project)

    def test_the_order_column_says_which_record_is_last(self, spark, project):
        with pytest.raises(rulefold.Error, match="order column"):
            rulefold.spark.run(spark, project, "latest", {"s": self.frame(spark)})
        with pytest.raises(rulefold.Error, match="no order column `when`"):
            rulefold.spark.run(spark, project, "latest", {"s": self.frame(spark)}, order={"s": "when"})
        [request] = rulefold.spark.run(spark, project, "latest", {"s": self.frame(spark)}, order={"s": "seq.no"})
        assert (request.request, request.read, request.inserted) == (1, 100_000, 70_000)
        assert rulefold.read(project, "latest").column("amount").to_pylist() == [Decimal(number) / 100 for number in range(70_000)]
        assert_no_stray_file(project)

    def test_the_same_rows_are_summed_once_however_they_are_partitioned(self, spark, project, caplog):
        def load(frame, **more):
            return [it.read for it in rulefold.spark.run(spark, project, "totals", {"s": frame}, **more)]

        def total():
            return sum(rulefold.read(project, "totals").column("amount").to_pylist())

        assert load(self.frame(spark, 100)) == [100] and total() == Decimal("49.50")
        again = self.frame(spark, 100).repartition(2).selectExpr("amount", "now() as at", "cast(id as int) as id", "tag")
        assert load(again) == [] and "already" in caplog.text
        assert load(self.frame(spark, 100), force=True) == [100] and total() == Decimal("99.00")
        assert load(self.frame(spark, 0)) == [0]
        assert load(self.frame(spark, 3)) == [3] and total() == Decimal("99.03")
        command(project, "rollback", 4)
        assert load(self.frame(spark, 3)) == [3] and total() == Decimal("99.03")
        with pytest.raises(rulefold.Error, match="lose history.*DataFrame"):
            rulefold.run(project, "totals", rebuild=True)

    def test_a_corrected_frame_takes_the_place_of_a_withdrawn_one(self, spark, project):
        def load(*rows):
            frame = spark.createDataFrame(list(rows), "id int, tag string, amount int")
            [request] = rulefold.spark.run(spark, project, "totals", {"s": frame})
            return request.request

        wrong = load((1, "a", 100), (2, "a", 5))
        load((1, "a", 1))
        corrected = load((1, "a", 10))
        rulefold.withdraw(project, wrong)
        assert command(project, "show", "totals") == "id,tag,amount\n1,a,11.00\n"
        rulefold.withdraw(project, corrected)
        assert command(project, "show", "totals") == "id,tag,amount\n1,a,1.00\n"

    def test_a_staging_store_needs_an_order_only_for_a_load_that_does(self, spark, project):
        staged = PROJECT.split("[transformation]")[0] + '[transformation]\nstage = { source = "s", target = "running" }\n'
        (project / "rulefold.toml").write_text(staged)
        assert rulefold.spark.run(spark, project, sources={"s": self.frame(spark, 9)})[0].inserted == 9
        (project / "rulefold.toml").write_text(staged + 'latest = { source = "running", target = "latest" }')
        with pytest.raises(rulefold.Error, match="stages it.*order column"):
            rulefold.spark.run(spark, project, sources={"s": self.frame(spark, 9)})

    def test_old_days_stay_and_a_time_zone_is_named(self, spark, project, caplog):
        settings = {"spark.sql.parquet.datetimeRebaseModeInWrite": "LEGACY", "spark.sql.session.timeZone": "Europe/Berlin"}
        for name, value in settings.items():
            spark.conf.set(name, value)
        frame = spark.sql("select 1 as id, date'1500-01-01' as tag, 1 as amount")
        rulefold.spark.run(spark, project, "totals", {"s": frame})
        assert not caplog.text
        rulefold.spark.run(spark, project, "totals", {"s": frame.selectExpr("id", "timestamp'2024-01-01 00:30:00' as tag", "amount")})
        assert rulefold.read(project, "totals")["tag"].to_pylist() == ["1500-01-01", "2023-12-31 23:30:00"] and "Europe/Berlin" in caplog.text
        assert {name: spark.conf.get(name) for name in settings} == settings
        spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        same_rows = frame.selectExpr("id", "timestamp'2023-12-31 23:30:00Z' as tag", "amount")
        assert rulefold.spark.run(spark, project, "totals", {"s": same_rows}) == []
        other_session = spark.newSession()
        other_session.conf.set("spark.sql.session.timeZone", "America/Lima")
        same_rows = other_session.sql("select 1 as id, timestamp'2023-12-31 23:30:00Z' as tag, 1 as amount")
        assert rulefold.spark.run(spark, project, "totals", {"s": same_rows}) == []
        for name in settings:
            spark.conf.unset(name)

    def test_every_type_is_read_and_hashed_as_from_a_file_that_spark_has_written(self, spark, project):
        values = ["1Y", "2S", "3", "4L", "1.5F", "-0.0D", "1.50BD", "12345678901234567890.123BD", "true", "'é'", "cast('a' as char(3))", "X'41'", "cast(null as int)"]
        values += ["date'1500-01-01'", "timestamp'9999-12-31 12:00:00.000001Z'", "timestamp_ntz'2024-03-31 02:30:00'", "interval '2' year", "interval '1 2' day to hour"]
        values += ["array(timestamp'2024-01-01 00:30:00')[0]", "array(1, null)", "named_struct('a', 1)", "map('k', 1)", "cast(timestamp_seconds(id) as string)"]
        names = [f"c{place:02}" for place in range(len(values))]
        fields = "{ " + ", ".join(f'{name} = "text"' for name in names) + " }"
        (project / "rulefold.toml").write_text(f'source.s.fields = {fields}\nstore.t = {{ kind = "staging", fields = {fields} }}\ntransformation.t = {{ source = "s", target = "t" }}')
        spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        frame = spark.range(5, numPartitions=1).selectExpr(*(f"{value} as {name}" for value, name in zip(values, names)))
        rulefold.spark.run(spark, project, sources={"s": frame})
        frame.write.parquet(str(project.parent / "written"))
        rulefold.run(project, sources={"s": "../written/*.parquet"}, warehouse="alone")
        assert command(project, "show", "t") == command(project, "show", "t", "--warehouse", "alone")
        assert rulefold.read(project, "t")[names[-1]][0].as_py() == "1970-01-01 09:00:00"

        # Warehouses remember this fingerprint, so its formula is written out here.
        spark.conf.set("spark.sql.session.timeZone", "UTC")
        arguments = ["0", *(f"cast({name} as string)" for name in names), *(f"isnull({name})" for name in names)]
        written = spark.read.schema(frame.schema).parquet(str(project.parent / "written"))
        [(count, total)] = written.selectExpr("count(*)", f"sum(cast(xxhash64({', '.join(arguments)}) as decimal(38,0)))").collect()
        rulefold.spark.run(spark, project, sources={"s": frame.limit(0)})
        spark.conf.unset("spark.sql.session.timeZone")
        log = "".join(path.read_text() for path in project.glob("warehouse/t/_delta_log/*.json"))
        for text in [f"{count}{total}", "0None"]:
            assert f"DataFrame {hashlib.sha256(text.encode()).hexdigest()[:16]}" in log

    def test_a_missing_column_is_told_with_those_that_are_there(self, spark, project):
        with pytest.raises(rulefold.Error, match="(?s)no column `amount`.*amuont"):
            rulefold.spark.run(spark, project, "totals", {"s": self.frame(spark, 3).withColumnRenamed("amount", "amuont")})

    def test_a_bad_row_is_stacked_and_holds_its_key_back(self, spark, project):
        frame = spark.createDataFrame([(1, "a", "3", 3), (1, "a", "x", 2), (1, "a", "1", 1), (2, None, "2", 4)], "id int, tag string, amount string, n int")
        rulefold.spark.run(spark, project, "latest", {"s": frame}, order={"s": "n"})
        assert command(project, "show", "latest") == "id,tag,amount\n1,a,1.00\n2,,2.00\n"
        assert [line.rsplit(",", 1)[1] for line in command(project, "errors", "latest").splitlines()] == ["amount", "x", "3"]

    def test_what_cannot_be_spread_runs_on_the_driver_and_says_so(self, spark, project, caplog):
        [request] = rulefold.spark.run(spark, project, "running", {"s": self.frame(spark, 4)}, order={"s": "seq.no"})
        assert "on the driver alone, because its rules keep `state`" in request.messages[0] and "on the driver" in caplog.text
        assert command(project, "show", "running") == "id,amount\n3,0.03\n2,0.05\n1,0.06\n0,0.06\n"

    def test_the_manuals_examples_run(self, spark, shop, monkeypatch):
        monkeypatch.chdir(shop.parent)
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
        (shop.parent / "examples.py").write_text("\n".join(blocks))
        assert runpy.run_path("examples.py")["request"].status == "posted"
