import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from claimsift.auth import tokens as tokens_module
from claimsift.auth.tokens import TokenStore
from claimsift.errors import InputError, WorkspaceError
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.writer import WorkspaceWriter


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def token_store(directory):
    return TokenStore(WorkspaceDirectory(directory))


def test_secrets_are_not_stored(token_store, directory):
    secret = token_store.create_token("ann", "review", "admin")
    session = token_store.open_session(token_store.find_by_secret(secret))
    text = (directory / "tokens.json").read_text()
    assert secret not in text and session not in text
    assert token_store.find_by_secret(token_store.list_tokens()[0].digest) is None
    assert (directory / "tokens.json").stat().st_mode & 0o777 == 0o600


def test_revoked_name_is_reusable_and_the_revoked_token_stays_listed(token_store):
    old_secret = token_store.create_token("ann", "review", "admin")
    with pytest.raises(InputError, match="There is a token named"):
        token_store.create_token("Ann", "admin", "admin")
    token_store.revoke_token("ann", "boss")
    new_secret = token_store.create_token("ann", "admin", "admin")
    assert (
        token_store.find_by_secret(old_secret),
        token_store.find_by_secret(new_secret).role,
    ) == (None, "admin")
    assert [token.revoked_by for token in token_store.list_tokens()] == ["boss", None]


@pytest.mark.parametrize("name", ["", " ", "a\nb", "=1+1", "<b>", "x" * 65])
def test_invalid_name_is_rejected(token_store, name):
    with pytest.raises(InputError, match="name"):
        token_store.create_token(name, "review", "admin")


def test_session_expires(token_store, monkeypatch):
    session = token_store.open_session(
        token_store.find_by_secret(token_store.create_token("ann", "review", "admin"))
    )
    assert token_store.find_by_session(session).name == "ann"
    monkeypatch.setattr(tokens_module, "time", lambda: time.time() + tokens_module.SESSION_SECONDS)
    assert token_store.find_by_session(session) is None


def test_concurrently_created_tokens_are_all_valid(token_store, directory):
    with ThreadPoolExecutor(4) as pool:
        secrets = list(
            pool.map(
                lambda name: TokenStore(WorkspaceDirectory(directory)).create_token(
                    name, "submit", "a"
                ),
                "abcdefgh",
            )
        )
    assert "".join(token_store.find_by_secret(secret).name for secret in secrets) == "abcdefgh"


def test_token_can_be_created_before_the_database_is_configured(
    token_store, directory, database_url
):
    token_store.create_token("ann", "review", "admin")
    with WorkspaceWriter(directory, database_url) as workspace:
        assert workspace.database.is_sqlite == (database_url is None)


def test_corrupt_file_authenticates_nobody(token_store, directory):
    secret = token_store.create_token("ann", "review", "admin")
    assert token_store.find_by_secret(secret)
    (directory / "tokens.json").write_text("{")
    with pytest.raises(WorkspaceError, match="damaged"):
        token_store.find_by_secret(secret)


def test_link_is_redeemed_once_and_is_not_a_token(token_store):
    secret = token_store.create_link("admin", "operator")
    assert token_store.find_by_secret(secret) is None
    with ThreadPoolExecutor(4) as pool:
        users = list(filter(None, pool.map(token_store.redeem_link, [secret] * 8)))
    assert [(user.name, user.role) for user in users] == [("admin", "admin")]


def test_replaced_expired_or_revoked_link_is_refused(token_store, monkeypatch):
    replaced_secret, secret = (token_store.create_link("admin", "operator") for _ in range(2))
    assert token_store.redeem_link(replaced_secret) is None
    with monkeypatch.context() as patch:
        patch.setattr(tokens_module, "time", lambda: time.time() + tokens_module.LINK_SECONDS)
        assert token_store.redeem_link(secret) is None
    token_store.revoke_token("admin", "operator")
    assert token_store.redeem_link(secret) is None


def test_link_revokes_a_permanent_token_of_the_same_name(token_store):
    permanent_secret = token_store.create_token("demo", "admin", "operator")
    assert token_store.redeem_link(token_store.create_link("demo", "operator")).name == "demo"
    assert token_store.find_by_secret(permanent_secret) is None


def test_new_link_is_needed_only_if_nobody_can_sign_in(token_store):
    assert token_store.needs_link()
    user = token_store.redeem_link(token_store.create_link("admin", "operator"))
    session_secret = token_store.open_session(user)
    assert not token_store.needs_link()
    token_store.close_session(session_secret)
    assert token_store.needs_link()
    token_store.create_token("ann", "review", "operator")
    assert not token_store.needs_link()
