"""The errors that leave the storage package. The driver's own errors never do."""


class StorageError(Exception):
    """The database refused a statement, and would refuse it again."""


class Unavailable(StorageError):
    """The database is down or in trouble. The statement may or may not have been committed."""


class LockConflict(Unavailable):
    """The statement gave way to another transaction, and its own is rolled back."""
