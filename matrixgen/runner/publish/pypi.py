"""Upload wheels and source distributions to PyPI or another package index."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from .. import programs
from ..context import empty_folder
from ..download import basic_authorization
from ..log import say, warn
from . import web
from .index import Link, links_in, read_entry, sha256_in
from .plan import DIST, UPLOAD, Publication
from .release import packages_in, refuse_changed, secret

_TWINE = "twine==7.0.0"


@cache
def _published(index_url: str, project: str) -> dict[str, Link]:
    token = os.environ.get("PYPI_TOKEN")
    authorization = basic_authorization("__token__", token) if token else None
    try:
        with web.request(f"{index_url.rstrip('/')}/{project}/", authorization=authorization) as response:
            return links_in(response.read().decode("utf-8", "replace"))
    except web.RefusedError as error:
        if error.status >= 500:
            raise
        if error.status != 404:
            warn(f"cannot see what {index_url} already has ({error.status}); publish.pypi.index_url names its pages")
        return {}


def select(publication: Publication) -> list[Path]:
    """Copy what is still to be uploaded to a folder of its own.

    PyPI itself accepts a file again if it is the same, and refuses it if not. Other indexes refuse both, or overwrite.
    """
    packages, changed = packages_in(DIST, "pypi"), []
    if publication.url:
        index_url = publication.index_url or re.sub(r"(/legacy)?/*$", "", publication.url) + "/simple"
        for path in list(packages):
            entry = read_entry(path)
            if not (link := _published(index_url, entry.project).get(path.name)):
                continue
            packages.remove(path)
            if sha256_in(link) == entry.sha256:
                say(f"already published: {path.name}")
            else:
                changed.append(path.name)
        refuse_changed(changed, index_url)
    empty_folder(UPLOAD)
    return [Path(shutil.copy(path, UPLOAD)) for path in packages]


def upload(publication: Publication) -> None:
    env = {"TWINE_USERNAME": "__token__", "TWINE_PASSWORD": secret("PYPI_TOKEN")}
    if not (packages := select(publication)):
        return
    url = ["--repository-url", publication.url] if publication.url else []
    with tempfile.TemporaryDirectory() as tools:
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", tools]
        programs.output([*pip, _TWINE], "cannot install twine")
        twine = [sys.executable, "-m", "twine", "upload", "--non-interactive", "--disable-progress-bar"]
        programs.call([*twine, *url, *packages], {**env, "PYTHONPATH": tools})
