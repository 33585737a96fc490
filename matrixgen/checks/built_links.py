"""Rules on what a built file's libraries link: NVIDIA's libraries and glibc."""

from collections.abc import Iterator, Sequence

from matrixgen.binaries.contents import Library
from matrixgen.binaries.metadata import manylinux_glibc
from matrixgen.binaries.nvidia import linked_major, nvidia_library
from matrixgen.binaries.support import listed
from matrixgen.checks.findings import Finding, finding
from matrixgen.cuda.platforms import manylinuxes
from matrixgen.cuda.versions import dotted
from matrixgen.policy.pins import Pin
from matrixgen.policy.project import Target


def check_links(target: Target, libraries: Sequence[Library]) -> Iterator[Finding]:
    for pin in target.pins.values():
        place = target.place("pins", pin.name)
        if wrong := list(_other_majors(pin, libraries)):
            rule = "cuda-mismatch" if pin.name == "cuda" else "pin-mismatch"
            message = f"{pin.name} is pinned to {pin.version}, but {listed(wrong, 3)}."
            yield finding(rule, target, place, message, "build against the pinned version, or change the pin", pin.name)
        elif pin.bundle and (absent := _not_carried(pin, libraries)):
            message = f"{pin.name} is to be bundled, but the package links {listed(absent)} without carrying it."
            yield finding("pin-mismatch", target, place, message, "pack the library, or drop `bundle`", pin.name)


def _other_majors(pin: Pin, libraries: Sequence[Library]) -> Iterator[str]:
    def differs(name: str) -> bool:
        return linked_major(name, pin.name) not in (None, pin.release[0])

    for library in libraries:
        if library.bundled:
            if differs(library.name):
                yield f"the package carries {library.path}"
        elif link := next(filter(differs, library.links), None):
            yield f"{library.path} links {link}"
        # A static runtime leaves no link, but the device code tells its toolkit.
        elif pin.name == "cuda" and library.cuda and library.cuda[0] != pin.release[0]:
            yield f"{library.path} was built with CUDA {dotted(library.cuda)}"


def _not_carried(pin: Pin, libraries: Sequence[Library]) -> list[str]:
    carried = {library.name.lower() for library in libraries}
    return [
        link
        for library in libraries
        for link in library.links
        if (known := nvidia_library(link)) and known.pin == pin.name and link.lower() not in carried
    ]


def check_glibc(target: Target, tags: Sequence[str], libraries: Sequence[Library]) -> Iterator[Finding]:
    """Of several tags the oldest counts, since pip installs the wheel wherever any of them fits."""
    tagged = [(glibc, tag.rpartition("-")[2]) for tag in tags if (glibc := manylinux_glibc(tag))]
    if not tagged:
        return
    (allowed, tag), promised = min(tagged), manylinuxes()[target.settings.wheel.manylinux]
    place = target.place("wheel", "manylinux")
    advice = f"build it in the {promised.name} image, or choose a newer wheel.manylinux"
    if allowed > promised.glibc:
        message = f"It is tagged {tag}, so pip will refuse it on some of the systems that {promised.name} promises."
        # A build by hand, outside the image, breaks no promise unless the policy names a manylinux itself.
        named = bool(target.origin("wheel", "manylinux"))
        yield finding("glibc-too-new", target, place, message, advice, error=named)
    if too_new := [
        f"{one.path} needs {dotted(one.glibc)}" for one in libraries if one.glibc and one.glibc[:2] > allowed
    ]:
        message = f"Its tag {tag} allows glibc {dotted(allowed)}, but {listed(too_new, 3)}."
        yield finding("glibc-too-new", target, place, message, advice)
