"""Fills an empty database from the log."""

from sqlalchemy import select

from pipeline.model.base import StowageError
from pipeline.model.decisions import RoundOpened
from pipeline.services.replay import Replay
from pipeline.store.database import Database
from pipeline.store.history.recorder import Recorder
from pipeline.store.resources import write_state
from pipeline.store.schema import migrate
from pipeline.store.tables import metadata

ROUNDS_PER_TRANSACTION = 100


def rebuild(database: Database, replay: Replay) -> None:
    migrate(database)
    with database.connect() as connection:
        if any(connection.execute(select(table).limit(1)).first() for table in metadata.tables.values()):
            raise StowageError(f"the database {database.name} is in use; rebuilding takes an empty one")
        recorder = Recorder(replay.state, connection)
    rounds = 0
    for item in replay.fold():
        recorder.observe(item)
        if isinstance(item, RoundOpened) and (rounds := rounds + 1) % ROUNDS_PER_TRANSACTION == 0:
            with database.begin() as connection:
                recorder.flush(connection)
    with database.begin() as connection:
        recorder.flush(connection)
    with database.begin() as connection:
        write_state(connection, replay.state)
