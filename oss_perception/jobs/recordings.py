"""`detect` and `mine`, over one recording or a fleet's."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from oss_perception import sinks
from oss_perception.errors import PerceptionError
from oss_perception.files import digest
from oss_perception.io.images import is_blank
from oss_perception.io.recordings import open_recording, recording_digest
from oss_perception.jobs.fleet import Fleet
from oss_perception.jobs.pipeline import Pipeline
from oss_perception.mining.database import is_store
from oss_perception.mining.miner import Miner, Ranking
from oss_perception.mining.store import Store
from oss_perception.mining.writer import GIGABYTE, Limits, StoreWriter

_log = logging.getLogger(__name__)

# Counts of frames and boxes. `refused` are the frames that could not be decoded.
Counts = Counter[str]
Outcomes = Iterator[tuple[Path, Counts | PerceptionError]]


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    recording: Path
    topic: str | None

    def key(self) -> str:
        if not self.recording.exists():
            return digest(str(self.recording).encode())  # it fails later, with the other outcomes
        return recording_digest(self.recording, self.topic, *self.pipeline.settings)


@dataclass(frozen=True)
class DetectJob(Job):
    lines: Path | None
    video: Path | None = None
    bag: Path | None = None

    def run(self) -> Counts:
        recording, counts = open_recording(self.recording, self.topic), Counts()
        outputs = (
            (sinks.json_lines_writer, self.lines),
            (sinks.video_writer, self.video),
            (sinks.bag_writer, self.bag),
        )
        with ExitStack() as stack:
            writers = [
                stack.enter_context(open_writer(path)) for open_writer, path in outputs if path
            ]
            for frame, detections in self.pipeline.run(recording):
                for write in writers:
                    write(frame, detections)
                counts.update(
                    frames=1, detections=len(detections), kept=int(detections.is_kept.sum())
                )
        counts["refused"] = recording.refused
        return counts


@dataclass(frozen=True)
class MineJob(Job):
    store: Path
    limits: Limits

    def run(self) -> Counts:
        recording, counts = open_recording(self.recording, self.topic), Counts()
        with closing(StoreWriter(self.store, self.limits)) as store:
            miner = Miner(store, Ranking.of(self.pipeline.policy))
            for frame, detections in self.pipeline.run(recording):
                blank = is_blank(frame.image)
                counts.update(frames=1, blank=blank, new=not blank and miner.add(frame, detections))
        counts["refused"] = recording.refused
        return counts


def _for_workers(pipeline: Pipeline, fleet: Fleet) -> Pipeline:
    """Ray gives a task one core, and starts it in another working directory."""
    model = replace(pipeline.model, folder=pipeline.model.folder.resolve())
    return replace(pipeline, model=model, frames_at_once=1) if fleet.is_spread else pipeline


def detect_all(
    pipeline: Pipeline, recordings: Sequence[Path], topic: str | None, folder: Path, fleet: Fleet
) -> Outcomes:
    """One file of JSON lines for each recording, with a hidden note of what it was made from."""
    names = Counter(path.resolve().name for path in set(recordings))
    jobs = {}
    for path in dict.fromkeys(path.absolute() for path in recordings):
        name = path.resolve().name
        if names[name] > 1:
            name += "-" + digest(bytes(path.resolve()))[:8]
        job = DetectJob(
            _for_workers(pipeline, fleet), path, topic, folder.absolute() / f"{name}.jsonl"
        )
        note, key = folder / f".{name}.finished", job.key()
        if (folder / f"{name}.jsonl").exists() and note.exists() and note.read_text() == key:
            _log.info("%s is already done", path)
        else:
            jobs[path] = (job, note, key)
    for job, outcome in fleet.map(DetectJob.run, [job for job, _, _ in jobs.values()]):
        _, note, key = jobs[job.recording]
        if not isinstance(outcome, PerceptionError):
            note.write_text(key)
        yield job.recording, outcome


def mine_all(
    pipeline: Pipeline,
    recordings: Sequence[Path],
    topic: str | None,
    folder: Path,
    limits: Limits,
    fleet: Fleet,
) -> Outcomes:
    """Workers fill stores of their own, since SQLite can't be shared across machines."""
    if not any(path.exists() for path in recordings):
        raise PerceptionError(f"{recordings[0]}: no such file or folder")
    is_new = not folder.exists()
    with closing(StoreWriter(folder, limits)) as store:
        limits = limits.model_copy(update={"max_gb": store.size()[1] / GIGABYTE})
        jobs, keys = [], {}
        for path in dict.fromkeys(path.absolute() for path in recordings):
            job = MineJob(_for_workers(pipeline, fleet), path, topic, folder.absolute(), limits)
            keys[path] = key = job.key()
            if store.is_finished(key):
                _log.info("%s is already in the store", path)
            else:
                jobs.append(
                    replace(job, store=job.store / f".part-{key}") if fleet.is_spread else job
                )
        for job, outcome in fleet.map(MineJob.run, jobs):
            if fleet.is_spread and is_store(job.store):
                with closing(Store(job.store)) as part:
                    store.absorb(part)
                shutil.rmtree(job.store)
            if not isinstance(outcome, PerceptionError):
                store.mark_finished(keys[job.recording])
                is_new = False
            yield job.recording, outcome
        is_empty = not store.seen(1)[0]
    if is_new and is_empty:
        shutil.rmtree(folder)
