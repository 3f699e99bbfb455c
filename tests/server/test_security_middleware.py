import http.client
from urllib.parse import urlsplit

import pytest

from claimsift.auth.tokens import TokenStore
from claimsift.server import limits
from claimsift.workspace.directory import WorkspaceDirectory


@pytest.fixture
def browser(server):
    client = server.create_client(None)
    client.get(server.get_sign_in_url("review"))
    return client


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer cs_wrong", "Basic YTpi"])
def test_only_the_health_check_responds_without_a_token(server, header):
    client, headers = server.create_client(None), {"Authorization": header} if header else {}
    assert client.get("/healthz", headers=headers).json() == {"status": "ok"}
    for method, path in (
        ("POST", "/v1/records"),
        ("GET", "/openapi.json"),
        ("GET", "/"),
        ("GET", "/unknown"),
    ):
        response = client.request(method, path, headers=headers)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_sign_in_url_sets_a_cookie_distinct_from_the_token(server):
    client = server.create_client(None)
    response = client.get(server.get_sign_in_url())
    assert (response.status_code, response.headers["Location"]) == (303, "/")
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and server.get_token() not in cookie
    assert client.get("/v1/cases").status_code == 200
    cookie_as_bearer = {"Authorization": f"Bearer {next(iter(client.cookies.values()))}"}
    assert server.create_client(None).get("/v1/cases", headers=cookie_as_bearer).status_code == 401


def test_invalid_sign_in_url_sets_no_cookie(server):
    response = server.create_client(None).get("/session?token=cs_wrong")
    assert response.headers["Location"].startswith("/signin?failed=1")
    assert "Set-Cookie" not in response.headers


def test_unauthenticated_page_request_redirects_to_sign_in_with_next(server):
    response = server.create_client(None).get("/cases?x=1", headers={"Accept": "text/html"})
    assert response.headers["Location"] == "/signin?next=%2Fcases%3Fx%3D1"


@pytest.mark.parametrize(
    "target", ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example"]
)
def test_sign_in_does_not_redirect_to_another_host(server, target):
    response = server.create_client(None).post(
        "/session", data={"token": server.get_token(), "next": target}
    )
    assert response.headers["Location"] == "/"


def test_sign_out_invalidates_the_session_on_the_server(server, browser):
    cloned_browser = server.create_client(None)
    cloned_browser.cookies.update(browser.cookies)
    assert cloned_browser.get("/v1/cases").status_code == 200
    browser.post("/signout")
    assert cloned_browser.get("/v1/cases").status_code == 401


def test_revocation_invalidates_token_and_sessions_immediately(server):
    client, browser = server.create_client("review", "leaver"), server.create_client(None)
    browser.get(server.get_sign_in_url("review", "leaver"))
    assert [session.get("/v1/cases").status_code for session in (client, browser)] == [200, 200]
    TokenStore(WorkspaceDirectory(server.directory)).revoke_token("leaver", "test")
    assert [session.get("/v1/cases").status_code for session in (client, browser)] == [401, 401]


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("other.example", 400), ("localhost.example:1", 400)],
)
def test_only_allowed_hosts_are_served(server, host, expected_status):
    assert (
        server.create_client().get("/v1/status", headers={"Host": host}).status_code
        == expected_status
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_cross_site_post_with_cookie_is_rejected(browser, headers):
    assert browser.post("/v1/verdicts", json=[], headers=headers).status_code == 403


def test_same_origin_post_with_cookie_is_accepted(server, browser):
    for headers in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": server.url}):
        assert browser.post("/v1/verdicts", json=[], headers=headers).status_code == 200


@pytest.mark.parametrize("role", ["admin", None])
def test_responses_have_a_strict_content_security_policy_and_are_not_cached(server, role):
    headers = server.create_client(role).get("/v1/cases").headers
    sources = {
        source
        for directive in headers["Content-Security-Policy"].split(";")
        for source in directive.split()[1:]
    }
    assert sources == {"'none'", "'self'"}
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")


@pytest.mark.parametrize("path", ["/v1/records", "/v1/verdicts", "/session"])
def test_oversized_content_length_is_rejected_before_the_body_is_sent(server, path):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    content_length = str(limits.get_max_body_bytes(path) + 1)
    connection.request(
        "POST",
        path,
        headers={"Authorization": f"Bearer {server.get_token()}", "Content-Length": content_length},
    )
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("path", ["/v1/records", "/v1/verdicts"])
def test_client_receives_413_after_sending_an_oversized_body(server, path, chunked):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    chunks = [b" " * limits.MIB] * (limits.get_max_body_bytes(path) // limits.MIB + 8)
    body = iter(chunks) if chunked else b"".join(chunks)
    connection.request("POST", path, body, {"Authorization": f"Bearer {server.get_token()}"})
    assert connection.getresponse().status == 413
    connection.close()
