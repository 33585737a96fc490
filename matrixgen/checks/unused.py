"""Entries of the policy that have no effect."""

from collections.abc import Iterator

from matrixgen.checks.findings import WARNING, Finding
from matrixgen.cuda.catalog import Gpu
from matrixgen.policy.project import Project, Target
from matrixgen.policy.resolve import cells


def check_unused(project: Project) -> Iterator[Finding]:
    policy, document = project.policy, project.document
    built = [target.axes for target in project.targets]
    for path, selectors, among in (
        (("override",), [entry.when for entry in policy.override], built),
        (("index",), [entry.when for entry in policy.index], built),
        (("matrix", "exclude"), policy.matrix.exclude, list(cells(policy, document))),
    ):
        for index, selector in enumerate(selectors):
            if not any(map(selector.matches, among)):
                message, advice = f"This {path[-1]} matches no target.", "correct what it selects, or remove it"
                yield Finding("unused-override", WARNING, message, advice, document.place(*path, index, "when"))
    yield from _unbound_jetsons(project)


def _unbound_jetsons(project: Project) -> Iterator[Finding]:
    bound = {wish.gpu for target in project.targets for wish in target.wishes}
    unbound: dict[Gpu, tuple[Target, str]] = {
        gpu: (target, kind)
        for target in project.targets
        for kind in ("require", "tune")
        for gpu in getattr(target.settings.gpus, kind)
        if gpu not in bound
    }
    for gpu, (target, kind) in unbound.items():
        message = f"{gpu} is promised, but a Jetson binds only aarch64 targets, and none lists it."
        advice = "add linux-aarch64 to matrix.platform, or remove the GPU"
        yield Finding("unused-promise", WARNING, message, advice, target.place("gpus", kind, gpu), gpu.name)
