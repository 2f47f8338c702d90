"""These tests need the wheel, with its extra `spark`, and Java.

Without the wheel, set PYTHONPATH to the folder `python`, and RULEFOLD_PROGRAM to a build of the program.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

PROGRAM = Path(os.environ.get("RULEFOLD_PROGRAM") or Path(sys.executable).with_name("rulefold"))
ROOT = Path(__file__).resolve().parents[2]


def command(folder, *words):
    done = subprocess.run([PROGRAM, "-C", folder, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def session(master, **settings):
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.sql.shuffle.partitions": "3"}
    return SparkSession.builder.master(master).config(map=settings).getOrCreate()


@contextmanager
def two_executors(**settings):
    import pyspark

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", pyspark.__path__[0])
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        with session("local-cluster[2,1,1024]", **{"spark.scheduler.minRegisteredResourcesRatio": "1"}, **settings) as spark:
            yield spark


@pytest.fixture
def shop(tmp_path):
    command(tmp_path, "init", "shop")
    return tmp_path / "shop"
