"""`matrixgen fit`: ways to get under the size budget."""

import argparse
from collections.abc import Iterator, Sequence

from matrixgen.checks.findings import WAIVED
from matrixgen.checks.waivers import apply_waivers
from matrixgen.cli.findings import add_format
from matrixgen.cli.output import print_json, printable
from matrixgen.cli.policies import WHICH, load_all
from matrixgen.cuda.loading import Level
from matrixgen.cuda.spellings import cmake_list, torch_list
from matrixgen.cuda.versions import dotted
from matrixgen.errors import BadValueError, suggest
from matrixgen.policy.project import Project, Target
from matrixgen.sizing.budget import budget_words, check_budgets
from matrixgen.sizing.estimate import estimate_fields
from matrixgen.sizing.fit import Compression, Fit, Loss, Option, fit
from matrixgen.sizing.measurements import load_measurements
from matrixgen.units import format_size

_NEW_LEVELS = {
    Level.COMPATIBLE: "runs a lower cubin",
    Level.JIT: "compiles PTX on first use",
    Level.NONE: "no longer runs",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", nargs="?", metavar="POLICY", help=f"the policy file ({WHICH})")
    parser.add_argument("--policy", dest="named_policy", metavar="POLICY", help="the same, as other commands spell it")
    parser.add_argument("--target", metavar="ID", help="only this target")
    parser.add_argument("--write", action="store_true", help="add the best option to the policy, as an override")
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    projects = load_all([name for name in (args.policy, args.named_policy) if name])
    results = {project: _fit_targets(project, args.target) for project in projects}
    fits = [(project, result) for project, some in results.items() for result in some]
    _require_work(projects, [result for _, result in fits], args.target)
    # Someone has accepted these sizes, so they change only when asked for by name.
    waived = {target for project in projects if args.target is None for target in _waived(project)}
    to_mend = {project: [one for one in some if one.target not in waived] for project, some in results.items()}
    written = [target for pair in to_mend.items() if args.write for target in _write(*pair)]
    if args.format == "json":
        print_json({"targets": [_fields(project, result, result.target in written) for project, result in fits]})
    else:
        blocks = (
            [
                *_lines(result, f"{project.document.name}  " * (len(projects) > 1)),
                *_ending(project, result, result.target in written, result.target in waived),
            ]
            for project, result in fits
        )
        print("\n\n".join("\n".join(map(printable, lines)) for lines in blocks))
    return int(any(result.status == "cannot-fit" for some in to_mend.values() for result in some))


def _fit_targets(project: Project, name: str | None) -> list[Fit]:
    targets = [target for target in project.targets if name is None or target.id == name.strip().lower()]
    measurements = load_measurements(project) if targets else ()
    return [fit(project, target, measurements) for target in targets]


def _require_work(projects: Sequence[Project], results: Sequence[Fit], name: str | None) -> None:
    statuses = {result.status for result in results}
    if not statuses:
        names = [target.id for project in projects for target in project.targets]
        raise BadValueError(f"there is no target {name!r}", suggest(name or "", names))
    if statuses == {"no-budget"}:
        raise BadValueError("there is no budget to fit", f'set budget.{results[0].target.package} = "100 MiB"')
    if statuses <= {"no-budget", "unmeasured"}:
        raise BadValueError("nothing is measured, so there is no estimate", "build once, then `matrixgen measure FILE`")


def _waived(project: Project) -> list[Target]:
    findings = apply_waivers(project, check_budgets(project, load_measurements(project)))
    return [project.target(name) for one in findings if one.severity == WAIVED for name in one.targets]


def _write(project: Project, results: Sequence[Fit]) -> list[Target]:
    from matrixgen.policy.edit import add_overrides
    from matrixgen.sizing.overrides import override_for

    overrides = [override_for(result.target, result.options[0]) for result in results if result.status == "can-fit"]
    if overrides:
        add_overrides(project, overrides)
    return [override.target for override in overrides]


def _gpu_names(target: Target, loss: Loss) -> list[str]:
    """Those that the policy names, or else the best known one."""
    named = [wish.gpu for wish in target.wishes if wish.gpu.capability == loss.capability]
    return [gpu.name for gpu in named or target.catalog.products(loss.capability)[:1]]


def _option_fields(option: Option) -> dict[str, object]:
    target = option.target
    return {
        "cmake_cuda_architectures": cmake_list(target.codes),
        "torch_cuda_arch_list": torch_list(target.codes),
        "kernels": {name: kernel.enabled for name, kernel in target.settings.kernels.items()},
        **estimate_fields(option.estimate),
        "margin_bytes": (target.budget or 0) - option.estimate.bytes,
        "dropped": list(map(str, option.dropped)),
        "added": list(map(str, option.added)),
        "turned_off": list(option.turned_off),
        "losses": [
            {
                "capability": str(loss.capability),
                "gpus": _gpu_names(target, loss),
                "old": str(loss.old),
                "new": str(loss.new),
            }
            for loss in option.losses
        ],
    }


def _fields(project: Project, result: Fit, written: bool) -> dict[str, object]:
    hint, costliest = result.compression, result.costliest
    return {
        "id": result.target.id,
        "policy": project.document.name,
        "status": result.status,
        "budget_bytes": result.target.budget,
        **estimate_fields(result.present),
        "broken_rules": list(dict.fromkeys(finding.rule for finding in result.broken)),
        "options": list(map(_option_fields, result.options)),
        "compression": hint and {"mode": hint.mode, **estimate_fields(hint.estimate), "driver": _driver(result, hint)},
        "smallest": result.smallest and _option_fields(result.smallest),
        "costliest_promise": costliest and {"names": list(costliest.names), "bytes": costliest.bytes},
        "written": written,
    }


def _driver(result: Fit, hint: Compression) -> str:
    return dotted(hint.driver.on(result.target.platform.os))


def _margin(target: Target, size: int) -> str:
    spare = (target.budget or 0) - size
    return f"{format_size(abs(spare))} {'to spare' if spare >= 0 else 'over'}"


def _option_lines(label: str, option: Option) -> Iterator[str]:
    target = option.target
    yield f"  {label} {option.changes or 'as it is'}: {option.estimate}, {_margin(target, option.estimate.bytes)}"
    yield f"     list   {(cmake_list if target.settings.gpus.dialect == 'cmake' else torch_list)(target.codes)}"
    for level, words in _NEW_LEVELS.items():
        losses = [loss for loss in option.losses if loss.new == level]
        if names := [f"{name} ({loss.capability})" for loss in losses for name in _gpu_names(target, loss)]:
            yield f"     loss   {words}: {', '.join(names)}"
    if not option.losses:
        yield "     loss   no GPU is served worse"
    yield f"     basis  {option.estimate.basis}"


def _lines(result: Fit, prefix: str) -> Iterator[str]:
    target, present = result.target, result.present
    if present is None or result.status == "no-budget":
        yield f"{prefix}{target.id}  {'has no budget' if result.status == 'no-budget' else 'is not measured'}"
        return
    yield f"{prefix}{target.id}  {present} {'fits' if result.status == 'fits' else 'is over'} {budget_words(target)}"
    if result.broken:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in result.broken))
        yield f"  The present list breaks {rules}; see `matrixgen check`."
    for number, option in enumerate(result.options if result.status == "can-fit" else (), 1):
        yield from _option_lines(f"{number}.", option)
    if result.smallest:
        yield "  Nothing that keeps the promises fits."
        yield from _option_lines("Smallest:", result.smallest)
    elif result.status == "cannot-fit":
        yield "  No list keeps every rule, whatever its size."
    if costliest := result.costliest:
        name = "gpus.future" if costliest.names == ("future",) else " and ".join(costliest.names)
        yield f"  The promise that costs most is {name}: without it, that would be {format_size(costliest.bytes)} less."
    if hint := result.compression:
        yield f'  hint: nvcc.compress = "{hint.mode}" {_hint(result, hint)}'


def _hint(result: Fit, hint: Compression) -> str:
    target, size = result.target, hint.estimate
    os, promised = target.platform.os, target.settings.gpus.min_driver
    effect = "may help; measure a build with it" if size.guess else f"would give {size} with the present list"
    if hint.driver.branch <= target.driver.branch:
        return f"{effect}. It needs no newer driver."
    breaks = ", which breaks gpus.min_driver" if promised and not hint.driver.met_by(promised, os) else ""
    return (
        f"{effect}. It raises the oldest driver from {dotted(target.driver.on(os))} to {_driver(result, hint)}{breaks}."
    )


def _ending(project: Project, result: Fit, written: bool, waived: bool) -> Iterator[str]:
    if written:
        yield f"  Wrote option 1 to {project.document.name}. Run `matrixgen render` next."
    elif waived:
        yield "  over-budget is waived here, so --write leaves it alone unless --target names it."
    elif result.status == "can-fit":
        yield "  `matrixgen fit --write` applies option 1."
