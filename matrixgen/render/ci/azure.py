"""The Azure Pipelines file, and the variables template for pipelines that the user already has."""

import re
from collections import Counter
from typing import Any

from matrixgen.errors import InputError
from matrixgen.policy import machines, packages
from matrixgen.policy.placeholders import is_fixed, plain
from matrixgen.policy.project import Project, Target
from matrixgen.policy.values import ci_would_evaluate
from matrixgen.policy.variables import variables_of
from matrixgen.render import quoting
from matrixgen.render.banner import banner
from matrixgen.render.ci import jobs, yaml
from matrixgen.render.ci.jobs import Job, Pipeline, Publication
from matrixgen.render.scripts import needs_gcc_toolset

_TARGET, _PYTHON = "$(mg_target)", "$(mg_python)"
_PLAIN_POOL = {"vmImage": machines.PLAIN_RUNNER}
_TRIGGER_KEYS = ("trigger", "pr", "schedules", "resources")
# Steps in a container run as an ordinary user, whom the agent lists as a sudoer; manylinux lacks sudo itself.
_INSTALL_SUDO = """\
container=$(grep -oE '[0-9a-f]{64}' <<<"$AGENT_CONTAINERMAPPING")
docker exec --user 0 "$container" yum install --assumeyes sudo
"""
# UsePythonVersion offers no free-threaded builds.
_PYTHON_FROM_UV = f"""\
set -euo pipefail
python -m pip install --quiet uv
python -m uv venv --seed --python {_PYTHON} "$AGENT_TEMPDIRECTORY/python"
found=$(python -m uv python find "$AGENT_TEMPDIRECTORY/python")
echo "##vso[task.setvariable variable=PYTHON]$found"
"""

Step = dict[str, Any]


def path_of(project: Project) -> str:
    return project.policy.ci.azure.path or project.out_path("ci/azure.yml")


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text)[:90]


def _python(version: str) -> Step:
    return {"task": "UsePythonVersion@0", "inputs": {"versionSpec": version}}


def _as_text(data: Any) -> Any:
    """Azure reads every scalar as text, and its schema expects them written so."""
    if isinstance(data, dict):
        return type(data)({key: _as_text(value) for key, value in data.items()})
    if isinstance(data, list):
        return list(map(_as_text, data))
    return str(data).lower() if isinstance(data, int) else data


def _check(pipeline: Pipeline) -> dict[str, Any]:
    summary = "$AGENT_TEMPDIRECTORY/policy.md"
    diff = f'{pipeline.diff} >"{summary}"\nstatus=$?\necho "##vso[task.uploadsummary]{summary}"\nexit "$status"\n'
    return {
        "job": "check",
        "pool": _PLAIN_POOL,
        "timeoutInMinutes": 10,
        "steps": [
            {"checkout": "self", "fetchDepth": 2},
            _python(jobs.TOOL_PYTHON),
            {
                "bash": diff,
                "displayName": "Show what the policy change means",
                "condition": "and(succeeded(), eq(variables['Build.Reason'], 'PullRequest'))",
            },
            {
                "bash": pipeline.matrixgen("render", "--check", "--format", "azure", pipeline.policy),
                "displayName": "Check for drift",
            },
        ],
    }


def _matrix(job: Job) -> dict[str, yaml.Row]:
    rows = {}
    seen: Counter[str] = Counter()
    for target, python in job.rows:
        name = _identifier(f"{target.id}_py{python}" if target.package == "wheel" else target.id)
        fields = jobs.row_fields(target, python, job)
        # Azure exports every variable, so plain names such as PYTHON and TARGET would reach the build.
        rows[jobs.numbered(name, seen).replace("-", "__")] = yaml.Row(
            {f"mg_{key}": text for key, text in fields.items()}
        )
    return rows


def _pythons(job: Job) -> tuple[list[Step], list[Step]]:
    """The steps that bring the Python to build with, and the one to verify with."""
    if machines.container(job.model) or job.model.platform.cpu == "aarch64":
        return [], []  # The image, or the user's own Arm machine, has them.
    if any(python.endswith("t") for _, python in job.rows):
        return [_python(jobs.TOOL_PYTHON), {"bash": _PYTHON_FROM_UV, "displayName": "Install Python"}], []
    return [_python(_PYTHON)], [_python(jobs.TOOL_PYTHON)] if job.model.package == "wheel" else []


def _build_steps(pipeline: Pipeline, job: Job) -> list[Step]:
    hooks, target = pipeline.project.policy.ci.azure.steps, job.model
    build_python, verify_python = _pythons(job)
    host = {"target": "host"} if machines.container(target) else {}
    free_disk = {"bash": pipeline.free_disk, "displayName": "Free disk space"}
    sudo = {"bash": _INSTALL_SUDO, "displayName": "Let the setup script install an older GCC", **host}
    cache = {"key": '"$(mg_toolkit)"', "path": f"$(Build.SourcesDirectory)/{jobs.DOWNLOADS}"}
    return [
        # An agent of the user's own keeps dist/ from earlier jobs, whose packages would be published with this one's.
        {"checkout": "self", "clean": True, "submodules": "recursive", "fetchDepth": 1},
        *([free_disk | host] if job.shell == "bash" else []),
        *([sudo] if needs_gcc_toolset(target) and target.settings.ci.container is None else []),
        *hooks.before_setup,
        *build_python,
        *([{"task": "UseDotNet@2", "inputs": {"version": jobs.DOTNET}}] if packages.packs_nuget(target) else []),
        *([{"task": "Cache@2", "inputs": cache}] if job.caches else []),
        {job.shell: pipeline.script(job, "setup", _TARGET, _PYTHON), "displayName": "Set up the toolchain"},
        *hooks.before_build,
        {job.shell: pipeline.script(job, "build", _TARGET, _PYTHON), "displayName": "Build"},
        *hooks.after_build,
        *verify_python,
        {"bash": pipeline.verify(_TARGET, "azure"), "displayName": "Verify"},
        *hooks.after_verify,
        {"publish": "dist", "artifact": f"{job.artifact_prefix}--{_TARGET}--{_PYTHON}"},
    ]


def _build(pipeline: Pipeline, job: Job) -> dict[str, Any]:
    return {
        "job": _identifier(job.id),
        "pool": machines.pool(job.model),
        **yaml.present(container=machines.container(job.model)),
        "timeoutInMinutes": job.model.settings.ci.timeout_minutes,
        "strategy": {"matrix": _matrix(job)},
        "steps": _build_steps(pipeline, job),
    }


def _push_steps(publication: Publication) -> list[Step]:
    """Neither registry offers trusted publishing to Azure Pipelines, so both take a secret variable."""
    if publication.package == "nuget":
        env = {"NUGET_API_KEY": "$(NUGET_API_KEY)"}
        return [{"bash": jobs.nuget_push(publication), "displayName": "Push", "env": env}]
    url = f" --repository-url {quoting.bash(publication.url)}" if publication.url else ""
    upload = {
        "bash": f"python -m twine upload --non-interactive{url} dist/*/*/*.whl",
        "displayName": "Upload",
        "env": {"TWINE_USERNAME": "__token__", "TWINE_PASSWORD": "$(PYPI_TOKEN)"},
    }
    return [_python(jobs.TOOL_PYTHON), {"bash": "python -m pip install twine", "displayName": "Install twine"}, upload]


def _publish(pipeline: Pipeline, publication: Publication) -> dict[str, Any]:
    hooks, name = pipeline.project.policy.ci.azure.steps, _identifier(f"publish_{publication.id}")
    inputs = {"itemPattern": f"{publication.id}--*/**", "targetPath": "$(System.DefaultWorkingDirectory)/dist"}
    download = {"task": "DownloadPipelineArtifact@2", "inputs": inputs}
    steps = [download, *hooks.before_publish, *_push_steps(publication), *hooks.after_publish]
    common = {"pool": _PLAIN_POOL, "timeoutInMinutes": 30}
    if not publication.environment:
        return {"job": name, **common, "steps": [{"checkout": "none"}, *steps]}
    strategy = {"runOnce": {"deploy": {"steps": [{"download": "none"}, *steps]}}}
    return {"deployment": name, **common, "environment": publication.environment, "strategy": strategy}


def _triggers(pipeline: Pipeline) -> dict[str, Any]:
    project = pipeline.project
    own = project.policy.ci.azure.triggers or {}
    if not isinstance(own, dict) or set(own) - set(_TRIGGER_KEYS):
        advice = f"write a table with any of {', '.join(_TRIGGER_KEYS)}"
        raise InputError.at(project.document.place("ci", "azure", "triggers"), "these are not Azure's triggers", advice)
    # A path filter cannot hold these characters, but a wildcard can stand for them.
    watched = [re.sub(r"[~^: \[\]]", "?", path) for path in pipeline.watched(path_of(project))]
    paths = {} if project.policy.ci.build_pull_requests else {"paths": {"include": watched}}
    return {"trigger": {"tags": {"include": pipeline.tags}}, "pr": {"branches": {"include": ["*"]}, **paths}} | own


def pipeline_file(project: Project) -> str:
    pipeline = jobs.pipeline_of(project)
    not_for_review = "and(succeeded(), ne(variables['Build.Reason'], 'PullRequest'))"
    stages = [
        {"stage": "check", "jobs": [_check(pipeline)]},
        {
            "stage": "build",
            **({} if project.policy.ci.build_pull_requests else {"condition": not_for_review}),
            "jobs": [_build(pipeline, job) for job in pipeline.jobs],
        },
    ]
    if pipeline.publications:
        on_tag = "and(succeeded(), startsWith(variables['Build.SourceBranch'], 'refs/tags/'))"
        publishing = [_publish(pipeline, one) for one in pipeline.publications]
        stages.append({"stage": "publish", "condition": on_tag, "jobs": publishing})
    return yaml.dump(_as_text({**_triggers(pipeline), "stages": stages}), banner(project))


def _variables(target: Target) -> tuple[dict[str, str], list[str]]:
    """What Azure can hold as it is, and the names of what it cannot."""
    variables = variables_of(target)
    texts = {**variables.env, "CMAKE_DEFINES": variables.values["cmake_defines"]}
    if target.budget:
        texts["BUDGET_BYTES"] = (str(target.budget),)
    # Azure has no way to escape a macro.
    kept = {name: plain(text) for name, text in texts.items() if is_fixed(text) and not ci_would_evaluate(plain(text))}
    return kept, [name for name in texts if name not in kept]


def variables_file(project: Project) -> str:
    by_target = {target.id: _variables(target) for target in project.targets}
    left_out = dict.fromkeys(name for _, names in by_target.values() for name in names)
    comments = [banner(project), "List this template under `variables`, with a target as its parameter."]
    if left_out:
        comments.append(f"Only env.sh and env.ps1 have {', '.join(left_out)}: Azure would expand or lack part of them.")
    data = {
        "parameters": [{"name": "target", "type": "string", "values": list(by_target)}],
        "variables": {f"${{{{ if eq(parameters.target, '{name}') }}}}": kept for name, (kept, _) in by_target.items()},
    }
    return yaml.dump(data, *comments)
