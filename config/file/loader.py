"""From a file or plain data to a valid fleet, with its warnings and the files that it names."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from accelfleet.config.base import Problem, Reading, beside, unreadable, walk
from accelfleet.config.cluster import ClusterSpec
from accelfleet.config.file.checking import validate
from accelfleet.config.file.document import MAX_BYTES, Document, read_document
from accelfleet.config.file.errors import Fault, FleetError
from accelfleet.config.file.extends import Layer, Merged, extend, on_disk
from accelfleet.config.file.scripts import read_all, require_inside, write_copy
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hidden import Veil
from accelfleet.config.pending import with_stand_ins
from accelfleet.config.standing import of_fallbacks
from accelfleet.config.tpu.request import TpuRequestSpec

_HANDED_OVER = "ACCELFLEET_HANDED_OVER"
"""The variable that names the folder which `Loaded.hand_over` wrote."""


@dataclass(frozen=True)
class Loaded:
    """A valid fleet, and everything on disk that it was made from."""

    fleet: FleetSpec
    files: dict[Path, bytes]
    """The fleet file, its bases, and each script and chart file, by absolute path, as when read."""
    path: Path
    """The fleet file's absolute path."""
    _document: Merged
    _named: dict[str, Path]
    """Each path as the file at the top would write it, and where that is."""
    _scripts: bool

    @cached_property
    def warnings(self) -> list[Fault]:
        faults = [*self.merge_warnings, *map(self.fault, warnings_of(self.fleet))]
        return sorted(dict.fromkeys(faults), key=Fault.place)

    @property
    def merge_warnings(self) -> list[Fault]:
        """Those about `extends`, which `fleet` alone no longer shows."""
        return self._document.warnings

    @property
    def bases(self) -> Sequence[Layer]:
        """The file that it extends, the one that that extends, and so on."""
        return self._document.bases

    def fault(self, problem: Problem) -> Fault:
        """Give a problem, whose path starts at the top of the fleet, its file and line."""
        return self._document.fault(Problem(problem.path, self._veil.over(problem.message)))

    @cached_property
    def _veil(self) -> Veil:
        (veil := Veil()).add(self.fleet)
        return veil

    def hand_over(self, scratch: Path) -> dict[str, str]:
        """Copy `files` into `scratch`. Returns the environment that `handed_over` reads."""
        from tempfile import mkdtemp  # `validate` does without it.

        folder = Path(mkdtemp(prefix="fleet-", dir=scratch)).absolute()
        places = {path: folder / str(n) for n, path in enumerate(self._named.values())}
        for original, place in places.items():
            write_copy(original, self.files, place)
        layers = [Layer(self._document.source, self.path, self.files[self.path]), *self.bases]
        for number, layer in enumerate(layers):
            (folder / f"fleet-{number}").write_bytes(layer.content)
        index = {
            "layers": [[layer.source, str(layer.path)] for layer in layers],
            "scripts": self._scripts,
            "named": {text: [str(path), str(places[path])] for text, path in self._named.items()},
        }
        (folder / "index.json").write_text(json.dumps(index))
        return {_HANDED_OVER: str(folder)}


def load(
    path: str | Path,
    *,
    content: bytes | None = None,
    scripts: bool = True,
    scripts_in: Path | None = None,
    inside: Path | None = None,
    overlaps: bool = False,
) -> Loaded:
    """Read a YAML or JSON fleet file, or a copy of its content, and the files that it names.

    With `scripts=False`, those that cannot be read are no fault, and are left out of `files`.
    `scripts_in` is a folder to look for them from, in place of the file's own.
    With `inside`, the file, its bases and its scripts must not lead out of that folder.
    With `overlaps`, it is only a warning that the fleet manages something that a base does too.
    """
    path = Path(path)
    content = read_bytes(path, inside=inside) if content is None else content
    top = Layer(str(path), path.absolute(), content)
    document = extend(read_document(content, top.source), top, partial(on_disk, inside=inside))
    folder = scripts_in.absolute() if scripts_in else top.path.parent
    named: dict[str, Path] = {}

    def locate(written: Path) -> Path:
        try:
            require_inside(place := beside(folder, written), inside)
        except OSError as error:
            raise ValueError(unreadable(error).message) from None
        return named.setdefault(str(written), place)

    fleet, files = _read(document, Reading(locate, scripts), overlaps)
    files |= {layer.path: layer.content for layer in (top, *document.bases)}
    return Loaded(fleet, files, top.path, document, named, scripts)


def of_setting(setting: str) -> tuple[FleetSpec, list[Fault]]:
    """The fleet that the stack setting `accelfleet:fleet` names or holds, and `merge_warnings`."""
    if setting.startswith("{"):
        return parse_fleet(json.loads(setting), "accelfleet:fleet"), []
    loaded = load(setting)
    return loaded.fleet, loaded.merge_warnings


def handed_over() -> Loaded | None:
    """In a Pulumi program, the fleet that `Loaded.hand_over` holds still, if there is one.

    The paths in its `fleet` lead to the copies, so they must not become a resource's inputs.
    """
    if not (variable := os.environ.get(_HANDED_OVER)):
        return None
    folder = Path(variable)
    index = json.loads((folder / "index.json").read_bytes())
    layers = (
        Layer(source, Path(path), (folder / f"fleet-{number}").read_bytes())
        for number, (source, path) in enumerate(index["layers"])
    )
    named = {text: Path(original) for text, (original, _) in index["named"].items()}
    places = {text: Path(place) for text, (_, place) in index["named"].items()}
    top = next(layers)
    document = extend(read_document(top.content, top.source), top, lambda *_: next(layers))
    reading = Reading(lambda text: places[str(text)], index["scripts"])
    fleet, copies = _read(document, reading, overlaps=True)
    files = {
        named[text] / file.relative_to(place): held
        for text, place in places.items()
        for file, held in copies.items()
        if file.is_relative_to(place)
    }
    files |= {layer.path: layer.content for layer in (top, *document.bases)}
    return Loaded(fleet, files, top.path, document, named, index["scripts"])


def load_fleet(path: str | Path, content: bytes | None = None) -> FleetSpec:
    """Read a YAML or JSON fleet file, or a copy of its content. Paths are relative to the file."""
    return load(path, content=content).fleet


def parse_fleet(data: Mapping[str, Any], source: str = "fleet") -> FleetSpec:
    """Check a fleet given as data. Paths in it are relative to the working directory."""
    top = Layer(source, Path.cwd() / "the fleet given as data", b"")
    return _read(extend(Document(source, with_stand_ins(data)), top), Reading())[0]


def warnings_of(fleet: FleetSpec) -> Iterator[Problem]:
    """The warnings of every part of a fleet, with paths that start at its top."""
    yield from _ordinary_warnings(fleet.as_written)
    yield from of_fallbacks(fleet.as_written, _ordinary_warnings)


def _ordinary_warnings(fleet: FleetSpec) -> Iterator[Problem]:
    for path, spec in walk(fleet):
        yield from (problem.under(*path) for problem in spec.warnings())
        if isinstance(spec, ClusterSpec | TpuRequestSpec):
            key = str(path[-1])
            on_google = isinstance(spec, GkeSpec | TpuRequestSpec)
            cloud: Any = fleet.gcp if on_google else fleet.aws_of(key)
            for problem in spec.warnings_in(fleet.pulumi_name(key, spec), cloud, fleet.labels):
                yield problem.from_top(*path)


def _read(
    document: Merged, reading: Reading, overlaps: bool = False
) -> tuple[FleetSpec, dict[Path, bytes]]:
    fleet = validate(document, reading)
    if document.below:
        from accelfleet.config.file.overlaps import overlaps_with_bases

        refused, allowed = overlaps_with_bases(fleet, document)
        if refused and not overlaps:
            raise FleetError(refused)
        document.warnings += [*refused, *allowed]
    files: dict[Path, bytes] = {}
    faults = []
    for path, spec in walk(fleet):
        for key, local in spec.local_paths().items():
            try:
                names = spec.local_files()
                files = read_all(local, names) | files
            except OSError as error:
                faults.append(document.fault(unreadable(error).under(*path, key)))
    if faults and reading.scripts:
        raise FleetError(faults)
    return fleet, files


def read_bytes(path: Path, wanted: str = "a fleet file", inside: Path | None = None) -> bytes:
    try:
        require_inside(path, inside)
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"Cannot read the file: {error.strerror}. Give the path of {wanted}."
        raise FleetError([Fault(str(path), None, (), message)]) from None
