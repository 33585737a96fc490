"""Output folders that a policy used before its `output.dir` changed. Nothing keeps their scripts current."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from matrixgen.errors import BadValueError, InputError
from matrixgen.files.paths import inside
from matrixgen.files.text import read_text
from matrixgen.policy.project import Project
from matrixgen.render.manifest import MANIFEST, MAX_BYTES, parse_manifest

# A walk of a whole repository could take minutes.
_DEEPEST = 3


def earlier_folders(project: Project) -> Iterator[Path]:
    current = inside(project.root, project.out_path(MANIFEST))
    for depth in range(_DEEPEST + 1):
        for path in sorted(project.root.glob("*/" * depth + MANIFEST)):
            name = path.relative_to(project.root).as_posix()
            with suppress(BadValueError, InputError):
                real = inside(project.root, name)
                manifest = parse_manifest(read_text(real, MAX_BYTES), name)
                # The manifest of a project nested in this one lists paths from its own root.
                lists_itself = any(file.startswith(name.removesuffix(MANIFEST)) for file in manifest.files)
                if manifest.policy == project.policy_path and lists_itself and real != current:
                    yield path.parent
