"""Run every rule on a built file, and the one on its size."""

import re
from collections.abc import Iterator
from dataclasses import replace

from matrixgen.binaries.contents import Contents
from matrixgen.checks.built_codes import check_codes
from matrixgen.checks.built_links import check_glibc, check_links
from matrixgen.checks.built_requirements import check_requirements
from matrixgen.checks.findings import Finding, finding
from matrixgen.files.paths import shown
from matrixgen.policy.project import Target
from matrixgen.units import exact_size, format_size, parse_size


def check_file(target: Target, contents: Contents) -> Iterator[Finding]:
    """The findings before waivers. Each points to the line that made the promise, and names the file that breaks it."""
    part = contents.part_for(target.platform.name)
    for one in (
        *check_codes(target, part.own),
        *check_links(target, part.libraries),
        *check_requirements(target, contents),
        *check_glibc(target, contents.metadata.tags, part.libraries),
        *_check_budget(target, contents),
    ):
        yield replace(one, message=f"{shown(contents.path)}: {one.message}")


def budget_of(target: Target, contents: Contents) -> int | None:
    """A budget is for the package, and says nothing of a bare library or a folder."""
    return target.budget if contents.kind == target.package else None


def unit_remark(target: Target, contents: Contents) -> str | None:
    """Registries print MB and count MiB, so say when the answer hangs on which was meant."""
    budget = budget_of(target, contents)
    line = target.place("budget", target.package).text
    for number, prefix, binary in re.findall(r"\b([0-9]{1,15}(?:\.[0-9]{1,15})?) *([KMG])(I?)B\b", line.upper()):
        decimal_name, binary_name = f"{number} {prefix}B", f"{number} {prefix}iB"
        low, high = parse_size(decimal_name), parse_size(binary_name)
        if budget == (high if binary else low) and low < contents.bytes <= high:
            units = (f"{prefix}B", f"{prefix}iB")
            sizes = " or ".join(f"{contents.bytes / parse_size(f'1 {unit}'):.4g} {unit}" for unit in units)
            return f"At {sizes}, it is over {decimal_name} but within {binary_name}."
    return None


def _check_budget(target: Target, contents: Contents) -> Iterator[Finding]:
    budget = budget_of(target, contents)
    if budget is None or contents.bytes <= budget:
        return
    message = (
        f"It is {format_size(contents.bytes)} ({contents.bytes:,} bytes), "
        f"{format_size(contents.bytes - budget)} over the budget of {exact_size(budget)}."
    )
    advice = "record it with `matrixgen measure`, then `matrixgen fit` lists ways to get under the budget"
    if remark := unit_remark(target, contents):
        message, advice = f"{message} {remark}", "check the limit's unit: PyPI and NuGet print MB, but count MiB"
    yield finding("over-budget", target, target.place("budget", target.package), message, advice)
