"""An option of `fit`, as the override that applies it."""

from matrixgen.policy.edit import NewOverride
from matrixgen.policy.project import Target
from matrixgen.sizing.budget import budget_words
from matrixgen.sizing.fit import Option
from matrixgen.sizing.variants import with_kernels


def override_for(target: Target, option: Option) -> NewOverride:
    off = dict.fromkeys(option.turned_off, False)
    values: dict[tuple[str, ...], str | bool] = {}
    # A derived list follows the kernels, so it may have to be written out even though no code changes.
    if with_kernels(target, off).codes != option.target.codes:
        values["gpus", "archs"] = option.spelled
    values |= {("kernels", name, "enabled"): False for name in off}
    reason = f"To meet {budget_words(target)}: {option.changes}. Estimated at {option.estimate}."
    return NewOverride(target, reason, values)
