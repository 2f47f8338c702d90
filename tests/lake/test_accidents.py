"""Single accidents at chosen calls: a call that arrives after another writer has taken over, or a read that fails."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest
from proxy import Fate
from test_warehouse import ignoring


def project(store="totals", was=None):
    return f"""
        source.days = {{ path = "day_*.csv", fields = {{ id = "text", amount = "integer" }} }}
        store.{store} = {{ {f'was = "{was}",' if was else ""} kind = "cube", key = ["id"], fields = {{ id = "text", amount = "integer" }} }}
        transformation.take = {{ source = "days", target = "{store}" }}
    """


RENAMED = project("sums", was="totals")


def deliver(lake, day, prefix="day"):
    (lake.folder / f"{prefix}_{day}.csv").write_text(f"id,amount\na,{10**day}\n")


def load(lake, *days):
    for day in days:
        deliver(lake, day)
        lake.run("run")


def total(lake, store="totals"):
    [[_, amount]] = lake.rows("show", store)
    return int(amount)


def puts(part):
    return lambda call: call.method == "PUT" and part in call.target


@contextmanager
def late_call(lake, is_chosen, *command):
    """Kills a writer as it makes the first chosen call. That call arrives at the end of the `with` block."""
    is_held, may_arrive = threading.Event(), threading.Event()

    def judge(call):
        if is_held.is_set() or not is_chosen(call):
            return Fate.PASS
        writer.send_signal(signal.SIGKILL)
        is_held.set()
        may_arrive.wait()
        return Fate.LOSE_REPLY

    with lake.proxy(judge) as proxy:
        writer = lake.start(*command, through=proxy, RULEFOLD_LEASE_SECONDS="1")
        assert is_held.wait(60)
        writer.communicate()
        yield
        may_arrive.set()
        time.sleep(0.5)


def die_after_commit(lake):
    has_committed = threading.Event()

    def is_outcome(call):
        if puts("_delta_log")(call):
            has_committed.set()
        return has_committed.is_set() and puts(".jsonl")(call)

    with late_call(lake, is_outcome, "run"):
        pass


@pytest.fixture
def loaded(lake):
    lake.project(project())
    load(lake, 1, 2)
    return lake


def test_a_late_sign_of_a_move_moves_nothing(loaded):
    loaded.project(RENAMED)
    with late_call(loaded, puts("_moving"), "run"):
        loaded.run("run")
        reused = project().replace("days", "more").replace("day_", "more_").replace("take", "other")
        loaded.project(project("sums") + reused)
        deliver(loaded, 5, "more")
        loaded.run("run")
    for _ in range(2):
        assert (total(loaded, "sums"), total(loaded, "totals")) == (110, 100_000)
        loaded.run("run")
    assert "warehouse/_moving" not in loaded.names()


def test_a_late_commit_into_a_folder_that_has_moved_harms_nothing(loaded):
    deliver(loaded, 3)
    with late_call(loaded, puts("_delta_log"), "run"):
        loaded.project(RENAMED)
        loaded.run("run")
    load(loaded, 4)
    assert total(loaded, "sums") == 11110


def test_a_store_is_renamed_although_another_tool_has_marked_its_folders(loaded):
    loaded.objects.create_dir(loaded.path("warehouse/totals/_change_data"))
    loaded.project(RENAMED)
    load(loaded, 3)
    assert total(loaded, "sums") == 1110


@pytest.mark.parametrize("meanwhile", [["vacuum", "--keep", 0], ["run"]])
def test_a_late_plan_of_a_rollback_is_dropped(loaded, meanwhile):
    with late_call(loaded, puts("rollback.json"), "rollback", 2):
        deliver(loaded, 3)
        loaded.run(*meanwhile)
    load(loaded, 4)
    assert total(loaded) == 11110
    assert "rolled back" not in str(loaded.rows("requests"))


def test_a_late_erasure_of_messages_does_not_shorten_the_journal(loaded):
    def fail_once():
        (loaded.folder / "day_9.csv").write_text("id,amount\na,x\n")
        loaded.fail("run")
        (loaded.folder / "day_9.csv").unlink()

    fail_once()
    loaded.run("delete", "totals", "--where", "id = 'a'")
    with late_call(loaded, puts(".jsonl"), "vacuum", "--keep", 0):
        load(loaded, 3)
        fail_once()
        requests = loaded.rows("requests")
    assert loaded.rows("requests") == requests


def test_the_fence_leaves_no_gap_in_a_store_that_was_restored(loaded):
    deliver(loaded, 3)
    die_after_commit(loaded)
    for version in [1, 2]:
        loaded.remove(f"warehouse/totals/_delta_log/{version:020}.json")
    assert "has gone back" in loaded.run("run")
    assert total(loaded) == 1110


def test_the_fence_replaces_no_commit_on_a_server_that_ignores_its_condition(loaded):
    deliver(loaded, 3)
    die_after_commit(loaded)
    with loaded.proxy(ignoring("if-none-match")) as proxy:
        assert "ignores conditional puts" in loaded.fail("run", through=proxy)
    assert total(loaded) == 1110


def refusing(part):
    """Has the server refuse each read that has this in its target."""

    def judge(call):
        if call.method == "GET" and part in call.target:
            call.headers["authorization"] = call.headers["authorization"][:-6] + "000000"
        return Fate.PASS

    return judge


def test_a_file_that_cannot_be_reached_is_not_taken_for_a_damaged_one(loaded):
    with loaded.proxy(refusing("/part-")) as proxy:
        message = loaded.fail("run", "--rebuild", "--force", through=proxy)
    assert "403" in message
    assert "damaged" not in message
    assert "backup" not in message


def test_nothing_is_committed_after_a_read_has_failed(loaded):
    # The new store would lack the archived file, which only the old store's log tells.
    (loaded.folder / "day_1.csv").unlink()
    loaded.project(project("sums"))
    loaded.remove("warehouse/_lease")
    with loaded.proxy(refusing("/totals/_delta_log/")) as proxy:
        assert "an earlier call of this command has failed" in loaded.fail("run", through=proxy)
    assert loaded.rows("show", "sums") == []


def test_files_that_cannot_be_listed_are_not_called_gone(lake):
    lake.project(project().replace("day_*", "LAKE/in/*"))
    lake.put("in/1.csv", "id,amount\na,1\n")
    lake.run("run")
    with lake.proxy(refusing("in%2F")) as proxy:
        message = lake.fail("rollback", 1, through=proxy)
    assert "cannot list" in message
    assert "--force" not in message
