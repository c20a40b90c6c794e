"""Running a campaign through the same mining, selection and training that a team would use."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from oss_perception.core.detections import Detections
from oss_perception.core.frame import Frame
from oss_perception.core.vocabulary import ClassMap
from oss_perception.datasets.appearance import training_digests
from oss_perception.datasets.matching import COCO_IOUS, Evidence, match
from oss_perception.datasets.screening import Screened
from oss_perception.datasets.sets import open_set
from oss_perception.detector.detector import Detector
from oss_perception.detector.model import Model, model_folder
from oss_perception.errors import PerceptionError
from oss_perception.evaluation.detection import AP_MIN_SCORE, average_precision
from oss_perception.fitting.calibrate import calibrate
from oss_perception.selection.choose import pick
from oss_perception.selection.guided import Guides
from oss_perception.selection.pool import score_pool
from oss_perception.similarity.crops import crops_of
from oss_perception.similarity.oss import compare, rank_sets
from oss_perception.similarity.scenes import Scene, Scenes, signature
from oss_perception.store.miner import Miner, Ranking
from oss_perception.store.reader import Store
from oss_perception.store.writer import Limits, StoreWriter
from oss_perception.support.files import require_vacant
from oss_perception.support.parallel import in_order
from oss_perception.support.progress import tracked
from oss_perception.tracking.tracker import WEAKEST_SCORE
from oss_perception.training.inheritance import inherit
from oss_perception.training.recipe import Recipe
from oss_perception.training.train import train
from oss_perception.workflows.campaign.plan import Plan
from oss_perception.workflows.campaign.state import START, State, Step
from oss_perception.workflows.evidence import detect_in_set

_log = logging.getLogger(__name__)

STATE_FILE = "campaign.json"
# Every frame of the pool must stay a candidate.
_UNLIMITED = Limits(max_gb=1e6, min_free_gb=0)


class Campaign:
    """Carries out a plan in its output folder, from wherever an earlier run of it stopped."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._folder = Path(plan.output)
        self._validation = Screened(open_set(plan.validation)).as_ground_truth(False).with_images()
        pool = Screened(open_set(plan.pool)).as_ground_truth(False).with_images()
        held_out = training_digests(self._validation.labelled.frames)
        shared = pool.appearances.trained_on(pool.labelled.frames, held_out)
        self._pool = pool.leave_out(shared.__contains__, "that the validation set has").labelled
        self._merged: ClassMap = ()
        init = model_folder(plan.train.init) if plan.train.init else None
        if init and init.is_dir():
            parent = Model.open(init).description
            self._validation.without_trained(parent)
            classes = inherit(parent.class_names, self._pool.class_names, (), plan.train.class_map)
            self._merged = tuple(classes.merged.items())
        self.state = self._resumed(State(plan=plan, pool_digest=self._pool.frames_digest()))
        self._evidence = cache(self._evaluate)
        self._scene = cache(self._read_scene)
        self._pool_crops = crops_of(self._pool)
        self._reference = crops_of(self._validation.labelled)

    def _resumed(self, fresh: State) -> State:
        path = self._folder / STATE_FILE
        if not path.exists():
            require_vacant(self._folder)
            return fresh
        state = State.read(path)
        # More rounds may be added to a campaign, but nothing else may change under it.
        same_plan = state.plan.model_copy(update={"rounds": fresh.plan.rounds}) == fresh.plan
        if not same_plan or state.pool_digest != fresh.pool_digest:
            raise PerceptionError(f"{self._folder}: holds a campaign with another plan or pool")
        return fresh.model_copy(update={"steps": state.steps})

    def _step(self, strategy: str, number: int) -> Step | None:
        key = (strategy if number else START, number)
        return next((step for step in self.state.steps if (step.strategy, step.round) == key), None)

    def _save(self, *steps: Step) -> None:
        merged = {(step.round, step.strategy): step for step in (*self.state.steps, *steps)}
        self.state = self.state.model_copy(update={"steps": tuple(merged.values())})
        self.state.write(self._folder / STATE_FILE)

    def _new_step(self, strategy: str, number: int, frames: list[int]) -> Step:
        boxes = sum(len(self._pool.frames[index].labels) for index in frames)
        return Step(strategy=strategy, round=number, frames=tuple(sorted(frames)), boxes=boxes)

    def _frame_count(self, share: float) -> int:
        return max(round(share * len(self._pool.frames)), 1)

    def _model_folder(self, step: Step) -> Path:
        return self._folder / "models" / f"round{step.round}-{step.strategy}"

    def _evaluate(self, model: Path) -> Evidence:
        detector = Detector.load(model, min_score=AP_MIN_SCORE, threads=1)
        found = detect_in_set(self._validation, detector)
        return match(
            self._validation.labelled,
            found,
            iou=0.5,
            min_score=self._plan.min_score,
            class_map=self._merged,
            ious=COCO_IOUS,
        )

    def _recipe(self, step: Step) -> Recipe:
        last = self._step(step.strategy, step.round - 1) if step.round else None
        if last is None:
            return self._plan.train
        return self._plan.recipe_after(self._model_folder(last), self._merged)

    def _train(self, step: Step) -> None:
        if step.dropped or step.ap50 is not None:
            return
        _log.info(
            "Round %d, %s: training on %d frames", step.round, step.strategy, len(step.frames)
        )
        if not self._model_folder(step).exists():
            started = time.monotonic()
            frames = (self._pool.frames[index] for index in step.frames)
            train([self._pool.with_frames(frames)], self._model_folder(step), self._recipe(step))
            step = step.model_copy(update={"training_seconds": time.monotonic() - started})
            self._save(step)
        found = average_precision(self._evidence(self._model_folder(step)))
        by_class = {name: one.ap50 for name, one in found.classes.items()}
        self._save(
            step.model_copy(update={"ap50": found.ap50, "ap": found.ap, "class_ap50": by_class})
        )

    @contextmanager
    def _mined(self, last: Step) -> Iterator[Store]:
        """A store of the frames that are not labelled yet, as the step's model sees them."""
        min_score = self._plan.min_score
        unlabelled = sorted(set(range(len(self._pool.frames))) - set(last.frames))
        if not unlabelled:
            raise PerceptionError(f"the pool is used up after round {last.round}; lower the shares")
        evidence = self._evidence(self._model_folder(last))
        counted = evidence.matches.counted(min_score)
        calibration = calibrate(counted, evidence) if counted.correct.any() else None
        weakest = min(min_score, WEAKEST_SCORE)
        detector = Detector.load(self._model_folder(last), min_score=weakest, threads=1)

        def detected(index: int) -> tuple[Frame, Detections]:
            labelled = self._pool.frames[index]
            encoded = labelled.require_image().read_bytes()
            frame = Frame(labelled.read(), str(index), "pool", encoded=encoded)
            return frame, detector(frame.image)

        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(StoreWriter(Path(scratch), _UNLIMITED)) as store,
        ):
            miner = Miner(store, Ranking(min_score, calibration))
            for frame, found in tracked(in_order(detected, unlabelled), len(unlabelled), "Mining"):
                miner.add(frame, found)
            yield store

    def _read_scene(self, index: int) -> Scene:
        return Scene(signature(self._pool.frames[index].read()), stamp_ns=0)

    def _select(self, name: str, last: Step, store: Store) -> Step:
        """No stretch is reserved, since the validation set is the campaign's evidence."""
        pool = score_pool([store], self._plan.strategies[name], self._plan.seed + last.round)
        # As with a team's earlier batches, no near-duplicate of a labelled frame is picked.
        scenes = Scenes(list(in_order(self._scene, last.frames)))
        guides = Guides(self._pool_crops.of_frames(np.array(last.frames), name), self._reference)
        wanted = self._frame_count(self._plan.round_share)
        choices = pick(pool, wanted, np.ones(len(pool.ids), bool), scenes, guides)
        if not choices:
            raise PerceptionError(
                f"after round {last.round} the pool has only near-duplicates of labelled frames"
            )
        picked = [int(choice.record.name) for choice in choices]
        return self._new_step(name, last.round + 1, [*last.frames, *picked])

    def _select_round(self, number: int) -> list[Step]:
        """A step for each strategy still running. Those that share a model share its mining."""
        waiting: dict[Path, tuple[Step, list[str]]] = {}
        for name in self._plan.strategies:
            last = self._step(name, number - 1)
            if last and not last.dropped and not self._step(name, number):
                _, names = waiting.setdefault(self._model_folder(last), (last, []))
                names.append(name)
        for last, names in waiting.values():
            with self._mined(last) as store:
                self._save(*(self._select(name, last, store) for name in names))
        steps = (self._step(name, number) for name in self._plan.strategies)
        return [step for step in steps if step]

    def _rank(self, steps: list[Step]) -> list[Step]:
        """Add each step's OSS, and mark the weak ones if this is the round that drops."""
        drop = self._plan.drop
        keep = drop.keep if drop and drop.round == steps[0].round else len(steps)
        sets = [self._pool_crops.of_frames(np.array(step.frames), step.strategy) for step in steps]
        ranked = []
        for step, one in zip(steps, rank_sets(compare(sets, self._reference), keep), strict=True):
            by_class = {name: part.similarity for name, part in one.classes.items()}
            measures = {"oss": one.oss, "class_similarity": by_class, "dropped": one.drop}
            ranked.append(step.model_copy(update=measures))
        return ranked

    def _random_start(self) -> Step:
        order = np.random.default_rng(self._plan.seed).permutation(len(self._pool.frames))
        count = self._frame_count(self._plan.start_share)
        return self._new_step(START, 0, order[:count].tolist())

    def run(self) -> State:
        """Do every step that is not done yet."""
        start = self._step(START, 0) or self._random_start()
        self._save(start)
        self._train(start)
        for number in range(1, self._plan.rounds + 1):
            steps = self._rank(self._select_round(number))
            self._save(*steps)
            for step in steps:
                self._train(step)
        return self.state
