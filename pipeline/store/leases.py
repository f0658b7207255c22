"""One holder for each role at a time. Each holder gets an epoch above every earlier one."""

import sqlalchemy as sa

from pipeline.model.base import SECOND, Millis
from pipeline.store.database import Database, clock, insert
from pipeline.store.tables import leases


class Lease:
    def __init__(self, database: Database, role: str, holder: str, duration: Millis) -> None:
        self.role = role
        self.duration = duration
        self.epoch = 0
        self._database = database
        self._holder = holder

    def acquire(self, above: int) -> bool:
        """Take the lease if it is free. `above` is the log's highest epoch, which a new database knows nothing of."""
        with self._database.begin() as connection:
            vacant = insert(connection, leases).values(role=self.role, holder="", epoch=0, expires=0)
            connection.execute(vacant.on_conflict_do_nothing())
            row = connection.execute(leases.select().where(leases.c.role == self.role).with_for_update()).one()
            now = clock(connection)
            if row.expires > now and row.holder != self._holder:
                return False
            # The clock covers a holder that had not yet written when the database was lost.
            self.epoch = max(row.epoch + 1, above + 1, now // SECOND)
            taken = leases.update().values(holder=self._holder, epoch=self.epoch, expires=now + self.duration)
            connection.execute(taken.where(leases.c.role == self.role))
            return True

    def renew(self) -> bool:
        """False once another has taken it, or the database has forgotten it."""
        with self._database.begin() as connection:
            return self._expire_at(connection, clock(connection) + self.duration)

    def is_held(self) -> bool:
        with self._database.connect() as connection:
            expires = connection.scalar(sa.select(leases.c.expires).where(self._ours()))
            return expires is not None and bool(expires > clock(connection))

    def release(self) -> None:
        with self._database.begin() as connection:
            self._expire_at(connection, 0)

    def _expire_at(self, connection: sa.Connection, time: Millis) -> bool:
        return connection.execute(leases.update().where(self._ours()).values(expires=time)).rowcount == 1

    def _ours(self) -> sa.ColumnElement[bool]:
        return (leases.c.role == self.role) & (leases.c.holder == self._holder) & (leases.c.epoch == self.epoch)
