import pytest

from claimsift.store.database import Database


@pytest.fixture
def location(database_url, tmp_path):
    return database_url or tmp_path / "store.sqlite"


@pytest.fixture
def database(location):
    database = Database(location)
    yield database
    database.close()


@pytest.fixture
def connection(database):
    with database.begin_write() as connection:
        yield connection
