"""Finding the secret that goes with a database."""

from waybill_engine.config.load import load_secret
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring, has_keyring, unlock


async def secret_for(database: Database, settings: Settings, *, to_replace: bool = False) -> str:
    """Return the secret. One is made only for a new database, since it could open no other.

    An empty secret is refused, unless the database has it already and it is being replaced.
    """
    in_use = await has_keyring(database)
    return load_secret(settings, create=not in_use, allow_empty=in_use and to_replace)


async def open_keyring(database: Database, settings: Settings) -> Keyring:
    return await unlock(database, await secret_for(database, settings))
