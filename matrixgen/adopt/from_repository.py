"""A draft from a repository's pipelines and build files, and from what `scan` finds in it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from matrixgen.adopt.backend import Backend
from matrixgen.adopt.draft import Cell, Draft, Setting, Settings
from matrixgen.adopt.evidence import Evidence
from matrixgen.adopt.first_list import gpu_settings
from matrixgen.adopt.pairs import released_pairs
from matrixgen.adopt.pipelines import Weight
from matrixgen.adopt.values import Value, toolkit_near
from matrixgen.cuda import cudnn
from matrixgen.cuda.catalog import builtin
from matrixgen.cuda.versions import Version, dotted, parse_version


def draft_from_repository(root: Path, found: Sequence[Value], paths: Sequence[str] = ()) -> Draft:
    """`paths` are the repository's files."""
    evidence = Evidence(root, found, paths)
    backend = Backend(evidence)
    packages, settings = backend.package_kinds(), backend.torch_settings()
    dialect = str(settings.get("gpus.dialect", Setting("cmake")).value)
    pairs = released_pairs(evidence, backend.lowest_cuda())
    of_wheels = backend.wheel_settings(uses_torch=bool(settings)) if "wheel" in packages else {}
    cells: dict[Cell, Settings] = {}
    for platform, release in sorted(pairs.built, key=lambda pair: pair[1]):
        pin = _cudnn(evidence, release)
        cudnn_release = parse_version(str(pin.value)) if pin else ()
        own = gpu_settings(evidence, platform, builtin().toolkit(release), dialect, cudnn_release)
        own |= {"pins.cudnn": pin} if pin else {}
        cells |= {(package, platform, dotted(release)): own for package in packages}
    notes = {
        "package": Setting(
            None,
            _notes({kind: one.note for kind, one in packages.items()}),
            any(one.guessed for one in packages.values()),
        ),
        "platform": Setting(None, _notes(pairs.platforms), guessed=True),
        "cuda": Setting(None, _notes({dotted(one): note for one, note in pairs.releases.items()}), guessed=True),
    }
    top = {"name": backend.project_name(), **settings, **of_wheels}
    return Draft(top, cells, notes, exclude_note="no CI job builds these")


def _notes(by_value: dict[str, str]) -> str:
    """Where each of an axis's values came from."""
    if len(notes := set(by_value.values())) == 1:
        return notes.pop()
    return "; ".join(f"{value} {note}" for value, note in by_value.items())


def _cudnn(evidence: Evidence, cuda: Version) -> Setting | None:
    builds = cudnn.builds_for(cuda[0])
    in_code = any(value.kind == "cuda" and evidence.weight(value) >= Weight.BUILD_FILE for value in evidence.values)
    usable = [
        value
        for value in evidence.values
        if value.kind == "cudnn" and len(value.version) > 1 and value.branch.admits(cuda)
        if builds is None or cudnn.release(value.version) in builds
        if not in_code or evidence.weight(value) >= Weight.BUILD_FILE
    ]
    counts = Counter(cudnn.release(value.version) for value in usable)

    def rank(value: Value) -> tuple[object, ...]:
        near = toolkit_near(value, (one for one in evidence.values if one.place.file == value.place.file))
        fits = near in ((), cuda[:2])
        return fits, evidence.weight(value), len(value.version), counts[cudnn.release(value.version)], value.version

    best = max(usable, key=rank, default=None)
    return Setting(dotted(cudnn.release(best.version)), f"from {best.place}", guessed=True) if best else None
