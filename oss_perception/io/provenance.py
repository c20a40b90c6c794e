"""Where an exported frame came from, written into its file name.

A file name is the one thing that every labelling tool hands back. Tools add prefixes and suffixes
to it and may cut its end off, so what matters most comes first.
"""

import re
from dataclasses import dataclass

LABELS_DIGEST_LENGTH = 6
_ID_LENGTH = 8
_NAME = re.compile(
    rf"(random|picked)-([0-9a-f]{{{_ID_LENGTH}}})([0-9a-f]{{{LABELS_DIGEST_LENGTH}}})"
    r"-(\d+)-(\w*)-?([A-Za-z0-9_]*?)(?=_jpg|\W|$)"
)


def slug(text: str, length: int = 200) -> str:
    """`text` in letters, digits and underscores. Its end is kept, since that tells names apart."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[-length:].strip("_")


@dataclass(frozen=True)
class Provenance:
    # Drawn uniformly from all frames, and so fit to measure on. Otherwise picked as uncertain.
    is_random: bool
    frame_id: str
    prelabels_digest: str
    stamp_ns: int
    recording: str
    topic: str

    def file_name(self) -> str:
        kind = "random" if self.is_random else "picked"
        identity = self.frame_id[-_ID_LENGTH:] + self.prelabels_digest
        origin = f"{slug(self.recording, 28)}-{slug(self.topic, 32)}"
        return f"{kind}-{identity}-{max(self.stamp_ns, 0)}-{origin}.jpg"

    @classmethod
    def from_file_name(cls, name: str) -> "Provenance | None":
        found = _NAME.search(name)
        if not found:
            return None
        return cls(found[1] == "random", found[2], found[3], int(found[4]), found[5], found[6])
