"""Turns the calls of a run into Spark jobs.

The `rulefold` program plans each request and commits it. Spark only schedules its tasks and moves
their blocks, so specs, tasks, reports and blocks are opaque here. `_tasks` has what the executors
run, and `_frames` stages DataFrames.
"""

import functools
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Self, assert_never

from py4j.protocol import Py4JJavaError
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from . import _tasks
from ._driver import logger
from ._frames import Frames
from ._protocol import Answer, Call, Done, Failed, GatherCall, PostCall
from ._results import Error

#: The schemas in `_tasks`, as Spark writes them.
GATHER_COLUMNS = "ticket long, block binary, report string"
CUT_COLUMNS = "range long, place long, number long, block binary"
POST_COLUMNS = "range long, report string"

#: Spark brings an executor's exception to the driver only as the text of its traceback. This finds
#: the message of a `rulefold.Error` in that.
TASK_ERROR = re.compile(r"rulefold\._results\.Error: (?:error: )?(.*)")
START_OF_JAVA_STACK = re.compile(r"\n\s+at |\nJVM stacktrace")


class SparkCluster:
    """A Spark session as the cluster of one run. At the end of a `with` block, it cleans up."""

    def __init__(
        self,
        spark: SparkSession,
        frames: Mapping[str, DataFrame],
        order: Mapping[str, str | Sequence[str]],
    ) -> None:
        self.spark = spark
        #: How many threads each task uses.
        self.threads = int(spark.sparkContext.getConf().get("spark.task.cpus") or 1)
        self.frames = Frames(spark, frames, order)
        #: It marks this run's jobs among others of the same session.
        self.job_tag = f"rulefold-{uuid.uuid4().hex}"
        #: What each call to gather has made, kept on the executors' disks until it is released.
        self.gathered: list[DataFrame] = []
        slots = max(spark.sparkContext.defaultParallelism // self.threads, 1)
        self.options = [f"--slots={slots}", *self.frames.options()]

    def __enter__(self) -> Self:
        self.spark.sparkContext.addJobTag(self.job_tag)
        return self

    def __exit__(self, *_: object) -> None:
        # After an interrupt, a job may still be running.
        self.spark.sparkContext.cancelJobsWithTag(self.job_tag)
        self.spark.sparkContext.removeJobTag(self.job_tag)
        self.release()

    def answer(self, call: Call) -> Answer:
        """Does the work of a call. A job that fails becomes an answer, which fails the request."""
        try:
            return Done(kind="done", reports=self.execute(call))
        except (PySparkException, Py4JJavaError) as error:
            logger.debug("a Spark job has failed", exc_info=True)
            return Failed(kind="failed", message=f"the Spark job has failed: {cause_of(error)}")
        except Error as error:
            return Failed(kind="failed", message=str(error))

    def execute(self, call: Call) -> list[str]:
        """Does the work of a call, and gives its reports."""
        if call["call"] == "stage":
            return self.frames.stage(call["source"], call["columns"], call["folder"])
        if call["call"] == "gather":
            return self.gather(call)
        if call["call"] == "post":
            return self.post(call)
        if call["call"] == "release":
            self.release()
            return []
        assert_never(call)

    def gather(self, call: GatherCall) -> list[str]:
        """Runs each gathering task in a partition of its own, and keeps the blocks."""
        first = call["first"]
        tasks = dict(enumerate(call["tasks"], first))
        stage = _tasks.Stage(call["spec"], self.threads)
        gather_partition = functools.partial(_tasks.gather, stage, tasks)
        tickets = self.spark.range(first, first + len(tasks), numPartitions=len(tasks))
        gathered = tickets.mapInArrow(gather_partition, GATHER_COLUMNS)
        self.gathered.append(gathered.persist(StorageLevel.DISK_ONLY))
        return reports_in_order(gathered.select("ticket", "report").dropna())

    def post(self, call: PostCall) -> list[str]:
        """Brings the blocks of each range to one partition, in input order, and posts them."""
        range_count = len(call["tasks"])
        blocks = self.placeholders(range_count)
        for cut_blocks in self.cut(call):
            blocks = blocks.union(cut_blocks)
        shuffled = blocks.repartitionById(range_count, sql.col("range").cast("int"))
        in_order = shuffled.sortWithinPartitions("range", "place", "number")
        stage = _tasks.Stage(call["spec"], self.threads)
        post_partition = functools.partial(_tasks.post, stage, call["tasks"])
        return reports_in_order(in_order.mapInArrow(post_partition, POST_COLUMNS))

    def cut(self, call: PostCall) -> list[DataFrame]:
        """The gathered blocks, cut along the ranges on the executors that hold them."""
        tasks = {
            ticket: _tasks.CutTask(place, task) for place, (ticket, task) in enumerate(call["cuts"])
        }
        stage = _tasks.Stage(call["cut_spec"], self.threads)
        cut_partition = functools.partial(_tasks.cut, stage, tasks)
        return [
            gathered.select("ticket", "block").dropna().mapInArrow(cut_partition, CUT_COLUMNS)
            for gathered in self.gathered
        ]

    def placeholders(self, range_count: int) -> DataFrame:
        """A row without a block for each range.

        They make every posting task run, since a range that no block reaches may still have stored
        rows to change.
        """
        ranges = self.spark.range(range_count, numPartitions=1)
        return ranges.selectExpr(
            "id as range", "-1L as place", "0L as number", "cast(null as binary) as block"
        )

    def release(self) -> None:
        """Drops the gathered blocks."""
        while self.gathered:
            self.gathered.pop().unpersist()


def reports_in_order(numbered_reports: DataFrame) -> list[str]:
    """Runs the job of a DataFrame whose two columns are a task's number and its report."""
    return [report for _, report in sorted(numbered_reports.collect())]


def cause_of(error: Exception) -> str:
    """Why a job has failed: what a task has said, or else Spark's message without Java's stack."""
    message = str(error)
    task_error = TASK_ERROR.search(message)
    if task_error:
        return task_error[1]
    return START_OF_JAVA_STACK.split(message)[0].strip()
