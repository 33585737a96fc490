"""The log commands that make GitHub and Azure show a message at its line."""

import os
from pathlib import Path

from matrixgen.errors import Place

SERVICES = ("github", "azure")
_CHECKOUT = {"github": "GITHUB_WORKSPACE", "azure": "BUILD_SOURCESDIRECTORY"}
_IN_MESSAGE = {"github": {"%": "%25"}, "azure": {"%": "%AZP25"}}
_IN_PROPERTY = {"github": {":": "%3A", ",": "%2C"}, "azure": {";": "%3B", "]": "%5D"}}


def annotation(service: str, severity: str, title: str, place: Place | None, message: str) -> str:
    """One line. `severity` is error or warning."""
    in_message = _IN_MESSAGE[service] | {"\r": "%0D", "\n": "%0A"}
    file, line = (_from_checkout(place.file, service), place.line) if place else ("", 0)
    fields = (
        {"file": file, "line": line, "title": title}
        if service == "github"
        else {"type": severity, "sourcepath": file, "linenumber": line, "code": title}
    )
    in_property = str.maketrans(in_message | _IN_PROPERTY[service])
    properties = [f"{name}={str(value).translate(in_property)}" for name, value in fields.items() if value]
    text = message.translate(str.maketrans(in_message))
    if service == "github":
        return f"::{severity} {','.join(properties)}::{text}"
    return f"##vso[task.logissue {';'.join(properties)};]{text}"


def _from_checkout(file: str, service: str) -> str:
    """The services find a file from the top of the checkout, whichever folder the step runs in."""
    top = os.environ.get(_CHECKOUT[service])
    path = Path(file).parent.resolve() / Path(file).name
    return (
        path.relative_to(Path(top).resolve()).as_posix() if top and path.is_relative_to(Path(top).resolve()) else file
    )
