"""Writers that race, die, are paused, and have a bad network. Nothing may be lost or doubled."""

import os
import random
import signal
import threading
import time

import pytest
from proxy import Fate

PROJECT = """
source.days = { path = "LAKE/in/*.csv", fields = { id = "integer", amount = "integer" } }
store.arrivals = { kind = "staging", fields = { id = "integer", amount = "integer" } }
store.totals = { kind = "cube", key = ["part"], fields = { part = "integer", amount = "integer" } }
transformation.arrive = { source = "days", target = "arrivals" }
transformation.add = { source = "arrivals", target = "totals", group.standard = { part = "MOD(id, 3)" } }
"""
SHORT_LEASE = {"RULEFOLD_LEASE_SECONDS": "1"}
FENCE = b'"operation":"FENCE"'


def deliver(lake, day):
    # Each day has a bit of its own, so a sum tells exactly which days are in it.
    lake.put(f"in/{day}.csv", f"id,amount\n{day},{1 << day}\n")


def check(lake, days):
    """Both stores have each day once, for rulefold and for another reader, and the journal agrees with them."""
    assert sorted(lake.rows("show", "arrivals")) == sorted([str(day), str(1 << day)] for day in days)
    totals = {part: sum(1 << day for day in days if day % 3 == part) for part in {day % 3 for day in days}}
    assert {int(part): int(amount) for part, amount in lake.rows("show", "totals")} == totals
    rows = lake.delta_table("totals").to_pyarrow_table().to_pylist()
    assert {row["part"]: row["amount"] for row in rows} == totals
    assert sorted(lake.delta_table("arrivals").to_pyarrow_table()["id"].to_pylist()) == sorted(days)
    assert lake.run("run") == "arrive: nothing new\nadd: nothing new\n"


def is_commit(call):
    return call.method == "PUT" and "/_delta_log/" in call.target


def is_upload(call):
    return call.method == "PUT" and "/part-" in call.target


@pytest.mark.parametrize("earlier_days", [0, 1])
@pytest.mark.parametrize("is_held_back", [is_commit, is_upload])
def test_a_writer_that_has_lost_its_lease_commits_nothing(lake, is_held_back, earlier_days):
    lake.project(PROJECT)
    for day in range(earlier_days):
        deliver(lake, day)
        lake.run("run")
    deliver(lake, earlier_days)
    is_paused, may_go_on = threading.Event(), threading.Event()

    def judge(call):
        if is_held_back(call) and not is_paused.is_set():
            writer.send_signal(signal.SIGSTOP)
            is_paused.set()
            may_go_on.wait()
        return Fate.PASS

    with lake.proxy(judge) as proxy:
        writer = lake.start("run", through=proxy, **SHORT_LEASE)
        assert is_paused.wait(60)
        # This writer commits nothing itself, so only the fence can stop the other's commit.
        assert "waiting for the warehouse's lock" in lake.run("vacuum", "--keep", 5)
        may_go_on.set()
        writer.send_signal(signal.SIGCONT)
        _, messages = writer.communicate(timeout=60)
    assert writer.returncode == 1
    assert "another has taken the warehouse over" in messages
    assert len(lake.rows("show", "arrivals")) == earlier_days
    fences = [name for name in lake.names("warehouse/arrivals/_delta_log") if FENCE in lake.get(name)]
    assert len(fences) == (is_held_back is is_commit)
    lake.run("run")
    check(lake, range(earlier_days + 1))
    changes = lake.delta_table("totals").load_cdf(starting_version=0).read_all()
    assert changes.num_rows == earlier_days + 1


def test_a_slow_writer_keeps_its_lease(lake):
    lake.project(PROJECT)
    deliver(lake, 0)
    is_uploading = threading.Event()

    def judge(call):
        if is_upload(call) and not is_uploading.is_set():
            is_uploading.set()
            time.sleep(7)
        return Fate.PASS

    with lake.proxy(judge) as proxy:
        writer = lake.start("run", through=proxy, RULEFOLD_LEASE_SECONDS="4")
        assert is_uploading.wait(60)
        assert lake.rows("requests") == []
        assert "arrive: nothing new" in lake.run("run")
        writer.communicate(timeout=60)
    assert writer.returncode == 0
    check(lake, [0])


@pytest.mark.parametrize("fate", [Fate.DROP, Fate.THROTTLE, Fate.LOSE_REPLY, Fate.CUT_REPLY])
def test_a_run_succeeds_although_every_call_fails_at_first(lake, fate):
    lake.project(PROJECT)
    seen = set()

    def judge(call):
        same_call = (call.method, call.target, call.headers.get("x-amz-content-sha256"))
        if same_call in seen:
            return Fate.PASS
        seen.add(same_call)
        return fate

    with lake.proxy(judge) as proxy:
        for day in range(2):
            deliver(lake, day)
            lake.run("run", through=proxy)
    assert [row[3] for row in lake.rows("requests")] == ["posted"] * 4
    check(lake, range(2))


@pytest.mark.parametrize("seed", range(int(os.environ.get("RULEFOLD_RACES", 2))))
def test_four_racing_writers_lose_and_double_nothing(lake, seed):
    lake.project(PROJECT)
    network = random.Random(seed)
    faults = [Fate.DROP, Fate.THROTTLE, Fate.LOSE_REPLY, Fate.CUT_REPLY]
    days = []
    delivering = threading.Lock()
    outcomes = []

    def play(number):
        chance = random.Random(f"{seed}/{number}")
        for _ in range(5):
            with delivering:
                deliver(lake, len(days))
                days.append(len(days))
            command = chance.choice([["run"]] * 4 + [["run", "--rebuild"], ["vacuum", "--keep", 1]])
            outcomes.append(write(command, chance.choice(["kill", "pause", "delay", None]), chance.randrange(1, 12)))

    def write(command, accident, puts_before):
        started = threading.Event()

        def judge(call):
            nonlocal puts_before
            started.wait()
            time.sleep(network.uniform(0, 0.01))
            # A writer that only waits makes no puts, so the accident befalls one that holds the lease.
            puts_before -= call.method == "PUT"
            if call.method == "PUT" and puts_before == 0 and accident:
                writer.send_signal({"kill": signal.SIGKILL, "pause": signal.SIGSTOP, "delay": signal.SIGCONT}[accident])
                # The call arrives late, maybe after the lease has ended.
                time.sleep(network.uniform(0.5, 2.5))
                threading.Timer(network.uniform(0, 1), writer.send_signal, [signal.SIGCONT]).start()
            return network.choice(faults) if network.random() < 0.12 else Fate.PASS

        with lake.proxy(judge) as proxy:
            writer = lake.start(*command, through=proxy, **SHORT_LEASE)
            started.set()
            _, messages = writer.communicate(timeout=300)
        return writer.returncode, messages

    players = [threading.Thread(target=play, args=[number]) for number in range(4)]
    for player in players:
        player.start()
    for player in players:
        player.join()
    time.sleep(2.5)

    assert len(outcomes) == 20
    for status, messages in outcomes:
        assert status in [0, 1, -signal.SIGKILL], messages
        assert status != 1 or "taken the warehouse over" in messages, messages
        assert "has gone back" not in messages
    assert {status for status, _ in outcomes} >= {0, -signal.SIGKILL}
    lake.run("run")
    check(lake, days)
    numbers = [int(row[0]) for row in lake.rows("requests")]
    assert numbers == list(range(1, len(numbers) + 1))
