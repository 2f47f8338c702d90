"""These tests need the wheel, with its extra `spark`, and Java."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(sys.executable).with_name("rulefold")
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


@pytest.fixture
def shop(tmp_path):
    command(tmp_path, "init", "shop")
    return tmp_path / "shop"
