"""A store keeps its limit and its frames: resized, migrated, read-only or shared."""

import json
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from support import observation, scene, stamped, write_bag

from oss_perception.errors import PerceptionError
from oss_perception.filtering.policy import Policy
from oss_perception.io.provenance import Provenance
from oss_perception.selection import export
from oss_perception.selection.choose import Request
from oss_perception.store import schema
from oss_perception.store.miner import Miner, Ranking
from oss_perception.store.reader import Store
from oss_perception.store.writer import Limits, StoreWriter
from oss_perception.workflows.resize import resize


def query(folder, text):
    with closing(sqlite3.connect(folder / "store.sqlite")) as database:
        return database.execute(text).fetchall()


def summary(folder):
    with closing(Store(folder)) as store:
        return store.summary()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_accounts_add_up(folder):
    pools = dict(query(folder, "SELECT name, bytes FROM pools"))
    reservoir = "id < (SELECT threshold FROM pools WHERE name = 'reservoir')"
    for pool, members in (("candidates", "is_candidate"), ("reservoir", reservoir)):
        assert query(folder, f"SELECT total(bytes) FROM frames WHERE {members}") == [(pools[pool],)]
    assert query(folder, "SELECT id FROM images") == query(
        folder, "SELECT id FROM frames ORDER BY 1"
    )


def test_a_store_keeps_its_limit_and_refuses_a_lower_one(fill):
    folder = fill(range(200), max_gb=100)
    assert summary(fill([]))["size_limit"] == 100e9
    with pytest.raises(PerceptionError, match=r"limit is 100 GB.*resize .* --max-gb 0.001"):
        fill([], max_gb=0.001)
    assert (summary(folder)["size_limit"], summary(folder)["frames"]) == (100e9, 200)


def test_resize_says_what_will_go_and_deletes_just_that_when_told(fill, run):
    folder = fill(range(200))
    before = summary(folder)
    asked = run("resize", folder, "--max-gb", 0.001, status=1)
    assert summary(folder) == before
    run("resize", folder, "--max-gb", 0.001, "--yes")
    after = summary(folder)
    assert f"would delete {200 - after['frames']} of its 200 frames" in asked.err
    assert "drive" in asked.out and after["bytes"] <= after["size_limit"] == 1e6
    ids = "SELECT id FROM frames ORDER BY id"
    assert query(folder, ids) == query(fill(range(200), "always_small", 0.001), ids)
    assert_accounts_add_up(folder)
    assert "deleted 0 of" in run("resize", folder, "--max-gb", 5).out
    assert "no such file" in run("resize", "elsewhere", "--max-gb", 5, status=1).err
    assert "greater than 0" in run("resize", folder, "--max-gb", 0, "--yes", status=1).err


def test_a_running_writer_heeds_a_limit_that_was_raised_under_it(fill, run):
    with closing(StoreWriter(fill([], max_gb=0.001), Limits(min_free_gb=0))) as store:
        run("resize", store.folder, "--max-gb", 1)
        miner = Miner(store, Ranking())
        assert all(miner.add(*observation(seed)) for seed in range(150))
        assert store.summary()["frames"] == 150


def test_after_a_raise_the_sample_stays_uniform_and_mining_again_fills_the_room(fill):
    small = summary(fill(range(300), max_gb=0.001))
    folder = fill([], max_gb=0.002)
    # The candidates that were stored all along must not pass for part of a larger sample.
    every_id = [one for (one,) in query(folder, "SELECT id FROM seen ORDER BY id")]
    with closing(Store(folder)) as store:
        sample = [one for one in every_id if one < store.reservoir_threshold()]
        assert len(sample) >= small["reservoir"] and all(map(store.jpeg, sample))
    fill(range(300))
    frames = "SELECT id, is_candidate FROM frames ORDER BY id"
    assert query(folder, frames) == query(fill(range(300), "always_large", 0.002), frames)
    assert summary(folder)["reservoir"] > 1.5 * small["reservoir"]
    assert_accounts_add_up(folder)


def test_after_a_raise_mine_reads_a_finished_recording_again(run, tmp_path):
    write_bag(tmp_path / "bag", stamped(map(scene, range(4))))
    options = ["bag", "--store", "store", "--min-free-gb", 0]
    assert "holds 4" not in run("mine", *options, "--max-gb", 2e-5).out
    assert "holds 4 of 4" in run("mine", *options, "--max-gb", 1).out
    assert "resize" in run("mine", *options, "--max-gb", 0.5, status=1).err


def test_going_back_to_an_earlier_policy_or_model_mines_a_recording_again(run, tmp_path):
    write_bag(tmp_path / "bag", stamped(map(scene, range(2))))
    write_bag(tmp_path / "bag2", stamped(map(scene, range(2, 4))))
    policy = Policy.load()
    protected = [rule.model_copy(update={"protected": True}) for rule in policy.classes]
    policy.model_copy(update={"classes": tuple(protected)}).write(tmp_path / "other.json")
    options = ["--store", "store", "--min-free-gb", 0]
    found = "SELECT id, source, objects FROM frames ORDER BY id"
    run("mine", "bag", "bag2", *options)
    first = query(tmp_path / "store", found)
    run("mine", "bag", *options, "--policy", "other.json")
    assert query(tmp_path / "store", found) != first
    assert "bag2 is already in the store" in run("mine", "bag", "bag2", *options).err
    assert query(tmp_path / "store", found) == first
    assert "bag is already in the store" in run("mine", "bag", *options).err


def test_mine_counts_one_image_in_digits_and_clears_the_parts_of_a_killed_run(run, fill, tmp_path):
    fill([])
    left = fill(range(2), "store/.partial-0123abcd-workers/.part-0").parent
    cv2.imwrite(str(tmp_path / "one.png"), scene(0))
    assert ", 1 new" in run("mine", "one.png", "--store", "store", "--min-free-gb", 0).out
    assert not left.exists()


@pytest.mark.parametrize(
    ("camera", "stored"), [("blind", 0), ("frozen", 0), ("degraded", 1), ("unknown", 1)]
)
def test_a_blind_or_frozen_camera_leaves_no_trace(tmp_path, camera, stored):
    frame, found = observation(0)
    with closing(StoreWriter(tmp_path, Limits(min_free_gb=0))) as store:
        assert Miner(store, Ranking()).add(frame, replace(found, camera=camera)) == stored
        assert store.summary()["frames"] == store.summary()["frames_seen"] == stored


def test_exports_at_once_share_no_frame(fill, tmp_path):
    stores = [fill(range(100), "one"), fill(range(100, 200), "two")]

    def export_as(number):
        order = stores[::-1] if number % 2 else stores
        return export.export_batch(order, Request(count=10), tmp_path / f"batch_{number}")

    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(export_as, range(4)))
    assert len({frame.frame for batch in batches for frame in batch.frames}) == 40


def test_a_writer_adds_and_flushes_in_the_middle_of_an_export(fill, tmp_path, monkeypatch):
    with closing(StoreWriter(fill(range(10)), Limits(min_free_gb=0))) as logger:

        def log_a_frame(*_):
            assert Miner(logger, Ranking()).add(*observation(11))
            logger.flush()

        monkeypatch.setattr(export, "write_contact_sheets", log_a_frame)
        export.export_batch([logger.folder], Request(count=3), tmp_path / "batch")
        assert (logger.summary()["frames"], logger.summary()["exported"]) == (11, 3)


def test_a_flush_fails_if_the_store_is_gone(fill, tmp_path):
    with closing(StoreWriter(fill(range(2)), Limits(min_free_gb=0))) as store:
        store.folder.rename(tmp_path / "moved")
        with pytest.raises(PerceptionError, match="no such file"):
            store.flush()


def test_threads_share_one_store(fill, run):
    with closing(Store(fill(range(20)))) as store:
        frames = store.as_set().frames
        expected = [frame.image.read_bytes() for frame in frames]
        together = threading.Barrier(8)

        def read_all(_):
            together.wait()
            return [frame.image.read_bytes() for frame in frames * 20]

        with ThreadPoolExecutor(8) as threads:
            assert all(read == expected * 20 for read in threads.map(read_all, range(8)))
    assert "Wrote 2" in run("subset", "store", "--reference", "store", "--trust-prelabels").out


@pytest.fixture
def old_store(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("released") / "version_1.tar.xz", tmp_path)
    return tmp_path / "store"


@pytest.fixture
def make_read_only(monkeypatch):
    """Root may write anywhere, so it is told otherwise, and tests check that no file changed."""
    locked = []

    def make_read_only(folder):
        locked.extend([folder, *folder.iterdir()])
        for path in locked:
            path.chmod(0o555)
        if os.geteuid() == 0:
            monkeypatch.setattr(os, "access", lambda path, mode: Path(path) not in locked)

    yield make_read_only
    for path in locked:
        path.chmod(0o755)


@pytest.mark.parametrize("read_only", [False, True])
def test_reading_an_old_store_finds_it_whole_and_leaves_it_as_it_is(
    old_store, make_read_only, read_only
):
    if read_only:
        make_read_only(old_store)
    before = files(old_store)
    with closing(Store(old_store)) as store:
        images = {frame.image.read_bytes() for frame in store.as_set().frames}
        assert (store.summary()["format_version"], len(store.exports())) == (1, 5)
    assert images == set(files(old_store.parent / "drive").values())
    assert files(old_store) == before


@pytest.mark.parametrize("beside", [[], ["-wal"], ["-wal", "-shm"]], ids=str)
def test_a_read_only_store_is_read_with_the_commits_in_its_log(
    fill, run, tmp_path, make_read_only, beside
):
    copy = tmp_path / "copy"
    copy.mkdir()
    with closing(StoreWriter(fill(range(3)), Limits(min_free_gb=0))) as store:
        Miner(store, Ranking()).add(*observation(3))
        for suffix in ("", *beside):
            shutil.copy(store.folder / f"store.sqlite{suffix}", copy)
    make_read_only(copy)
    before = files(copy)
    assert json.loads(run("inspect", copy, "--json").out)["frames"] == (4 if beside else 3)
    run("similarity", copy, "--reference", copy)
    assert "read-only" in run("select", copy, "-n", 1, "-o", "batch", status=1).err
    after = files(copy)
    assert after.keys() == before.keys() and after["store.sqlite"] == before["store.sqlite"]


def test_a_writer_migrates_an_old_store_to_the_tables_of_a_new_one(old_store, fill):
    columns = (
        "SELECT t.name, c.* FROM sqlite_master t "
        "LEFT JOIN pragma_table_info(t.name) c ORDER BY 1, 2"
    )
    before = summary(old_store)
    StoreWriter(old_store, Limits()).close()
    assert query(old_store, columns) == query(fill([], "new"), columns)
    # Each added table takes a page, and so does its index.
    grown = before["bytes"] + 2 * 4096 * len(schema.ADDED_TABLES)
    assert summary(old_store) == before | {"format_version": schema.FORMAT_VERSION, "bytes": grown}
    placed = "SELECT count(*) FROM exports JOIN frames USING (id, timeline, time_ns)"
    assert query(old_store, placed) == [(5,)]
    assert_accounts_add_up(old_store)


def test_a_migration_that_fails_leaves_the_old_store(old_store, monkeypatch):
    def full_disk(sql):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patched:
        patched.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, full_disk))
        with pytest.raises(PerceptionError, match="disk is full"):
            StoreWriter(old_store, Limits())
    assert query(old_store, "PRAGMA user_version") == [(1,)]
    assert summary(old_store)["frames"] == 8


def test_the_random_frames_of_an_old_batch_stay_usable(old_store):
    batch = export.Batch.read(old_store.parent / "batch/batch.json")
    assert {(frame.random, frame.role) for frame in batch.frames} == {
        (True, "random"),
        (False, "picked"),
    }
    for frame in batch.frames:
        origin = Provenance.from_file_name(frame.file)
        assert origin.may_fit == origin.may_test == frame.random != origin.may_train


def test_a_resize_that_is_not_confirmed_leaves_an_old_store_as_it_is(old_store):
    before = files(old_store)
    resizing = resize(old_store, 1e-6)
    assert (resizing.is_done, resizing.lost.total()) == (False, resizing.frames)
    assert files(old_store) == before


def test_a_store_may_be_the_top_folder_of_a_disk(fill, tmp_path):
    (tmp_path / "store/lost+found").mkdir(parents=True)
    assert summary(fill([1]))["frames"] == 1
