"""A draft from a repository's build files and from what `scan` finds in it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from matrixgen.adopt import backend
from matrixgen.adopt.draft import USUAL_CUDA, Draft, Setting, promised_gpus
from matrixgen.adopt.values import Value, short_list
from matrixgen.cuda import cudnn, torch
from matrixgen.cuda.catalog import Toolkit, builtin
from matrixgen.cuda.codes import Code, conflicts
from matrixgen.cuda.spellings import as_built, torch_list
from matrixgen.cuda.versions import Version, dotted, parse_version
from matrixgen.errors import BadValueError

_USUAL_GPUS = ["T4", "A100", "H100"]


def draft_from_repository(root: Path, found: Sequence[Value]) -> Draft:
    # Docs are where values go stale, so they count only when nothing else has a value of their kind.
    kinds_in_code = {value.kind for value in found if not value.in_docs}
    values = [value for value in found if not value.in_docs or value.kind not in kinds_in_code]
    lists = [value for value in values if value.codes and not value.name.upper().endswith(("_ALL", "_ALL_MAJOR"))]
    package, settings = backend.package_kind(root), backend.torch_settings(root)
    dialect = str(settings.get("gpus.dialect", Setting("cmake")).value)
    platforms, releases = _platforms(values), _releases(values, lists)
    cells = {}
    for release in releases:
        pin = _cudnn(values, release[0])
        gpus = _gpus(lists, builtin().toolkit(release), dialect, parse_version(str(pin.value)) if pin else ())
        for platform in platforms:
            cells[str(package.value), platform, dotted(release)] = gpus | ({"pins.cudnn": pin} if pin else {})
    notes = {
        "package": package,
        "platform": Setting(None, "; ".join(platforms.values()), guessed=True),
        "cuda": Setting(None, next(iter(releases.values())), guessed=True),
    }
    return Draft({"name": backend.project_name(root), **settings}, cells, notes)


def _platforms(values: Sequence[Value]) -> dict[str, str]:
    """Each with the note for it."""
    scripts = (value.place.file for value in values if value.place.file.lower().endswith((".bat", ".cmd", ".ps1")))
    if script := next(scripts, None):
        return {"linux-x86_64": "Linux by default", "windows-x86_64": f"Windows from {script}"}
    return {"linux-x86_64": "the others are linux-aarch64 and windows-x86_64"}


def _releases(values: Sequence[Value], lists: Sequence[Value]) -> dict[Version, str]:
    """The commonest toolkit, with those that are listed on one line with it, as in a CI matrix."""
    usable = []
    for value in values:
        with suppress(BadValueError):
            if value.kind == "cuda" and builtin().release(value.version) and builtin().toolkit(value.version).known:
                usable.append(value)
    if not usable:
        majors = [value.version[0] for value in values if value.kind == "cuda" and value.version[0] in USUAL_CUDA]
        choices = [parse_version(USUAL_CUDA[major]) for major in majors or (12, 13, 11)]
        codes = {code for value in lists for code in value.codes}
        best = max(choices, key=lambda release: sum(map(builtin().toolkit(release).builds, codes)))
        return {best: "no file names a toolkit's release"}
    minors = Counter(value.version[:2] for value in usable)
    on_line = Counter(value.place for value in usable)
    first = max(usable, key=lambda value: (minors[value.version[:2]], on_line[value.place], value.version))
    chosen = {value.version[:2] for value in usable if value.place == first.place}
    exact = (max(value.version for value in usable if value.version[:2] == minor) for minor in sorted(chosen))
    return {builtin().release(version): f"from {first.place}" for version in exact}


def _cudnn(values: Sequence[Value], major: int) -> Setting | None:
    builds = cudnn.builds_for(major)
    usable = [
        value
        for value in values
        if value.kind == "cudnn"
        and len(value.version) > 1
        and (builds is None or cudnn.release(value.version) in builds)
    ]
    counts = Counter(cudnn.release(value.version) for value in usable)
    best = max(usable, key=lambda value: (counts[cudnn.release(value.version)], value.version), default=None)
    return Setting(dotted(cudnn.release(best.version)), f"from {best.place}", guessed=True) if best else None


def _gpus(lists: Sequence[Value], toolkit: Toolkit, dialect: str, cudnn_release: Version) -> dict[str, Setting]:
    """From the list that makes most of this toolkit. Which script is the release's, no file says."""

    def buildable(value: Value) -> tuple[Code, ...]:
        codes = as_built(value.codes, dialect)
        kept = tuple(
            code for code in codes if toolkit.builds(code) and (dialect != "torch" or torch.accepts(code, None))
        )
        return tuple(code for code in kept if code not in conflicts(kept) and code.cubin not in conflicts(kept))

    def gpus(value: Value) -> list[str]:
        return promised_gpus((code.capability for code in buildable(value)), "", cudnn_release)

    def rank(value: Value) -> tuple[object, ...]:
        codes = buildable(value)
        whole = set(value.codes) <= set(codes)
        return len(gpus(value)) > 1, whole, max(codes).capability.major, counts[value.value], len(codes)

    counts = Counter(value.value for value in lists)
    best = max(filter(gpus, lists), key=rank, default=None)
    if not best:
        usual = _USUAL_GPUS if toolkit.version >= (11, 8) else _USUAL_GPUS[:-1]
        return {"gpus.require": Setting(usual, "the GPUs that must run", guessed=True)}
    if not best.states_ptx and not any(code.suffix for code in best.codes):
        return {"gpus.require": Setting(gpus(best), f"one for each entry of {best.place}", guessed=True)}
    codes = buildable(best)
    return {
        "gpus.require": Setting(gpus(best), "one for each entry of the list", guessed=True),
        "gpus.archs": Setting(
            short_list(codes) if dialect == "cmake" else torch_list(codes), f"from {best.place}", True
        ),
    }
