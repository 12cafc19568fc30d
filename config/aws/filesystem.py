"""The keys of an FSx for Lustre file system."""

from collections.abc import Iterator
from typing import Annotated

from accelfleet.config.aws.network import Zone
from accelfleet.config.base import Count, Problem, Spec, shaped
from accelfleet.config.pending import INPUT

FilesystemId = Annotated[
    str, shaped(r"fs-[0-9a-f]{8,18}", "a file system's id", "fs-0123456789abcdef0"), INPUT
]


def _unsold(size_gib: int, throughput: int) -> Iterator[Problem]:
    if size_gib != 1200 and (size_gib % 2400 or not size_gib):
        enough = 1200 if size_gib < 1200 else -(-size_gib // 2400) * 2400
        yield Problem(
            ("size_gib",),
            f"FSx sells 1200 GiB or a multiple of 2400, not {size_gib}. Use {enough}.",
        )
    if throughput not in (125, 250, 500, 1000):
        message = f"FSx does not sell {throughput} MB/s. Use 125, 250, 500 or 1000."
        yield Problem(("throughput",), message)


class Lustre(Spec):
    """The size and speed of an FSx for Lustre file system."""

    size_gib: Count
    """1200, or a multiple of 2400. It can only grow."""
    throughput: Count = 250
    """MB/s for each TiB: 125, 250, 500 or 1000."""

    def problems(self) -> Iterator[Problem]:
        return _unsold(self.size_gib, self.throughput)


class Filesystem(Spec):
    """FSx for Lustre: mounted at /fsx on Slurm, and the volume claim `fsx` on Kubernetes."""

    SHOWN = "zone existing"

    size_gib: Count | None = None
    """For a new file system: 1200, or a multiple of 2400."""
    throughput: Count = 250
    """MB/s for each TiB: 125, 250, 500 or 1000."""
    zone: Zone | None = None
    """Default: beside the largest pool, when the file system is made."""
    final_backup: bool = True
    """Take a backup, which is billed, when it is deleted or replaced."""
    existing: FilesystemId | None = None
    """Your own file system's id, in place of the other keys. It needs `network.subnets`."""

    def problems(self) -> Iterator[Problem]:
        if self.existing:
            for key in (key for key, value in self if value is not None and key != "existing"):
                if key in self.model_fields_set:
                    yield Problem(
                        (key,),
                        f"`{key}` is for a new file system, and accelfleet only mounts "
                        f"{self.existing}. Remove it, or write `{key}: null` in a file that "
                        "extends this one.",
                    )
        elif self.size_gib is None:
            message = "Give `size_gib` for a new file system, or `existing` with the id of yours."
            yield Problem((), message)
        else:
            yield from _unsold(self.size_gib, self.throughput)
