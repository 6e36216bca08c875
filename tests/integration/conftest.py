import pytest
from sqlalchemy import create_engine

from kubnode.config import NodeSettings
from kubnode.store.database import open_store
from tests.support.postgres import postgres


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as server:
        server.url = server("kubnode")
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """Of an empty database. Emptying one is much quicker than making one."""
    engine = create_engine(postgres_server.url)
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    engine.dispose()
    return postgres_server.url


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    return NodeSettings(data_dir=tmp_path / "data", database=url)


@pytest.fixture
def store(settings):
    with open_store(settings) as store:
        yield store
