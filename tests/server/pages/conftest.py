import math
import os
import re
from contextlib import ExitStack
from functools import cached_property, partial

import httpx
import polars as pl
import pytest
from anyio.from_thread import start_blocking_portal

from claimsift.auth.tokens import TokenStore
from claimsift.server.app import build_unsecured_app, create_app
from claimsift.server.write_queue import WriteQueue
from claimsift.workspace import maintenance
from claimsift.workspace.writer import WorkspaceWriter
from tests.chromium import find_chromium, launch_chromium
from tests.claim_factory import make_claim
from tests.workspace_template import WorkspaceTemplate


@pytest.fixture(scope="session")
def claims(history):
    """`history`, then a duplicate, and six claims of one provider at forty times the price."""
    overpriced = [
        make_claim(
            f"DEAR{index}", 190 + index, Member=f"M{index}", Provider="P7", Paid=7000.0 + index
        )
        for index in range(6)
    ]
    duplicate = history[1400].with_columns(ClaimID=pl.lit("COPY"))
    return pl.concat([history, duplicate, pl.DataFrame(overpriced)])


@pytest.fixture(scope="session")
def claims_file(claims, tmp_path_factory):
    path = tmp_path_factory.mktemp("claims") / "claims.csv"
    claims.write_csv(path)
    return path


@pytest.fixture(scope="session")
def claims_template(claims_file):
    return WorkspaceTemplate(claims_file)


@pytest.fixture(scope="session")
def scanned_directory(claims_template):
    return claims_template.get_sqlite_directory()


def parse_preview_id(response):
    return "".join(re.findall(r'name="preview" value="(\w+)"', response.text))


class SiteClient:
    """An in-process client of the application that acts as a browser without JavaScript."""

    def __init__(self, writer, portal):
        self.reader, self._writer = writer.reader, writer
        app = create_app(writer)
        self._portal, self._tokens = portal, {}
        self._client = httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://localhost", follow_redirects=True
        )

    @cached_property
    def route_roles(self):
        return build_unsecured_app(self._writer).state.route_roles

    def send_request(self, method, url, user):
        """Send a request without a body, and without a token if `user` is None."""
        options = {"headers": self._get_headers(user) if user else {}, "follow_redirects": False}
        return self._portal.call(partial(self._client.request, method, url, **options))

    def get(self, url, user="ana"):
        return self._portal.call(partial(self._client.get, url, headers=self._get_headers(user)))

    def post(self, url, user="ana", files=None, json=None, **form):
        if url.startswith("/upload/") and "preview" not in form:
            form["preview"] = parse_preview_id(self.get("/files", user))
        options = {"data": form, "files": files, "json": json, "headers": self._get_headers(user)}
        return self._portal.call(partial(self._client.post, url, **options))

    def post_records(self, body, **headers):
        options = {"content": body, "headers": self._get_headers("submit") | headers}
        return self._portal.call(partial(self._client.post, "/v1/records", **options))

    def run_on_writer(self, function, *arguments):
        """Call `function` with the workspace, on the writer's thread."""
        return self._portal.call(
            self._writer.run_job, lambda workspace: function(workspace, *arguments)
        )

    def get_record_number(self, record_id):
        return int(self.reader.find_numbers([record_id])[0])

    def get_case_html(self, record_id, user="ana"):
        return self.get(f"/cases/{self.get_record_number(record_id)}", user).text

    def submit_verdict(self, record_id, verdict, user="ana", **form):
        defaults = {"number": self.get_record_number(record_id), "then": "/", "seen": 10**6}
        return self.post("/verdicts", user, verdict=verdict, **(defaults | form))

    def get_verdicts(self):
        return dict(self.reader.get_cases().select("id", "verdict").drop_nulls().iter_rows())

    def _get_headers(self, name):
        """The users `admin` and `submit` have those roles; all others have the role `review`."""
        if name not in self._tokens:
            role = name if name in ("admin", "submit") else "review"
            self._tokens[name] = TokenStore(self.reader.directory).create_token(name, role, "test")
        return {"Authorization": f"Bearer {self._tokens[name]}", "Accept": "text/html"}


@pytest.fixture
def rescore_delay_seconds():
    """Infinite, because a background rescore would open cases between a test's requests."""
    return math.inf


@pytest.fixture
def create_site(rescore_delay_seconds, monkeypatch):
    monkeypatch.setattr(maintenance, "START_DELAY_SECONDS", rescore_delay_seconds)
    with start_blocking_portal() as portal, ExitStack() as stack:

        def create_client(directory, url=None):
            workspace = stack.enter_context(WorkspaceWriter(directory, url))
            writer = WriteQueue(workspace)
            stack.enter_context(portal.wrap_async_context_manager(writer.run_worker()))
            return SiteClient(writer, portal)

        yield create_client


@pytest.fixture
def site(create_site, claims_template, database_url, tmp_path):
    return create_site(claims_template.copy_to(tmp_path / "workspace", database_url))


@pytest.fixture
def empty_site(create_site, database_url, tmp_path):
    return create_site(tmp_path / "workspace", database_url)


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("Chromium is not installed")
    with launch_chromium() as chromium:
        yield chromium
