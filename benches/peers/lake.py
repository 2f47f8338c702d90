#!/usr/bin/env python3
"""Time `items` from and to object storage beside its peers, and count the calls of an idle run.

Run it under `.ci/minio`. Every engine goes through a proxy that delays each call. The server and the
proxy share the processors with the engine that is timed.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import compare
from proxy import Proxy, delaying
from pyarrow import fs

INPUTS = ["lineitem.csv", "parts.parquet", "suppliers.parquet"]
PEERS = ["polars", "clickhouse"]
BUCKET = os.environ.get("RULEFOLD_TEST_BUCKET", "")


def in_bucket(name: str) -> str:
    return f"{BUCKET.removeprefix('s3://')}/{name}"


def time_items(rulefold: str, data: Path, runs: int, proxy: Proxy, objects: fs.S3FileSystem) -> dict[str, list[tuple[float, float, int]]]:
    """For each engine, the seconds, the peak MiB and the calls of each run."""
    samples: dict[str, list[tuple[float, float, int]]] = {engine: [] for engine in [*PEERS, "rulefold"]}
    for _ in range(runs):
        objects.delete_dir_contents(in_bucket("out"), missing_dir_ok=True)
        compare.measure(run_command(rulefold, data, "nations", "suppliers", "parts"))
        for engine in samples:
            command = [sys.executable, compare.HERE / "peers.py", engine, "items", f"{BUCKET}/in", f"{BUCKET}/out/{engine}"]
            if engine == "rulefold":
                command = run_command(rulefold, data, "items")
            proxy.calls.clear()
            samples[engine].append((*compare.measure(command), len(proxy.calls)))
    return samples


def run_command(rulefold: str, data: Path, *names: str) -> list:
    return [rulefold, "-C", data, "run", "--warehouse", f"{BUCKET}/out/rulefold", "--source", f"lineitem={BUCKET}/in/lineitem.csv", *names]


def check_rows(objects: fs.S3FileSystem) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = {engine: Path(scratch, engine) for engine in PEERS}
        for engine, copy in results.items():
            fs.copy_files(in_bucket(f"out/{engine}"), str(copy), source_filesystem=objects)
        results["rulefold"] = Path(scratch, "rulefold")
        for folder in ["_delta_log", "_rulefold", "_change_data"]:
            (results["rulefold"] / folder).mkdir(parents=True)
        fs.copy_files(in_bucket("out/rulefold/items"), str(results["rulefold"]), source_filesystem=objects)
        fingerprints = {engine: str(compare.fingerprint(result)) for engine, result in results.items()}
    if len(set(fingerprints.values())) > 1:
        sys.exit(f"the results differ: {fingerprints}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rulefold", required=True, help="the release binary")
    parser.add_argument("--scale", default="1", help="TPC-H scale factor; 1 is 6 million records")
    parser.add_argument("--delay", type=float, default=20, help="milliseconds added to each call")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if not BUCKET:
        sys.exit("run this under .ci/minio")

    data = compare.make_data(options.scale, shuffle=False)
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    objects = fs.S3FileSystem(endpoint_override=endpoint, region=os.environ["AWS_REGION"])
    for name in INPUTS:
        fs.copy_files(str(data / name), in_bucket(f"in/{name}"), destination_filesystem=objects)
    with Proxy(endpoint, delaying(options.delay / 1000)) as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
        samples = time_items(options.rulefold, data, options.runs, proxy, objects)
        proxy.calls.clear()
        idle_seconds, _ = compare.measure(run_command(options.rulefold, data, "nations", "suppliers", "parts", "items"))
        idle_calls = len(proxy.calls)
    check_rows(objects)

    medians = {engine: [statistics.median(values) for values in zip(*taken)] for engine, taken in samples.items()}
    line = ", ".join(f"{engine} {seconds:.2f} s {mib:.0f} MiB {calls:.0f} calls" for engine, (seconds, mib, calls) in medians.items())
    ratio = min(medians[peer][0] for peer in PEERS) / medians["rulefold"][0]
    print(f"items: {line}; {ratio:.2f}x the fastest peer")
    print(f"idle, four stores: {idle_seconds:.2f} s, {idle_calls} calls")


if __name__ == "__main__":
    main()
