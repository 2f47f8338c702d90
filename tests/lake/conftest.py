"""A project whose warehouse lies in a bucket. These tests run under `.ci/minio`, and skip elsewhere."""

import csv
import io
import os
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from deltalake import DeltaTable
from proxy import Proxy
from pyarrow import fs

ROOT = Path(__file__).resolve().parents[2]
RULEFOLD = os.environ.get("RULEFOLD", ROOT / "target/debug/rulefold")


class Lake:
    """A project's folder, and a prefix of its own in the bucket. Names of objects start at that prefix."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"{os.environ['RULEFOLD_TEST_BUCKET']}/{uuid.uuid4().hex}"
        self.warehouse = f"{self.address}/warehouse"
        self.endpoint = os.environ["AWS_ENDPOINT_URL"]
        assert urlsplit(self.endpoint).hostname == "127.0.0.1"
        self.objects = fs.S3FileSystem(
            access_key=os.environ["AWS_ACCESS_KEY_ID"],
            secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
            region=os.environ["AWS_REGION"],
            endpoint_override=self.endpoint,
        )

    def project(self, text):
        """Writes the project file, in which `LAKE` stands for the prefix's address."""
        (self.folder / "rulefold.toml").write_text(text.replace("LAKE", self.address))

    def start(self, *arguments, through=None, **variables):
        endpoint = through.endpoint if through else self.endpoint
        return subprocess.Popen(
            [RULEFOLD, "-C", self.folder, "--warehouse", self.warehouse, *map(str, arguments)],
            env=os.environ | {"AWS_ENDPOINT_URL": endpoint} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def call(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def run(self, *arguments, **options):
        """Gives the messages of a command that must succeed."""
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def fail(self, *arguments, **options):
        """Gives the messages of a command that must fail."""
        done = self.call(*arguments, **options)
        assert done.returncode in [1, 2], done.stderr
        return done.stderr

    def rows(self, *arguments, **options):
        """The rows that a command prints, as texts and without their header."""
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return list(csv.reader(io.StringIO(done.stdout)))[1:]

    def delta_table(self, store):
        return DeltaTable(f"{self.warehouse}/{store}")

    def proxy(self, *judge):
        return Proxy(self.endpoint, *judge)

    def path(self, name):
        return f"{self.address.removeprefix('s3://')}/{name}".rstrip("/")

    def put(self, name, content):
        with self.objects.open_output_stream(self.path(name), compression=None) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def get(self, name):
        with self.objects.open_input_stream(self.path(name), compression=None) as stream:
            return stream.read()

    def remove(self, name):
        self.objects.delete_file(self.path(name))

    def names(self, folder=""):
        """The objects below a folder."""
        selector = fs.FileSelector(self.path(folder), recursive=True, allow_not_found=True)
        found = [info for info in self.objects.get_file_info(selector) if info.is_file]
        return sorted(info.path.removeprefix(self.path("") + "/") for info in found)


@pytest.fixture
def lake(tmp_path):
    if "RULEFOLD_TEST_BUCKET" not in os.environ:
        pytest.skip("needs `.ci/minio`")
    yield Lake(tmp_path)
    assert not list(tmp_path.glob("s3:*")), "an address has been taken for a folder"
