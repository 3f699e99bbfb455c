"""Registration of the pages' routes and services on the application."""

import threading
from contextlib import suppress
from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from claimsift.errors import ClaimsiftError
from claimsift.server.pages import (
    admin,
    browse,
    files,
    investigation_samples,
    investigations,
    outcomes,
    reference_tables,
    refit,
    review,
    rules,
    similar,
)
from claimsift.server.pages.rendering import TEMPLATES, render_error_page
from claimsift.server.pages.request_context import PageServices
from claimsift.workspace.reader import WorkspaceReader


def mount_pages(app: FastAPI, reader: WorkspaceReader) -> None:
    app.state.page_services = services = PageServices(reader)
    app.state.render_error_page = render_error_page
    for module in (
        reference_tables,
        browse,
        similar,
        review,
        admin,
        files,
        refit,
        rules,
        outcomes,
        investigations,
        investigation_samples,
    ):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    threading.Thread(target=_warm_caches, args=[services], name="warm-caches").start()


def _warm_caches(services: PageServices) -> None:
    """Fill the caches before the first request, as millions of records take seconds to load."""
    for name in TEMPLATES.list_templates():
        TEMPLATES.get_template(name)
    with suppress(ClaimsiftError):
        services.reader.find_numbers([""])
        services.read_model_cache.get_snapshot()
