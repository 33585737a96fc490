"""The GitHub Actions workflow."""

import re
from functools import lru_cache
from typing import Any

from matrixgen.policy import machines, packages
from matrixgen.policy.project import Project
from matrixgen.render.banner import banner
from matrixgen.render.ci import jobs, yaml
from matrixgen.render.ci.actions import pinned, with_tags
from matrixgen.render.ci.jobs import Job, Pipeline, Publication

_ON_TAG = "startsWith(github.ref, 'refs/tags/')"
_ON_PULL_REQUEST = "github.event_name == 'pull_request'"
_TARGET, _PYTHON = "${{ matrix.target }}", "${{ matrix.python }}"
_READ = {"contents": "read"}

Step = dict[str, Any]


def path_of(project: Project) -> str:
    return project.policy.ci.github.path or project.out_path("ci/github.yml")


def _uses(action: str, inputs: dict[str, Any]) -> Step:
    return {"uses": pinned(action), **yaml.present(**{"with": inputs})}


def _python(version: str) -> Step:
    return _uses("actions/setup-python", {"python-version": version})


def _bash(name: str, command: str, **more: Any) -> Step:
    return {"name": name, **more, "shell": "bash", "run": command}


def _check(pipeline: Pipeline) -> dict[str, Any]:
    return {
        "runs-on": machines.PLAIN_RUNNER,
        "timeout-minutes": 10,
        "permissions": _READ,
        "steps": [
            _uses("actions/checkout", {"persist-credentials": False, "fetch-depth": 2}),
            _python(jobs.TOOL_PYTHON),
            _bash(
                "Show what the policy change means",
                f'{pipeline.diff} >>"$GITHUB_STEP_SUMMARY"',
                **{"if": _ON_PULL_REQUEST},
            ),
            _bash("Check for drift", pipeline.matrixgen("render", "--check", "--format", "github", pipeline.policy)),
        ],
    }


def _build_steps(pipeline: Pipeline, job: Job) -> list[Step]:
    hooks, target = pipeline.project.policy.ci.github.steps, job.model
    # setup-python's builds do not run in manylinux, which has every Python already.
    on_host, packs = not machines.container(target), packages.packs_nuget(target)
    # A release does not restore what an earlier run could have planted.
    cache = {"path": jobs.DOWNLOADS, "key": "${{ matrix.toolkit }}", "lookup-only": f"${{{{ {_ON_TAG} }}}}"}
    upload = {
        "name": f"{job.artifact_prefix}--{_TARGET}--{_PYTHON}",
        "path": "dist/nuget-*/*.nupkg" if target.package == "nuget" else f"dist/{_TARGET}/*.whl",
        "if-no-files-found": "error",
        "compression-level": 0,
    }
    free_disk = _bash("Free disk space", pipeline.free_disk)
    # In a container the checkout belongs to another user, and the action's own exception for that ends with it.
    trust = _bash("Let git read the checkout", "git config --global --add safe.directory '*'")
    return [
        _uses("actions/checkout", {"persist-credentials": False, "submodules": "recursive"}),
        *([] if on_host else [trust]),
        *([free_disk] if job.shell == "bash" else []),
        *hooks.before_setup,
        *([_python(_PYTHON)] if on_host else []),
        *([_uses("actions/setup-dotnet", {"dotnet-version": jobs.DOTNET})] if packs else []),
        *([_uses("actions/cache", cache)] if job.caches else []),
        {"name": "Set up the toolchain", "shell": job.shell, "run": pipeline.script(job, "setup", _TARGET, _PYTHON)},
        *hooks.before_build,
        {"name": "Build", "shell": job.shell, "run": pipeline.script(job, "build", _TARGET, _PYTHON)},
        *hooks.after_build,
        *([_python(jobs.TOOL_PYTHON)] if on_host and target.package == "wheel" else []),
        _bash("Verify", pipeline.verify(_TARGET, "github")),
        *hooks.after_verify,
        _uses("actions/upload-artifact", upload),
    ]


def _build(pipeline: Pipeline, job: Job) -> dict[str, Any]:
    runner, image = machines.runner(job.model), machines.container(job.model)
    volumes = [f"{folder}:/host{folder}" for folder in jobs.UNUSED_FOLDERS] if machines.is_hosted(runner) else []
    rows = [yaml.Row(jobs.row_fields(target, python, job)) for target, python in job.rows]
    for_pull_requests = pipeline.project.policy.ci.build_pull_requests
    return {
        "name": f"{_TARGET} ({_PYTHON})" if job.model.package == "wheel" else _TARGET,
        "needs": "check",
        **({} if for_pull_requests else {"if": "${{ !startsWith(github.event_name, 'pull_request') }}"}),
        "runs-on": machines.runs_on(job.model),
        **yaml.present(container=image and yaml.present(image=image, volumes=volumes)),
        "timeout-minutes": job.model.settings.ci.timeout_minutes,
        "permissions": _READ,
        "strategy": {"fail-fast": False, "matrix": {"include": rows}},
        "steps": _build_steps(pipeline, job),
    }


def _push_steps(publication: Publication) -> list[Step]:
    if publication.package == "wheel":
        password = None if publication.trusted else "${{ secrets.PYPI_TOKEN }}"
        inputs = yaml.present(**{"repository-url": publication.url, "password": password})
        return [_uses("pypa/gh-action-pypi-publish", inputs)]
    login = {"id": "login", **_uses("NuGet/login", {"user": "${{ secrets.NUGET_USER }}"})}
    key = "${{ steps.login.outputs.NUGET_API_KEY }}" if publication.trusted else "${{ secrets.NUGET_API_KEY }}"
    push = _bash("Push", jobs.nuget_push(publication), env={"NUGET_API_KEY": key})
    return [login, push] if publication.trusted else [push]


def _publish(pipeline: Pipeline, publication: Publication) -> dict[str, Any]:
    hooks = pipeline.project.policy.ci.github.steps
    download = {"pattern": f"{publication.id}--*", "path": "dist", "merge-multiple": publication.package == "wheel"}
    return {
        "needs": [job.id for job in pipeline.jobs],
        "if": _ON_TAG,
        "runs-on": machines.PLAIN_RUNNER,
        "timeout-minutes": 30,
        **yaml.present(environment=publication.environment),
        "permissions": {"id-token": "write"} if publication.trusted else {},
        "steps": [
            _uses("actions/download-artifact", download),
            *hooks.before_publish,
            *_push_steps(publication),
            *hooks.after_publish,
        ],
    }


@lru_cache(maxsize=4)
def workflow(project: Project) -> str:
    pipeline, ci = jobs.pipeline_of(project), project.policy.ci
    watched = [re.sub(r"[\[\]+?!]", r"\\\g<0>", path) for path in pipeline.watched(path_of(project))]
    pull_request = {} if ci.build_pull_requests else {"paths": watched}
    triggers = {"push": {"tags": pipeline.tags}, "pull_request": pull_request, "workflow_dispatch": {}}
    data = {
        "name": yaml.literal(f"Release {project.policy.name}"),
        yaml.Bare("on"): ci.github.triggers or triggers,
        "permissions": {},
        **({} if ci.matrixgen else {"env": {"MATRIXGEN_REQUIREMENT": "${{ vars.MATRIXGEN_REQUIREMENT }}"}}),
        "jobs": {
            "check": _check(pipeline),
            **{job.id: _build(pipeline, job) for job in pipeline.jobs},
            **{f"publish-{one.id}": _publish(pipeline, one) for one in pipeline.publications},
        },
    }
    return with_tags(yaml.dump(data, banner(project), "A bump of a `uses:` line is kept."))
