"""Bring the database up to date.

This runs while the previous release is still serving, so a migration should only add. A rollback does not undo it,
but `shipit rollback --restore` loads the backup that was taken before it.
"""

import db

MIGRATIONS = [
    "CREATE TABLE notes (id serial PRIMARY KEY, text text NOT NULL)",
    "ALTER TABLE notes ADD expires timestamptz",
]

db.wait()
with db.transaction() as cursor:
    cursor.execute("CREATE TABLE IF NOT EXISTS migrations (number integer PRIMARY KEY)")
    cursor.execute("SELECT count(*) FROM migrations")
    (done,) = cursor.fetchone()
    for number, statement in enumerate(MIGRATIONS[done:], done + 1):
        print(f"migration {number}: {statement}")
        cursor.execute(statement)
        cursor.execute("INSERT INTO migrations VALUES (%s)", (number,))
