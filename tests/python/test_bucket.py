"""Two executors and their driver share a bucket, and no folder. These tests run under `.ci/minio`."""

import os
import re
import uuid
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import PROGRAM, command, two_executors
from proxy import Fate, Proxy
from pyarrow import parquet
from pyarrow.fs import FileSelector, S3FileSystem

import rulefold
from rulefold import _driver, _tasks

pytestmark = pytest.mark.skipif("RULEFOLD_TEST_BUCKET" not in os.environ, reason="it needs the server of .ci/minio")

FIELDS = '{ id = "integer", tag = "text", amount = "decimal(15,2)" }'
PROJECT = f"""
source.s = {{ path = "LAKE/in/s*.csv", fields = {FIELDS} }}
source.rate_file = {{ path = "rates.csv", fields = {{ tag = "text", rate = "integer" }} }}
store.rates = {{ kind = "standard", key = ["tag"], fields = {{ tag = "text", rate = "integer" }} }}
store.latest = {{ kind = "standard", key = ["id"], fields = {FIELDS} }}
store.totals = {{ kind = "cube", key = ["tag"], fields = {{ tag = "text", amount = "decimal(15,2)" }} }}
[transformation]
rates = {{ source = "rate_file", target = "rates" }}
latest = {{ source = "s", target = "latest", on_error = "stack" }}
totals = {{ source = "latest", target = "totals", group.standard.amount = "amount * COALESCE(LOOKUP(rates.rate, tag), 1)" }}
"""
# The executors' program. It notes each executor by its working folder, and does what the file `plan` adds. A task is told
# `elsewhere` wherever the driver has said `on_driver`, so that it finds none of the driver's files.
EXECUTOR = """#!/bin/sh
cd "{folder}" && echo "$2 $OLDPWD" >>calls
fails_once=
. ./plan
step=$2
if [ "$step" = task ]; then
  LC_ALL=C sed s/on_driver/elsewhere/g >input$$
  grep -a -q -F "$AWS_SECRET_ACCESS_KEY" input$$ && touch secret_in_task
  step=$(grep -a -o -m 1 -E '"stage":."(Gather|Cut|Post)' input$$ | tr -cd A-Za-z)
  exec <input$$
  rm input$$
fi
"{program}" "$@" || exit
if [ "$fails_once" ] && mkdir "failed_$step" 2>/dev/null; then echo "error: a planned failure" >&2; exit 1; fi
"""


class Lake:
    """A project on the driver's disk, with its source and its warehouse in the bucket."""

    def __init__(self, spark, folder):
        self.spark = spark
        self.address = f"{os.environ['RULEFOLD_TEST_BUCKET']}/{uuid.uuid4().hex}"
        self.prefix = self.address.removeprefix("s3://")
        self.warehouse = f"{self.address}/a warehouse [1]"
        self.bucket = S3FileSystem(
            endpoint_override=os.environ["AWS_ENDPOINT_URL"],
            access_key=os.environ["AWS_ACCESS_KEY_ID"],
            secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
            region=os.environ["AWS_REGION"],
        )
        self.project = folder / "on_driver"
        self.project.mkdir()
        (self.project / "rulefold.toml").write_text(PROJECT.replace("LAKE", self.address))
        (self.project / "rates.csv").write_text("tag,rate\nt1,3\n")
        self.alone = folder / "alone"

    def put(self, name, text):
        with self.bucket.open_output_stream(f"{self.prefix}/{name}") as stream:
            stream.write(text.encode())

    def write_night(self, night, count):
        """With values over two lines, and one bad value near the end."""
        amounts = ("many" if line == count - 5 else f"{line % 997}.{night}5" for line in range(count))
        lines = (f'{line * 7919 % 50_000 + night * 20_000},t{line % 13},{amount},"two\nlines{"." * 40}"\n' for line, amount in enumerate(amounts))
        self.put(f"in/s{night}.csv", "id,tag,amount,note\n" + "".join(lines))

    def run(self, *arguments, **options):
        return rulefold.spark.run(self.spark, self.project, *arguments, warehouse=self.warehouse, **options)

    def shown(self, warehouse, lines=(("show", "latest"), ("show", "latest", "--changes"), ("show", "totals"), ("errors", "latest"))):
        return [command(self.project, *line, "--warehouse", warehouse) for line in lines]

    def objects(self):
        found = self.bucket.get_file_info(FileSelector(self.warehouse.removeprefix("s3://"), recursive=True))
        return [it.path for it in found if it.is_file]

    def read(self, path):
        with self.bucket.open_input_stream(path) as stream:
            return stream.read()

    def assert_is_tidy(self):
        """No folder stands in for the warehouse, each Parquet file in that is committed, and no secret has gone astray."""
        assert sorted(path.name for path in self.project.iterdir()) == ["rates.csv", "rulefold.toml"]
        assert not list(self.spark.folder.glob("s3*")) and not Path("s3:").exists()
        objects = self.objects()
        others = b"".join(self.read(path) for path in objects if not path.endswith(".parquet"))
        assert [path for path in objects if path.endswith(".parquet") and Path(path).name.encode() not in others] == []
        assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in others
        assert not (self.spark.folder / "secret_in_task").exists()

    def executors_of(self, call):
        return {line for line in (self.spark.folder / "calls").read_text().splitlines() if line.startswith(call)}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("executors")
    program = folder / "rulefold"
    program.write_text(EXECUTOR.format(folder=folder, program=PROGRAM))
    program.chmod(0o755)
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    settings = {f"spark.executorEnv.{name}": value for name, value in (variables | {"RULEFOLD_PROGRAM": str(program)}).items()}
    with pytest.MonkeyPatch.context() as patch:
        # These executors inherit Spark's own environment, which must not be what lets them in.
        patch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
        with two_executors(**settings, **{"spark.task.maxFailures": "2", "spark.sql.adaptive.enabled": "false"}) as spark:
            patch.undo()
            spark.folder = folder
            yield spark


@pytest.fixture
def lake(spark, tmp_path):
    for name in ["plan", "calls"]:
        (spark.folder / name).write_text("")
    return Lake(spark, tmp_path)


def test_two_nights_give_the_rows_of_one_machine_although_tasks_fail(spark, lake):
    for night in range(2):
        lake.write_night(night, 80_000)
        (spark.folder / "plan").write_text("fails_once=yes" if night == 1 else "")
        requests = {it.name: it for it in lake.run()}
        rulefold.run(lake.project, warehouse=lake.alone)
        assert lake.shown(lake.warehouse) == lake.shown(lake.alone)
        assert re.search(r"read by 2 tasks, posted by \d+ task", " ".join(requests["latest"].messages))
        if night == 0:
            assert "on the executors" in " ".join(requests["totals"].messages)
            assert "on the driver alone, because an executor does not see rates.csv" in requests["rates"].messages[0]
    assert len(list(spark.folder.glob("failed_stage*"))) == 3
    assert len(lake.executors_of("task")) == 2
    lake.assert_is_tidy()


def test_another_file_at_the_path_of_a_source_is_not_read(lake):
    elsewhere = lake.project.with_name("elsewhere")
    elsewhere.mkdir()
    (elsewhere / "rates.csv").write_text("tag,rate\nt1,4\n")
    lake.run("rates")
    assert lake.shown(lake.warehouse, [["show", "rates"]]) == ["tag,rate\nt1,3\n"]


def test_a_data_frame_is_staged_in_the_bucket(spark, lake):
    lake.put("a warehouse [1]/_frames/of_a_killed_run/part.parquet", "stale")
    frame = spark.range(30_000, numPartitions=4).selectExpr("id % 20000 as id", "'t' || id % 3 as tag", "cast(id / 100 as decimal(15,2)) as amount", "-id as sequence")
    (spark.folder / "plan").write_text('[ "$2" = put ] && fails_once=yes')
    [request] = lake.run("latest", {"s": frame}, order={"s": "sequence"})
    assert (request.read, request.inserted) == (30_000, 20_000) and "on the executors" in " ".join(request.messages)
    assert (spark.folder / "failed_put").exists() and len(lake.executors_of("put")) == 2
    rows = "".join(f"{id},t{id % 3},{id // 100}.{id % 100:02}\n" for id in range(20_000))
    assert lake.shown(lake.warehouse, [["show", "latest"]]) == ["id,tag,amount\n" + rows]
    [request] = lake.run("latest", {"s": frame.limit(0)}, order={"s": "sequence"})
    assert request.read == 0
    assert not any("_frames" in path for path in lake.objects())
    lake.assert_is_tidy()


def test_an_executor_that_the_bucket_turns_away_says_so(spark, lake):
    lake.write_night(0, 10)
    (spark.folder / "plan").write_text("export AWS_SECRET_ACCESS_KEY=a-wrong-secret")
    for sources in [{}, {"s": spark.sql("select 1 as id, 'a' as tag, 1 as amount")}]:
        with pytest.raises(rulefold.Error, match=r"on an executor: cannot \w+ s3://.*spark\.executorEnv") as raised:
            lake.run("latest", sources, order=dict.fromkeys(sources, "id"))
        assert "a-wrong-secret" not in str(raised.value)
    assert rulefold.read(lake.project, "latest", warehouse=lake.warehouse).num_rows == 0


def test_a_warehouse_on_the_drivers_disk_is_named_as_the_cause(lake):
    lake.write_night(0, 10)
    with pytest.raises(rulefold.Error, match="on an executor: .*The warehouse must be in a bucket, or on a file system that all"):
        rulefold.spark.run(lake.spark, lake.project, "latest")


def test_an_address_in_a_path_is_refused(shop):
    with pytest.raises(rulefold.Error, match="`warehouse` is an address"):
        rulefold.run(shop, warehouse=Path(os.environ["RULEFOLD_TEST_BUCKET"], "warehouse"))


class CutOff:
    """A cluster of one slot, whose task gets the ends of a large object and never its middle."""

    options = ("--slots=1",)

    def __init__(self):
        self.crashes = []

    def answer(self, call):
        def judge(call):
            # The client would repeat a dropped call for many seconds, but not one that is turned away.
            if call.headers.get("range", "").startswith(f"bytes={4 << 20}-"):
                del call.headers["authorization"]
            return Fate.PASS

        if call["call"] != "gather":
            return {"kind": "done", "reports": []}
        with Proxy(os.environ["AWS_ENDPOINT_URL"], judge) as proxy, pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
            try:
                list(_tasks.execute(_tasks.Stage(call["spec"], 1), call["tasks"][0], []))
            except rulefold.Error as error:
                self.crashes.append(str(error))
        return {"kind": "failed", "message": "given up"}


def test_a_download_that_fails_inside_parquet_fails_its_task_so_that_spark_tries_again(tmp_path):
    lake = Lake(None, tmp_path)
    (lake.project / "rulefold.toml").write_text(PROJECT.replace("LAKE", lake.address).replace("s*.csv", "s.parquet"))
    rows = pa.table({"id": range(9000), "amount": range(9000), "tag": [os.urandom(500).hex() for _ in range(9000)]})
    parquet.write_table(rows, f"{lake.prefix}/in/s.parquet", filesystem=lake.bucket, compression="none")
    cluster = CutOff()
    with pytest.raises(rulefold.Error, match="given up"):
        _driver.drive(["run", f"-C={lake.project}", f"--warehouse={lake.warehouse}", "latest"], cluster)
    [crash] = cluster.crashes
    assert "on an executor: cannot read" in crash and "as Parquet" in crash
