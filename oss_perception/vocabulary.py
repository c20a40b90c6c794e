"""Which of the labels' classes is which of the detector's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oss_perception.arrays import Ints
from oss_perception.errors import PerceptionError
from oss_perception.files import read_yaml
from oss_perception.io.labelled import class_key

ClassMap = Sequence[tuple[str, str]]

_VULNERABLE = re.compile(
    r"\b(person|people|pedestrian|human|child|rider|\w*cyclist|\w*bike|\w*cycle|motor|scooter|moped"
    r"|wheelchair|stroller)s?\b"
)


def is_vulnerable(name: str) -> bool:
    """People and two-wheelers, which are protected unless the user names others."""
    return bool(_VULNERABLE.search(class_key(name)))


def parse_class_map(entries: Sequence[str]) -> ClassMap:
    """Pairs from `Pedestrian=person,Van=car`, or from a YAML or JSON file of such pairs."""
    pairs = []
    for entry in entries:
        if "=" not in entry and Path(entry).is_file():
            mapping = read_yaml(Path(entry))
            if not isinstance(mapping, dict) or None in mapping.values():
                raise PerceptionError(f"{entry}: expected lines such as `Pedestrian: person`")
            for name, others in mapping.items():
                pairs += [
                    (str(name), str(o)) for o in (others if isinstance(others, list) else [others])
                ]
            continue
        for pair in filter(str.strip, re.split("[,;]", entry)):
            names = [name.strip() for name in re.split("[=:]", pair)]
            if len(names) != 2 or not all(names):
                raise PerceptionError(f"class map: {pair!r} is not a file or a pair like Van=car")
            pairs.append((names[0], names[1]))
    return pairs


@dataclass(frozen=True)
class Vocabulary:
    """The classes that both sides know. Joined classes count as one, under their first name."""

    names: tuple[str, ...]
    # For each class of the detector and of the labels, its index in `names` or -1.
    of_detected: Ints
    of_labelled: Ints
    unmatched_detected: tuple[str, ...]
    unmatched_labelled: tuple[str, ...]

    @classmethod
    def join(
        cls, detected: Sequence[str], labelled: Sequence[str], pairs: ClassMap
    ) -> "Vocabulary":
        family = {class_key(name): name for name in reversed([*detected, *labelled])}
        for pair in pairs:
            known = [family[class_key(name)] for name in pair if class_key(name) in family]
            if not known:
                raise PerceptionError(f"class map: neither {pair[0]!r} nor {pair[1]!r} is a class")
            first = min(known, key=[*detected, *labelled].index)
            family = {key: first if head in known else head for key, head in family.items()}
        heads = [[family[class_key(name)] for name in side] for side in (detected, labelled)]
        names = tuple(dict.fromkeys(head for head in heads[0] if head in heads[1]))
        if not names:
            raise PerceptionError(
                f"none of the classes {', '.join(labelled)} matches one of {', '.join(detected)}; "
                "join them with --class-map"
            )
        ids = [np.array([names.index(h) if h in names else -1 for h in side]) for side in heads]
        unmatched = [
            tuple(name for name, index in zip(side, found, strict=True) if index < 0)
            for side, found in zip((detected, labelled), ids, strict=True)
        ]
        return cls(names, ids[0], ids[1], unmatched[0], unmatched[1])
