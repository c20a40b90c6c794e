"""A campaign's YAML file."""

import re
from pathlib import Path

from pydantic import Field, field_validator

from oss_perception.core.vocabulary import ClassMap
from oss_perception.selection.strategies import Strategy
from oss_perception.support.documents import Schema, validated
from oss_perception.support.files import read_yaml
from oss_perception.training.recipe import Recipe


class Dropping(Schema):
    """In this round, only the `keep` strategies with the highest OSS go on to be trained."""

    round: int = Field(1, ge=1)
    keep: int = Field(ge=1)


class Plan(Schema):
    """What a campaign is to do.

    Attributes:
        pool: The SET to pick from. Its labels stand in for the labelling of each batch.
        validation: The SET on which each model is scored.
        output: The campaign's folder.
        strategies: The rivals, by name.
        start_share: The share of the pool that is labelled at random, before round 1.
        round_share: The share that each round adds.
        drop: When to give up the strategies of low OSS, if ever.
        min_score: The lowest score that the papers' strategies see. An early model is unsure.
        train: The recipe of every model.
        fine_tune_steps: Where set, a round's model goes on from the last one for this many steps.
    """

    pool: str
    validation: str
    output: str = "campaign"
    strategies: dict[str, Strategy] = Field(min_length=1)
    rounds: int = Field(3, ge=1)
    start_share: float = Field(0.05, gt=0, lt=1)
    round_share: float = Field(0.05, gt=0, lt=1)
    drop: Dropping | None = None
    min_score: float = Field(0.1, ge=0, lt=1)
    seed: int = Field(0, ge=0)
    train: Recipe = Recipe()
    fine_tune_steps: int | None = Field(None, gt=0)

    @field_validator("strategies", mode="before")
    @classmethod
    def _names_are_plain(cls, strategies: object) -> object:
        if not isinstance(strategies, dict):
            return strategies
        for name in strategies:
            if not re.fullmatch(r"\w[\w+.-]*", str(name)):
                raise ValueError(f"{name!r} names a folder, so use letters, digits and _+.- only")
        return {str(name): parts or {} for name, parts in strategies.items()}

    def recipe_after(self, last_model: Path, merged: ClassMap = ()) -> Recipe:
        """How to train in the round after the one that made `last_model`.

        Its classes have the labels' names, so all that is left of a class map is `merged`: pairs
        of a class of the labels and the one as which it is learned.
        """
        if not self.fine_tune_steps:
            return self.train
        changes = {"init": str(last_model), "steps": self.fine_tune_steps, "class_map": merged}
        return self.train.model_copy(update=changes)

    @classmethod
    def read(cls, path: Path) -> "Plan":
        """Paths in the file are relative to the file."""
        plan = validated(cls, read_yaml(path), path)

        def beside(name: str) -> str:
            return str(path.resolve().parent / Path(name).expanduser())

        paths = {field: beside(getattr(plan, field)) for field in ("pool", "validation", "output")}
        train = plan.train
        if train.init not in (None, "starter"):
            train = train.model_copy(update={"init": beside(str(train.init))})
        return plan.model_copy(update=paths | {"train": train})
