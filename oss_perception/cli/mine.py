"""`mine`, `select`, `similarity` and `subset`."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Annotated, Literal

import typer

from oss_perception.cli import options
from oss_perception.cli.output import print_json, print_outcomes, print_table
from oss_perception.errors import require_extra
from oss_perception.files import validated

_log = logging.getLogger(__name__)
_Reference = Annotated[str, typer.Option(metavar="SET", help="The set to be like.")]


def mine(
    inputs: options.Inputs,
    store: Annotated[
        Path, options.path_option(help_text="The store's folder. It is made if missing.")
    ],
    max_gb: Annotated[
        float | None, typer.Option(help="The store's size limit. [default: its own, or 20]")
    ] = None,
    min_free_gb: Annotated[float, typer.Option(help="The disk space to leave free.")] = 1.0,
    topic: options.Topic = None,
    model: options.Model = None,
    policy: options.Policy = None,
    backend: options.Backend = "auto",
    workers: options.Workers = 1,
    ray: options.Ray = None,
) -> None:
    """Do what the logger node does, at disk speed."""
    from oss_perception.detector.model import Model
    from oss_perception.jobs.fleet import Fleet
    from oss_perception.jobs.pipeline import Pipeline, policy_for
    from oss_perception.jobs.recordings import mine_all
    from oss_perception.mining.store import Store
    from oss_perception.mining.writer import Limits

    limits, opened = (
        validated(Limits, {"max_gb": max_gb, "min_free_gb": min_free_gb}, "mine"),
        Model.open(model),
    )
    pipeline = Pipeline(opened, policy_for(opened, policy), backend)
    print_outcomes(mine_all(pipeline, inputs, topic, store, limits, Fleet(workers, ray)))
    with closing(Store(store)) as filled:
        summary = filled.summary()
    print(
        f"{store} holds {summary['frames']} of {summary['frames_seen']} frames seen, in "
        f"{summary['bytes'] / 1e6:.0f} MB"
    )


def select(
    stores: Annotated[
        list[Path], options.path_argument("STORE...", "Stores, of one vehicle or several.")
    ],
    count: Annotated[int, typer.Option("--count", "-n", help="Frames in the batch.")],
    output: Annotated[Path, options.output("The batch's folder, which must not exist.")],
    label_format: Annotated[
        str, typer.Option("--format", help="coco, yolo, kitti, cvat or label-studio.")
    ] = "coco",
    score: Annotated[
        str, typer.Option(help="entropy, al, ent+al, ep_cls, ep_loc, ep, ep-al, max or random.")
    ] = "entropy",
    calibrated: Annotated[bool, typer.Option("--calibrated/--raw")] = True,
    balanced: Annotated[
        bool, typer.Option("--balanced/--unbalanced", help="Favour rare classes.")
    ] = True,
    aggregate: Annotated[
        str, typer.Option(help="Over a frame's objects: max, mean or sum.")
    ] = "max",
    pick: Annotated[
        str, typer.Option(help="top, bins, or oss to raise the labelled set's OSS.")
    ] = "top",
    labelled: Annotated[
        list[str] | None,
        typer.Option(metavar="SET", help="For --pick oss: what is labelled already."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="SET", help="For --pick oss. [default: all that the stores have seen]"
        ),
    ] = None,
    class_map: options.ClassMap = None,
    random_share: Annotated[
        float, typer.Option(help="The share drawn at random, for fit and evaluate.")
    ] = 0.2,
    keep_duplicates: Annotated[
        bool, typer.Option("--keep-duplicates", help="Don't skip near-duplicates.")
    ] = False,
    reexport: Annotated[
        bool, typer.Option("--reexport", help="Allow frames of earlier batches.")
    ] = False,
    seed: options.Seed = 0,
) -> None:
    """Export the frames most worth labelling, with pre-labels."""
    from oss_perception.jobs.sets import open_guides
    from oss_perception.mining.batch import export_batch
    from oss_perception.mining.selection import Request
    from oss_perception.vocabulary import parse_class_map

    strategy = {
        "score": score,
        "calibrated": calibrated,
        "balanced": balanced,
        "aggregate": aggregate,
        "pick": pick,
    }
    asked = {
        "count": count,
        "random_share": random_share,
        "skip_duplicates": not keep_duplicates,
        "reexport": reexport,
    }
    request = validated(Request, asked | {"strategy": strategy, "seed": seed}, "select")
    if (labelled or reference) and request.strategy.pick != "oss":
        raise typer.BadParameter("--labelled and --reference serve --pick oss only")
    guides = open_guides(stores[0], labelled or [], reference, parse_class_map(class_map or []))
    batch = export_batch(stores, request, output, label_format.lower().replace("_", "-"), *guides)
    print_table(
        ("", "frame", "why"), ((n, one.frame, one.reason) for n, one in enumerate(batch.frames, 1))
    )
    if len(batch.frames) < count:
        _log.warning(
            "asked for %d frames, but only %d new, distinct ones are stored",
            count,
            len(batch.frames),
        )
    oss = "undefined, as nothing was detected" if batch.oss is None else f"{batch.oss:.3f}"
    print(
        f"\nWrote {len(batch.frames)} frames to {output}. OSS against all that was "
        f"seen, from detections: {oss}"
    )


def similarity(
    sets: options.Sets,
    reference: _Reference,
    as_json: options.Json = False,
    output: Annotated[Path | None, options.output("A folder for a report with plots.")] = None,
    keep: Annotated[
        int | None, typer.Option(min=1, help="How many sets to keep. [default: the better half]")
    ] = None,
    estimator: Annotated[
        Literal["histogram", "knn"], typer.Option(help="knn is the authors'.")
    ] = "histogram",
    features: Annotated[
        Literal["paper", "appearance"], typer.Option(help="appearance is Lab colour.")
    ] = "paper",
    trigger: Annotated[
        float, typer.Option(min=0, help="Weigh classes above this imbalance.")
    ] = 1.3,
    class_map: options.ClassMap = None,
) -> None:
    """Rank sets by their object-based set similarity (OSS) to a reference."""
    from oss_perception.jobs.sets import open_crops
    from oss_perception.similarity.crops import in_one_vocabulary
    from oss_perception.similarity.oss import compare
    from oss_perception.vocabulary import parse_class_map

    pairs = parse_class_map(class_map or [])
    crops = {spec: open_crops(spec, features) for spec in dict.fromkeys([*sets, reference])}
    found = compare(
        *in_one_vocabulary([crops[spec] for spec in sets], crops[reference], pairs),
        estimator,
        trigger,
    )
    ranks = [1 + sum(other.oss > one.oss for other in found) for one in found]
    kept = keep or (len(found) + 1) // 2
    entries = [
        asdict(one) | {"rank": rank, "drop": rank > kept}
        for one, rank in zip(found, ranks, strict=True)
    ]
    results = {
        "reference": reference,
        "estimator": estimator,
        "features": features,
        "sets": entries,
    }
    for one in found:
        if one.classes_not_in_reference:
            _log.warning(
                "%s: the reference has no %s", one.name, ", ".join(one.classes_not_in_reference)
            )
    if output:
        require_extra("fit", "matplotlib", "jinja2")
        from oss_perception.report.similarity import write_similarity

        write_similarity(output, results)
    if as_json:
        print_json(results)
        return
    print_table(
        ("set", "class", "crops", "in reference", "JSD", "count term", "weight"),
        (
            (one.name, name, part.crops, part.reference_crops, part.jsd, part.ratio, part.weight)
            for one in found
            for name, part in one.classes.items()
        ),
    )
    print()
    ranked = sorted(entries, key=lambda entry: entry["rank"])
    print_table(
        ("rank", "set", "OSS", "rests on", "advice"),
        (
            (e["rank"], e["name"], e["oss"], e["basis"], "drop" if e["drop"] else "keep")
            for e in ranked
        ),
    )


def subset(
    labelled: options.Set,
    reference: _Reference,
    output: Annotated[Path, options.output("The subset's folder.")] = Path("subset"),
    share: Annotated[float, typer.Option(help="Its share of the set's frames.")] = 0.1,
    tries: Annotated[int, typer.Option(min=1, help="Random subsets to choose among.")] = 100,
    class_map: options.ClassMap = None,
    trust_prelabels: options.TrustPrelabels = False,
    seed: options.Seed = 0,
) -> None:
    """Write the part of a validation set that is most like a reference."""
    from oss_perception.jobs.sets import Screened, open_crops, open_set
    from oss_perception.jobs.subset import write_subset
    from oss_perception.vocabulary import parse_class_map

    whole = Screened(open_set(labelled)).as_ground_truth(trust_prelabels).with_images().labelled
    size, tried = write_subset(
        whole, open_crops(reference), output, share, tries, seed, parse_class_map(class_map or [])
    )
    print(
        f"Wrote {size} frames to {output}: OSS {max(tried):.3f}, where the median of "
        f"{tries} subsets has {median(tried):.3f}"
    )
