"""`mine`: filling a store from one recording or a fleet's."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from oss_perception.core.camera_state import UNUSABLE_STATES, CameraState
from oss_perception.core.detections import Detections
from oss_perception.core.frame import Frame
from oss_perception.errors import PerceptionError
from oss_perception.io.recorded_detections import RecordedDetections
from oss_perception.io.recordings import recording_name
from oss_perception.store.database import is_store
from oss_perception.store.miner import Miner, Ranking
from oss_perception.store.reader import Store
from oss_perception.store.writer import GIGABYTE, Limits, StoreWriter
from oss_perception.support.fleet import Fleet
from oss_perception.support.parallel import in_order
from oss_perception.support.staging import remove_abandoned, scratch_folder
from oss_perception.tracking.tracker import WEAKEST_SCORE
from oss_perception.workflows.pipeline import Pipeline
from oss_perception.workflows.recording_job import Counts, Job, Outcomes

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MineJob(Job):
    """Mines one recording into the store in the folder `store`."""

    store: Path
    limits: Limits

    def run(self) -> Counts:
        """Returns how many frames there were, and how many were new, blind, frozen or refused."""
        recording = self.open_recording()
        counts = Counts(frames=0, new=0)
        with closing(StoreWriter(self.store, self.limits)) as store:
            miner = Miner(store, Ranking.of(self.pipeline.policy))

            def add(result: tuple[Frame, Detections]) -> tuple[bool, CameraState]:
                frame, detections = result
                return miner.add(frame, detections), detections.camera

            # In a thread of its own, so that the detector is fed while the disk makes it wait.
            for is_new, camera in in_order(add, self.pipeline.run(recording), threads=1):
                counts["frames"] += 1
                counts["new"] += is_new
                if camera in UNUSABLE_STATES:
                    counts[camera] += 1
        counts["refused"] = recording.refused
        return counts


def mine(
    pipeline: Pipeline,
    recordings: Sequence[Path],
    folder: Path,
    *,
    limits: Limits | None = None,
    topic: str | None = None,
    bit_depth: int | None = None,
    fleet: Fleet | None = None,
) -> Outcomes:
    """Mine as the result is iterated, yielding each recording with its counts or its error.

    Args:
        pipeline: The detector and the filter.
        recordings: Bags, videos, images or folders of images. One is passed over if the store
            has what this pipeline found in it.
        folder: The store's. It is made if missing.
        limits: The room that the store may take. Unset, it keeps its own limit.
        topic: The camera, where a bag has several.
        bit_depth: The bits that a 16-bit camera uses. Unset, they are estimated.
        fleet: Where the work runs. Unset, it runs here.

    Example:
        >>> outcomes = dict(mine(Pipeline.open(), [Path("drive")], Path("store")))
    """
    if not any(path.exists() for path in recordings):
        raise PerceptionError(f"{recordings[0]}: no such file or folder")
    limits = limits or Limits()
    fleet = fleet or Fleet()
    if isinstance(pipeline.model, RecordedDetections):
        pipeline = replace(pipeline, model=pipeline.model.given_for(recordings))
    # A frame's id and its crops need the full pixels anyway.
    pipeline = replace(pipeline.for_workers(fleet), reduced_decoding=False)
    pipeline = replace(pipeline, min_score=min(pipeline.listed_score, WEAKEST_SCORE))
    own_limit = Limits(min_free_gb=limits.min_free_gb)
    jobs = [
        MineJob(pipeline, path, topic, bit_depth, store=folder.absolute(), limits=own_limit)
        for path in dict.fromkeys(path.absolute() for path in recordings)
    ]
    is_unwanted = not folder.exists()
    with closing(StoreWriter(folder, limits)) as store:
        for recording, outcome in _run_unfinished(jobs, store, fleet):
            is_unwanted = is_unwanted and isinstance(outcome, PerceptionError)
            yield recording, outcome
        # A store that was made for recordings which all failed would only be litter.
        is_unwanted = is_unwanted and not store.seen(1).frames
    if is_unwanted:
        shutil.rmtree(folder)


def _run_unfinished(jobs: Sequence[MineJob], store: StoreWriter, fleet: Fleet) -> Outcomes:
    keys = {job.recording: job.key() for job in jobs}
    unfinished = []
    for job in jobs:
        if store.is_finished(recording_name(job.recording), keys[job.recording]):
            _log.info("%s is already in the store", job.recording)
        else:
            unfinished.append(job)
    remove_abandoned(store.folder)
    if fleet.is_spread:
        outcomes = _run_in_parts(unfinished, store, fleet)
    else:
        outcomes = fleet.map(MineJob.run, unfinished)
    for job, outcome in outcomes:
        if not isinstance(outcome, PerceptionError):
            store.mark_finished(recording_name(job.recording), keys[job.recording])
        yield job.recording, outcome


def _run_in_parts(
    jobs: Sequence[MineJob], store: StoreWriter, fleet: Fleet
) -> Iterator[tuple[MineJob, Counts | PerceptionError]]:
    """SQLite can't be shared across machines, so each job fills a store of its own, a part."""
    same_limit = {"max_gb": store.size().limit / GIGABYTE}
    with scratch_folder(store.folder.absolute(), "workers") as scratch:
        apart = [
            replace(
                job,
                store=scratch / f".part-{number}",
                limits=job.limits.model_copy(update=same_limit),
            )
            for number, job in enumerate(jobs)
        ]
        for job, outcome in fleet.map(MineJob.run, apart):
            if is_store(job.store):
                with closing(Store(job.store)) as part:
                    store.absorb(part)
                shutil.rmtree(job.store)
            yield job, outcome
