"""What one build leaves for the next: the state that `--from STAGE` goes on from, and the other Pythons' wheels."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import programs, pythons
from .checkout import Checkout, aside_folder, set_aside, some_of
from .context import Context, Options, empty_folder, fingerprint
from .programs import StopError, say

# Where --from can start, each with the stages of the script that belong to it.
PHASES = {
    "before": ("before", "save-exports"),
    "build": ("sdist", "build", "save-compiled"),
    "package": ("package", "save-packaged"),
    "after": ("after",),
}
_SHELL_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}


def _earlier_phases(start: str) -> list[str]:
    return list(PHASES)[: list(PHASES).index(start)]


def skipped_stages(options: Options) -> list[str]:
    if options.shard:
        return ["tools", "sdist", "save-compiled", *PHASES["package"], *PHASES["after"]]
    return [stage for phase in _earlier_phases(options.start) for stage in PHASES[phase]]


@dataclass
class Progress:
    python: str = ""
    toolchain: str = ""
    # A fingerprint of all that the policy gives to each phase, and the phases that have run to their end.
    settings: dict[str, str] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    is_running: bool = False
    # The source, and what the build had made of it, when the build last stopped.
    source: dict[str, list[str]] = field(default_factory=dict)
    products: dict[str, list[str]] = field(default_factory=dict)
    # The Python of each finished wheel of this source and these settings.
    finished: dict[str, str] = field(default_factory=dict)
    # A fingerprint of each variable as the build began, and the variables that the user's own blocks have set since.
    baseline: dict[str, str] = field(default_factory=dict)
    exported: dict[str, str] = field(default_factory=dict)


def _script(context: Context) -> str:
    """The build script's code, which holds the project's own blocks."""
    text = (context.folder / ("build.ps1" if context.plan.windows else "build.sh")).read_text("utf-8")
    return re.sub(r"(?m)^\s*#.*\n", "", text).replace("\n", " \n")


def _settings(context: Context) -> dict[str, str]:
    plan, build, script = context.plan, context.plan.build, _script(context)
    nuspecs = [path.read_text("utf-8") for path in sorted(context.folder.glob("*.nuspec"))]
    inputs = {
        "before": (plan.toolchain.state, build.early_env, build.late_env, build.cwd, build.before, plan.kernels),
        "build": (build.steps, build.cmake_flags, plan.wheel and (plan.wheel.abi3, plan.wheel.sdist)),
        "package": (build.artifacts, plan.wheel, plan.nuget, plan.libraries, nuspecs),
        "after": (build.after,),
    }
    return {phase: fingerprint(inputs[phase], script.partition(f" {PHASES[phase][-1]} ")[0]) for phase in PHASES}


def _read(context: Context) -> Progress:
    try:
        return Progress(**json.loads((context.work / "progress.json").read_bytes()))
    except (OSError, ValueError, TypeError):  # No build yet, or one by another runner.
        return Progress()


def _write(context: Context, progress: Progress) -> None:
    path = context.work / "progress.json"
    path.touch(0o600)  # An exported variable may be a secret.
    path.write_text(json.dumps(vars(progress)), encoding="ascii")


def _compiled(context: Context) -> Path:
    return context.work / "compiled"


def _waiting_wheels(context: Context) -> Path:
    """Where the other Pythons' wheels lie while a build runs, since its commands take all of dist/ for their own."""
    return context.work.with_name(f"{context.work.name}-wheels")


def start_file(context: Context) -> Path:
    """Its time, by the file system's own clock, tells this build's files from older ones."""
    return context.work / "start"


def _obstacle(context: Context, last: Progress, now: Progress, checkout: Checkout) -> str | None:
    """Why the last build cannot go on from where the script was asked to."""
    start = context.options.start
    earlier = _earlier_phases(start)
    if earlier[-1] not in last.done:
        return f"--from {start} needs a build that got past `{earlier[-1]}`, and {context.work} has none"
    for phase in earlier:
        if last.settings[phase] != now.settings[phase]:
            again = "without --from" if phase == "before" else f"with --from {phase}"
            return f"what the policy gives to `{phase}` has changed since the last compile; build again {again}"
    if (last.python, last.toolchain) != (now.python, now.toolchain):
        return "the toolkit or the Python has changed since the last compile; build again without --from"
    if changed := checkout.changed_since({**last.source, **last.products}):
        return f"{some_of(changed)} changed since the last build stopped; build again without --from"
    return None


def _has_before(context: Context) -> bool:
    return bool(context.plan.build.before or re.search("(mg_own_block|Test-OwnBlock) before", _script(context)))


def _hold_other_wheels(context: Context, last: Progress, now: Progress, checkout: Checkout) -> None:
    """Another Python's wheel stays as long as this build would give the same one."""
    others = {name: python for name, python in last.finished.items() if python != now.python}
    waiting = _waiting_wheels(context)
    waiting.mkdir(exist_ok=True)
    for name in others:
        with suppress(FileNotFoundError):
            shutil.move(context.dist / name, waiting / name)
    others = {name: python for name, python in others.items() if (waiting / name).exists()}
    if others and (last.settings != now.settings or checkout.changed_since(last.source)):
        for name in others:
            set_aside(context, waiting / name)
        moved = f"moved {some_of(sorted(others))} to {aside_folder(context)}"
        say(f"{moved}, since the source or the policy has changed; build for each Python again")
    else:
        now.finished = others


def begin(context: Context) -> None:
    """Put the project's folder, dist/ and the work folder as they were when the stage to start from began."""
    context.make_toolchain_folder()
    context.work.mkdir(parents=True, exist_ok=True)
    start, last, checkout = context.options.start, _read(context), Checkout(context)
    # A shard makes no wheel, so it takes the place of none.
    python = pythons.version_of(context.python) if context.python and not context.options.shard else ""
    now = Progress(python, fingerprint(context.python, os.environ.get("CUDACXX")), _settings(context), is_running=True)
    obstacle = _obstacle(context, last, now, checkout) if start != "before" else None
    # With nothing to do before it, the compile can simply start anew.
    if obstacle and (start != "build" or _has_before(context)):
        raise StopError(obstacle)
    _hold_other_wheels(context, last, now, checkout)
    if start == "before" or obstacle:
        empty_folder(context.work)
        checkout.clear_leftovers()
    else:
        now.exported = last.exported
    if start != "after":
        empty_folder(context.dist)
    if start == "package":
        shutil.copytree(_compiled(context), context.dist, dirs_exist_ok=True)
    elif start != "after":
        start_file(context).touch()
    checkout.open()
    now.done, now.source, now.products = _earlier_phases(start), checkout.source(last.source), checkout.products()
    _write(context, now)


def restore_exports(context: Context) -> None:
    """Call this once the runner has set its own variables. Any that change later are the project's."""
    progress = _read(context)
    progress.baseline = {name: fingerprint(value) for name, value in os.environ.items()}
    os.environ.update(progress.exported)
    _write(context, progress)


def _note_files(context: Context, progress: Progress) -> Checkout:
    checkout = Checkout(context)
    progress.source, progress.products = checkout.source(progress.source), checkout.products()
    return checkout


def note_done(context: Context, phase: str) -> None:
    progress = _read(context)
    if phase != "before" or _has_before(context):
        checkout = _note_files(context, progress)
        for path in context.packages() if phase == "package" else ():
            checkout.note_packed(path)
    progress.done.append(phase)
    progress.exported = {
        name: value
        for name, value in os.environ.items()
        if progress.baseline.get(name) != fingerprint(value) and re.fullmatch(r"\w+", name) and name not in _SHELL_OWN
    }
    _write(context, progress)


def keep_compiled(context: Context) -> None:
    shutil.copytree(context.dist, empty_folder(_compiled(context)), dirs_exist_ok=True)


def end(context: Context, *, succeeded: bool) -> None:
    """Account for the files that the build made, and give dist/ the other Pythons' wheels back."""
    progress = _read(context)
    if not progress.is_running:
        return
    own = [path.name for path in context.packages()]
    for path in _waiting_wheels(context).iterdir():
        if path.name in progress.finished and path.name not in own:
            shutil.move(path, context.dist / path.name)
    shutil.rmtree(_waiting_wheels(context))
    progress.finished = {name: python for name, python in progress.finished.items() if name not in own}
    if succeeded and context.plan.wheel:
        progress.finished.update(dict.fromkeys(own, progress.python))
    _note_files(context, progress).close()
    progress.is_running = False
    _write(context, progress)


def advise(context: Context, failed_stage: str) -> None:
    phase = next((phase for phase, stages in PHASES.items() if failed_stage in stages), None)
    if failed_stage == "report":
        phase = "package"
    if not phase:
        return
    version = [context.options.python_version] if context.options.python_version else []
    if context.plan.windows:
        command = ["pwsh", str(context.folder / "build.ps1"), *version, "-From", phase]
    else:
        command = ["bash", str(context.folder / "build.sh"), *version, "--from", phase]
    advice = f"The build stopped in `{phase}`. Its work is kept in {context.work}. To go on from there:"
    print(f"{advice}\n  {programs.spelled(command)}", file=sys.stderr)
