"""What a program says of itself and what a test makes up. Neither chooses a toolkit."""

import re

from matrixgen.adopt.tree import is_test
from matrixgen.adopt.values import Value
from matrixgen.render.sync.sources import Source, blanked

_PYTHON_STRING = re.compile(
    r"""#.*|(?P<long>(?s:\"\"\"(?:[^\\"]++|\\.|"(?!""))*+\"\"\"|\'\'\'.*?\'\'\'))|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
)
_TEST_NAME = re.compile(r"def \w*?(?<![a-z])(?:self_?tests?|fake|mock|dummy|synthetic|fixture)(?![a-z])")
# A script may test itself. The function ends at the next line that is indented no deeper, and is not its own `)`.
_TEST_FUNCTION = re.compile(rf"^( *){_TEST_NAME.pattern}.*\n(?:\1[ )].*\n|[ \t]*\n)*", re.MULTILINE)
_TEST_SCRIPT = re.compile(r".*\.(?:tests\.ps1|bats)", re.IGNORECASE)


def python_code(text: str) -> str:
    """With spaces in place of docstrings and of the functions that make up test data."""

    def kept(string: re.Match[str]) -> str:
        if not string["long"]:
            return string[0]
        before = text[max(0, string.start() - 200) : string.start()]
        stands_alone = re.search(r"(?:\A|[^\s(\[,=+\\]\s*?\n)\s*[rRuU]?\Z", before)
        return blanked(string[0]) if stands_alone else string[0]

    code = _PYTHON_STRING.sub(kept, text)
    return _TEST_FUNCTION.sub(lambda function: blanked(function[0]), code) if _TEST_NAME.search(code) else code


def is_made_up(source: Source, value: Value) -> bool:
    """In a file of test cases, only a constant at the top level is a value."""
    name = source.file.rpartition("/")[2]
    is_python_test = source.syntax == "python" and is_test(source.file) and not name.startswith("setup")
    has_cases = is_python_test or _TEST_SCRIPT.fullmatch(name)
    return bool(has_cases) and not re.match(r"\$?\w+ *[:=]", value.place.text)
