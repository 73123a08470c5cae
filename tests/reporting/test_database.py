import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cabbage_infra.errors import ServiceError
from cabbage_infra.servers.local import up
from cabbage_report.database import HEAD, MIGRATIONS, Database
from cabbage_report.tables import metadata


def test_head_names_the_last_migration():
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == HEAD


@pytest.mark.parametrize("on_postgres", [False, True])
def test_commands_that_open_a_new_database_at_once_migrate_it_to_the_tables(lab, on_postgres):
    url = up(lab.home, os.environ).database_url if on_postgres else lab.home.sqlite_url

    with ThreadPoolExecutor(4) as pool:
        databases = list(pool.map(Database, [url] * 4))

    with databases[0].reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    for database in databases:
        database.close()


def test_a_database_from_a_newer_release_is_refused(lab):
    database = Database(lab.home.sqlite_url)
    with database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    database.close()

    with pytest.raises(ServiceError, match="newer cabbage"):
        Database(lab.home.sqlite_url)


def test_a_damaged_database_says_that_nothing_is_lost(tmp_path):
    (tmp_path / "reports.sqlite").write_text("not a database" * 100)

    with pytest.raises(ServiceError, match="Nothing is lost"):
        Database(f"sqlite:///{tmp_path}/reports.sqlite")
