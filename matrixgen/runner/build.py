"""The stages of build.sh and build.ps1. In a dry run each prints its commands and variables, and changes nothing."""

from __future__ import annotations

import configparser
import os
import shutil
import tempfile
from pathlib import Path

from . import cache, checkout, finish_wheel, gpu_code, nuget, pinned, programs, pythons, resume, toolkit
from .checkout import git_files
from .context import Context, State, apply_state, empty_folder, enter, prepend
from .programs import StopError, default_jobs, folded, say
from .pythons import Tools

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDNN_HOME", "TORCH_CUDA_ARCH_LIST")


def _sdist_is_due(context: Context) -> bool:
    """One serves all Pythons, and an unpacked source distribution needs no other."""
    wheel, is_first = context.plan.wheel, context.options.python_version in ("", context.plan.python.default)
    return (
        bool(wheel and wheel.sdist and is_first and not context.options.shard)
        and not (context.root / "PKG-INFO").exists()
    )


def _check_sdist(context: Context) -> None:
    if not git_files(context.root):
        raise StopError(
            f"wheel.sdist packs the files that git tracks, and git tracks none in {context.root}; "
            "install git, and build in a clone"
        )


def _ask_git(context: Context, question: str) -> Path:
    command = ["git", "-c", "safe.directory=*", "rev-parse", question]
    return (context.root / programs.output(command, "cannot read the repository", cwd=context.root)).resolve()


def _copy_tracked(context: Context, copy: Path) -> Path:
    """Copy the whole repository, since a project may reach above its own folder. Return the current folder's twin."""
    top, git = _ask_git(context, "--show-toplevel"), _ask_git(context, "--git-dir")
    for name in git_files(top, "--recurse-submodules") or ():
        if (top / name).is_file() or (top / name).is_symlink():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(top / name, copy / name, follow_symlinks=False)
    # This makes the copy a work tree of the same repository, for backends that take the version or the files from git.
    (copy / ".git").mkdir()
    (copy / ".git/commondir").write_bytes(os.fsencode(_ask_git(context, "--git-common-dir")))
    for name in ("HEAD", "index"):
        shutil.copyfile(git / name, copy / ".git" / name)
    return copy / os.path.relpath(Path.cwd().resolve(), top)


def _pypa_build(context: Context, kind: str, source: str | Path, folder: Path) -> None:
    tools = Tools(context)
    if not context.options.dry_run:
        tools.install()
    # A torch extension's setup.py imports torch, which only the build's own environment has.
    isolation = ["--no-isolation", "--skip-dependency-check"] if context.plan.python.torch else []
    context.call(tools.command("build", f"--{kind}", *isolation, "--outdir", folder, source))


def _build_sdist(context: Context) -> None:
    folder = context.root / "dist/sdist"
    with folded("Source distribution"):
        if context.options.dry_run:
            _pypa_build(context, "sdist", "{a copy of the tracked files}", folder)
            return
        with tempfile.TemporaryDirectory(prefix="matrixgen-sdist-") as copy:
            _pypa_build(context, "sdist", _copy_tracked(context, Path(copy)), empty_folder(folder))


def _setup_script(context: Context) -> str:
    return "setup.ps1" if context.plan.windows else "setup.sh"


def _toolchain(context: Context) -> None:
    """The toolchain that setup recorded, or else this machine's own."""
    record = State(context).for_build
    if record.exists():
        apply_state(record)
    if not context.plan.python.needed:
        return
    try:
        python = pythons.find(context)
        if record.exists() and context.plan.python.requirements:
            environment = pythons.build_environment(context, python)
            if not (environment / "complete").exists():
                raise StopError(f"{_setup_script(context)} has not run for Python {pythons.version_of(python)}")
            python = str(pythons.python_in(context, environment))
            prepend("PATH", *pythons.real_cmake_folders(environment), Path(python).parent)
    except StopError:
        if not context.options.dry_run:
            raise
        python = f"python{context.options.python_version}"
    context.variables["mg_python"] = Path(python).as_posix()


def _variables(context: Context) -> None:
    build = context.plan.build
    jobs = os.environ.get("MATRIXGEN_JOBS") or str(build.jobs or default_jobs(build.gib_per_job))
    context.variables["mg_jobs"] = jobs
    if context.options.dry_run:
        say("== Variables")
    context.export({"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs, **build.early_env})


def _use_toolkit(context: Context) -> None:
    if not context.plan.toolchain.cuda:
        # Many projects build for the GPU whenever these lead them to a toolkit.
        for name in {*_TOOLKIT_VARIABLES} - {*context.plan.build.early_env}:
            os.environ.pop(name, None)
        return
    if context.options.dry_run:
        home = toolkit.find_home(context) or Path("{cuda_home}")
        nvcc = home / "bin/nvcc"
    else:
        nvcc, home, _ = toolkit.checked_nvcc(
            context, f"run {_setup_script(context)} beside this script, or set CUDA_HOME"
        )
        on_path = shutil.which("nvcc")
        if not on_path or not nvcc.samefile(on_path):
            prepend("PATH", home / "bin")
    cudnn_home = Path(os.environ.get("CUDNN_HOME") or home)
    context.export({"CUDA_HOME": home.as_posix(), "CUDACXX": nvcc.as_posix(), "CUDNN_HOME": cudnn_home.as_posix()})
    if context.plan.windows:
        context.export({"CUDA_PATH": home.as_posix()})
    context.variables["mg_nvcc"] = nvcc.as_posix()


def _prepare(context: Context) -> None:
    """Everything that can be refused is refused here, before hours go into the compile."""
    plan = context.plan
    _use_toolkit(context)
    pinned.use(context)
    context.export(plan.build.late_env)
    pinned.constrain(context)
    if plan.nuget:
        nuget.prepare(context, plan.nuget)
    if _sdist_is_due(context) and not context.options.dry_run:
        _check_sdist(context)
    users_config = os.environ.get("DIST_EXTRA_CONFIG")
    abi3 = finish_wheel.stable_abi(context, plan.wheel) if plan.wheel else None
    if plan.wheel:
        context.export({"DIST_EXTRA_CONFIG": (context.work / "setup.cfg").as_posix()})
        if "SKBUILD_BUILD_DIR" not in (*plan.build.early_env, *plan.build.late_env):
            # scikit-build-core reads braces as placeholders.
            context.export(
                {"SKBUILD_BUILD_DIR": context.backend_folder.as_posix().replace("{", "{{").replace("}", "}}")}
            )
    if abi3:
        context.export({"SKBUILD_WHEEL_PY_API": abi3})
    if not context.options.dry_run:
        resume.begin(context)
        _write_setup_cfg(context, users_config, abi3)
    cache.turn_on(context)
    if not context.options.dry_run:
        resume.restore_exports(context)


def _write_setup_cfg(context: Context, users_config: str | None, abi3: str | None) -> None:
    config = configparser.RawConfigParser()
    config.read(users_config or (), encoding="utf-8")
    config.read_dict({"build": {"build_base": context.backend_folder.as_posix().replace("%", "%%")}})
    # A setup.py may choose its own folder, and keep an extension there that was built for other GPUs.
    config.read_dict({"build_ext": {"force": "1"}, "bdist_wheel": {"py_limited_api": abi3} if abi3 else {}})
    with (context.work / "setup.cfg").open("w", encoding="utf-8") as file:
        config.write(file)


def _tools(context: Context) -> None:
    with folded("Packaging tools"):
        Tools(context).install_if_needed()


def _enter_cwd(context: Context) -> None:
    folder = context.root / context.text(context.plan.build.cwd or ".")
    if context.options.dry_run:
        say(f"+ cd {folder}")
    elif folder.is_dir():
        enter(folder)
    else:
        raise StopError(f"build.cwd is {folder}, which is not a folder")


def _before(context: Context) -> None:
    if context.plan.build.before:
        with folded("Before the build"):
            context.call_all(context.plan.build.before)


def _save_exports(context: Context) -> None:
    if not context.options.dry_run:
        resume.note_done(context, "before")
        if context.options.shard:
            cache.begin_listing(context)


def _sdist(context: Context) -> None:
    if _sdist_is_due(context):
        _build_sdist(context)


def _cmake_build(context: Context) -> None:
    folder, flags = nuget.build_folder(context), map(context.text, context.plan.build.cmake_flags)
    if not context.options.dry_run:
        shutil.rmtree(nuget.install_folder(context), ignore_errors=True)
    context.call(["cmake", "-S", ".", "-B", folder.as_posix(), "-DCMAKE_BUILD_TYPE=Release", *flags])
    context.call(["cmake", "--build", folder.as_posix(), "--config", "Release"])
    prefix = nuget.install_folder(context).as_posix()
    context.call(["cmake", "--install", folder.as_posix(), "--config", "Release", "--prefix", prefix])


def _needs_pip(context: Context) -> bool:
    """A torch extension does better without, since pip would import torch once more for the metadata."""
    is_too_old = Tools(context).python != context.python
    return not context.plan.python.torch or is_too_old or "PIP_CONFIG_SETTINGS" in os.environ


def _wheel_build(context: Context) -> None:
    if _needs_pip(context):
        isolation = ["--no-build-isolation"] if context.plan.python.torch else []
        pip = [context.python, "-m", "pip", "wheel", ".", "--verbose", "--no-deps"]
        context.call([*pip, *isolation, "--wheel-dir", context.dist.as_posix()])
    else:
        _pypa_build(context, "wheel", ".", context.dist)


def _compile(context: Context) -> None:
    plan = context.plan
    if plan.build.steps:
        context.call_all(plan.build.steps)
    elif plan.wheel:
        _wheel_build(context)
    else:
        _cmake_build(context)


def _build(context: Context) -> None:
    with folded("List the files to compile" if context.options.shard else "Compile"):
        try:
            _compile(context)
        except StopError as error:
            if not context.options.shard:
                raise
            say(f"{error}\nThat is no fault in a shard, whose objects are empty at this point.")


def _save_compiled(context: Context) -> None:
    if not context.options.dry_run:
        cache.report(context)
        cache.check_kernels(context)
        resume.keep_compiled(context)
        resume.note_done(context, "build")


def _enter_root(context: Context) -> None:
    enter(context.root)


def _copy_artifacts(context: Context) -> None:
    """Packages that an earlier build left behind do not count. A file that was only moved or copied in does."""
    began = resume.start_file(context).stat().st_mtime_ns
    for path in (path for pattern in context.plan.build.artifacts for path in context.files(pattern)):
        is_new = max(path.stat().st_mtime_ns, path.stat().st_ctime_ns) >= began
        if is_new and path.suffix == f".{context.plan.extension}" and not path.parent.samefile(context.dist):
            shutil.copyfile(path, context.dist / path.name)


def _package(context: Context) -> None:
    plan = context.plan
    with folded("Package"):
        if plan.nuget:
            nuget.pack(context, plan.nuget)
        elif not context.options.dry_run:
            _copy_artifacts(context)
        if context.options.dry_run:
            if plan.wheel:
                finish_wheel.describe(context, plan.wheel)
            return
        if not context.packages():
            place = "build.artifacts" if plan.build.artifacts else context.dist
            raise StopError(f"the build left no new .{plan.extension} file in {place}")
        for path in context.packages():
            if plan.wheel:
                finish_wheel.finish(context, plan.wheel, path)


def _save_packaged(context: Context) -> None:
    if not context.options.dry_run:
        resume.note_done(context, "package")


def _after(context: Context) -> None:
    if context.plan.build.after:
        with folded("After the build"):
            context.call_all(context.plan.build.after)


def _report(context: Context) -> None:
    if not context.options.shard:
        _report_packages(context)
    elif not context.options.dry_run:
        cache.compile_share(context)
    if not context.options.dry_run:
        resume.end(context, succeeded=True)
        checkout.end_turn(context)


def after_failure(context: Context, stage: str) -> None:
    """The script calls this on its way out. In a shard, a failure of the project's own block is one of linking."""
    try:
        if context.options.shard and stage == "build":
            cache.compile_share(context)
    finally:
        resume.end(context, succeeded=False)
        checkout.end_turn(context)
    if not context.options.shard:
        resume.advise(context, stage)


def _report_packages(context: Context) -> None:
    build = context.plan.build
    if context.options.dry_run:
        say(f"== Result\npackages in {context.dist}" + (f", each within {build.budget}" if build.budget else ""))
        return
    if not context.packages():
        raise StopError(f"no .{context.plan.extension} file is left in {context.dist}")
    for path in context.packages():
        size = path.stat().st_size
        if build.budget_bytes and size > build.budget_bytes:
            raise StopError(
                f"{path.name} has {size} bytes, over the budget of {build.budget} ({build.budget_bytes} bytes)"
            )
        if build.needs_gpu_code:
            gpu_code.require(context, path)
        say(f"built {path} ({size} bytes)")


STAGES = {
    "toolchain": _toolchain,
    "variables": _variables,
    "prepare": _prepare,
    "tools": _tools,
    "enter-cwd": _enter_cwd,
    "before": _before,
    "save-exports": _save_exports,
    "sdist": _sdist,
    "build": _build,
    "save-compiled": _save_compiled,
    "enter-root": _enter_root,
    "package": _package,
    "save-packaged": _save_packaged,
    "after": _after,
    "report": _report,
}
