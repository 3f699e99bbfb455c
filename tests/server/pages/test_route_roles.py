"""Every route with every role. The routes are read from the application, so none is omitted."""

import re
from pathlib import Path

import pytest
from fastapi import APIRouter

from claimsift.auth.tokens import ROLES
from claimsift.server.dependencies import ANY_ROLE, PUBLIC, get_route_roles
from tests.databases import sqlite_only

API_PREFIXES = ("/v1/", "/metrics", "/openapi.json")
HTTP_MANUAL = (Path(__file__).parents[3] / "docs" / "http.md").read_text()


@pytest.mark.parametrize("role", [*ROLES, None])
def test_each_route_accepts_only_its_role(empty_site, role):
    for (method, path), required_role in empty_site.route_roles.items():
        status_code = empty_site.send_request(method, re.sub(r"{\w+}", "0", path), role).status_code
        if role is None:
            assert (status_code == 401) == (required_role != PUBLIC), path
        else:
            is_allowed = role == "admin" or required_role in (role, ANY_ROLE, PUBLIC)
            assert (status_code != 403) == is_allowed, path
        assert status_code < 500, path


def test_route_without_a_role_is_rejected():
    router = APIRouter()
    router.add_api_route("/new", lambda: None)
    with pytest.raises(TypeError, match="/new needs a parameter"):
        get_route_roles(router.routes)


@sqlite_only
def test_api_roles_match_the_manual(empty_site):
    for (method, path), role in empty_site.route_roles.items():
        if path.startswith(API_PREFIXES):
            assert f"| `{method} {path}` | {role} |" in HTTP_MANUAL


@sqlite_only
def test_pages_need_the_review_role_and_administration_the_admin_role(empty_site):
    for (_, path), role in empty_site.route_roles.items():
        if path.startswith(("/audit", "/tables", "/upload", "/refit")):
            assert role == "admin", path
        elif not path.startswith((*API_PREFIXES, "/healthz", "/sign", "/session")):
            assert role in ("review", "admin"), path


@sqlite_only
def test_only_an_admin_has_a_link_to_the_audit_trail(site):
    assert 'href="/audit"' in site.get("/", "admin").text
    assert 'href="/audit"' not in site.get("/").text
