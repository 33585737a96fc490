"""Which platform a CI job runs on, and which one a file or a value speaks of."""

import re
from collections.abc import Iterator

from matrixgen.adopt.pipelines import Job, is_pipeline
from matrixgen.adopt.values import Value
from matrixgen.errors import Place

LINUX, ARM, WINDOWS = "linux-x86_64", "linux-aarch64", "windows-x86_64"

_LINUX = re.compile(r"ubuntu|(?<!many)linux|debian|centos|rocky")
_ARM = re.compile(r"aarch64|arm64|-arm\b|sbsa")
_WINDOWS = re.compile(r"windows|\bwin(?:64|32|1[01]|_amd64|-x64|-?20[0-9]{2})")
_PLATFORM_WORDS = {
    "windows-aarch64": r"(?<![a-z])win(?:dows)?[-_]?arm64",
    WINDOWS: r"(?<![a-z])win(?:dows|32|64)?(?![a-z])|\.(?:bat|cmd|ps1)\b",
    ARM: r"aarch64|arm64|sbsa|jetson|jetpack|tegra",
}
# A key for the machine in any CI service but GitHub's.
_MACHINE_KEY = re.compile(r"\b(?:vmimage|pool|image|os|arch|tags|executor|label|queue)\b")
_QUOTED_RUNNER = re.compile(r"""["'](?:[\w-]*ubuntu|windows-)[\w.-]*["']""")
# GitHub's keys that may name a platform, without saying that the job runs there.
_NO_MACHINE = re.compile(r"\s*(?:- )?(?:if|needs|name|uses|env|outputs):")


def platform_named(value: Value) -> str | None:
    """The platform that a value's file, name or condition speaks of, other than the usual one."""
    conditions = (text for text, wanted in value.branch.conditions if wanted)
    text = " ".join([value.place.file, value.name, *conditions]).lower()
    return next((platform for platform, words in _PLATFORM_WORDS.items() if re.search(words, text)), None)


def platforms_of(job: Job) -> dict[str, Place]:
    """Each with the line that names its machine."""
    machines = list(_machine_lines(job))
    only_linux = not any(re.search("mac|osx", text) or _WINDOWS.search(text) for _, text in machines)
    found: dict[str, Place] = {}
    for place, text in machines:
        # The labels that `runs-on` lists are all those of one machine.
        for label in [text] if re.match(r"\s*runs-on: *\[", text) else re.split(r"[,|&]", text):
            is_arm = bool(_ARM.search(label))
            if _WINDOWS.search(label):
                found |= {} if is_arm else {WINDOWS: found.get(WINDOWS, place)}
            elif is_arm and (only_linux or "aarch64" in label or _LINUX.search(label)):
                found.setdefault(ARM, place)
            elif _LINUX.search(label) or (only_linux and re.search("x86[_-]64|amd64", label)):
                found.setdefault(LINUX, place)
    # A job may build its Arm package without CUDA. NVIDIA's addresses tell, since each names a processor.
    downloads = set(re.findall(r"compute/cuda/repos/[^/\s]+/([^/\s]+)", job.text))
    return {name: place for name, place in found.items() if name != ARM or downloads != {"x86_64"}}


def platform_of_row(text: str) -> str | None:
    """For the values of one row of a matrix, in lower case. The name may be that of a platform without CUDA."""
    system = "windows" if _WINDOWS.search(text) else "macos" if re.search("macos|osx", text) else "linux"
    if _ARM.search(text):
        return f"{system}-aarch64"
    if system != "linux" or _LINUX.search(text) or re.search("x86[_-]64", text):
        return f"{system}-x86_64"
    return None


def _machine_lines(job: Job) -> Iterator[tuple[Place, str]]:
    if not job.name:
        yield from ((place, text) for place, text in job.numbered(job.own) if _MACHINE_KEY.search(text))
        return
    if re.search(r"runs-on:.*\binputs\.", job.own_text):  # The caller chooses.
        return
    yield from _settings(job)
    for planner in job.planners:
        # Its own machine builds nothing. It tells the others in its steps, or to the workflow that it calls.
        is_call = "steps:" not in planner.own_text
        lines = planner.numbered(planner.own)
        labels = (line for line in lines if not re.search("==|runs-on:", line[1]) and _QUOTED_RUNNER.search(line[1]))
        yield from _settings(planner) if is_call else labels
    for script in (script for script in job.planning_scripts if not is_pipeline(script.file)):
        yield from ((script.place_at(label.start()), label[0]) for label in _QUOTED_RUNNER.finditer(script.lowered))


def _settings(job: Job) -> Iterator[tuple[Place, str]]:
    """What a job says before its steps."""
    skipped_depth = None
    for place, text in job.numbered(job.own[1:]):
        depth = len(text) - len(text.lstrip())
        if text.strip() == "steps:":
            return
        if not text.strip() or (skipped_depth is not None and depth > skipped_depth):
            continue
        is_skipped = _NO_MACHINE.match(text)
        skipped_depth = depth if is_skipped and not text.lstrip().startswith("-") else None
        if not is_skipped:
            yield place, text
