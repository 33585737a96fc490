"""Which policy and target a built file is for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from matrixgen.binaries.contents import Contents
from matrixgen.cuda.platforms import platforms
from matrixgen.errors import InputError, Place, try_all
from matrixgen.files.paths import shown
from matrixgen.policy import packages
from matrixgen.policy.project import Project, Target

_PACKAGES = {"wheel": "a wheel", "nuget": "a NuGet package"}


class Match(NamedTuple):
    contents: Contents
    project: Project
    target: Target | None  # A parent NuGet package has none.


def match_files(projects: Sequence[Project], files: Sequence[Contents], target_id: str | None) -> list[Match]:
    """One InputError names every file that has no one target."""
    return try_all(lambda contents: _match(projects, contents, target_id), files)


def _match(projects: Sequence[Project], contents: Contents, target_id: str | None) -> Match:
    if contents.kind == "folder" and not contents.libraries:
        cause = "there is no package or library in this folder"
        raise InputError.at(Place(shown(contents.path)), cause, "check that the build left a .whl or .nupkg")
    project = _match_project(projects, contents)
    target = None if _is_parent(project, contents) else _match_target(project, contents, target_id)
    return Match(contents, project, target)


def _match_project(projects: Sequence[Project], contents: Contents) -> Project:
    """Only the name tells: that a file would fit a policy's platform and toolkit does not make it that policy's."""
    named = [one for one in projects if any(_has_name(one, target, contents) for target in one.targets)]
    if len(candidates := named or projects) > 1:
        cause = f"this could belong to {', '.join(one.document.name for one in candidates)}"
        raise InputError.at(Place(shown(contents.path)), cause, "choose one with --policy")
    return candidates[0]


def _match_target(project: Project, contents: Contents, target_id: str | None) -> Target:
    """The one target that fits, or an InputError.

    The codes are no evidence: a build that lost one would be taken for another target, and pass.
    """
    place, on = Place(shown(contents.path)), _platforms(contents)
    is_package = contents.kind in _PACKAGES
    candidates = [
        target
        for target in project.targets
        if (not is_package or target.package == contents.kind) and (not on or target.platform.name in on)
    ]
    what = " for ".join(filter(None, (_PACKAGES.get(contents.kind, "a file"), " and ".join(sorted(on)))))
    if target_id is not None:
        if (target := project.target(target_id)) not in candidates:
            advice = f"it could be for {_ids(candidates)}" if candidates else "name the files of that target"
            raise InputError.at(place, f"this is {what}, so it cannot be for {target.id}", advice)
        return target
    if not candidates:
        cause = f"this is {what}, and {project.document.name} has no such target"
        raise InputError.at(place, cause, f"its targets are {_ids(list(project.targets))}")
    for agrees in _evidence(project, contents):
        candidates = list(filter(agrees, candidates)) or candidates
    if len(candidates) > 1:
        raise InputError.at(place, f"this could be for {_ids(candidates)}", "choose one with --target")
    return candidates[0]


def _is_parent(project: Project, contents: Contents) -> bool:
    """Whether this is the NuGet package that only points to those of each platform."""
    name = (contents.metadata.name or "").lower()
    ids = {packages.nuget_id(project, target).lower() for target in project.targets if target.package == "nuget"}
    is_child = name not in ids and name.startswith(tuple(f"{parent}." for parent in ids))
    has_binaries = any(library.codes for library in contents.libraries) or _platforms(contents)
    return contents.kind == "nuget" and bool(ids) and not is_child and not has_binaries


def _ids(targets: list[Target]) -> str:
    return ", ".join(target.id for target in targets)


def _platforms(contents: Contents) -> set[str]:
    if contents.platform:
        return {contents.platform}
    name = (contents.metadata.name or "").lower()
    by_rid = {platform.name for platform in platforms().values() if name.endswith(f".{platform.rid}")}
    return by_rid or {library.platform for library in contents.libraries if library.platform}


def _has_name(project: Project, target: Target, contents: Contents) -> bool:
    name = canonicalize_name(contents.metadata.name or "")
    if contents.kind != target.package:
        return False
    if contents.kind == "nuget":
        parent = packages.nuget_id(project, target)
        return name in map(canonicalize_name, (parent, f"{parent}.{target.platform.rid}"))
    return name == canonicalize_name(packages.wheel_name(target) or project.policy.name)


def _evidence(project: Project, contents: Contents) -> list[Callable[[Target], bool]]:
    """Strongest first: what the build was meant to be comes before what it turned out to be."""
    path, cuda = contents.path.absolute(), contents.cuda or ()
    local = (contents.metadata.version or "").lower().partition("+")[2] or None
    return [
        lambda target: target.id in path.parts,
        lambda target: _has_name(project, target, contents),
        lambda target: contents.kind == "wheel" and packages.local_version(target) == local,
        lambda target: target.cuda[:1] == cuda[:1],
        lambda target: target.cuda[:2] == cuda,
    ]
