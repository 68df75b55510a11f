"""Load tests of Waybill beside its peers, all on loopback. See `python -m bench --help`."""


class VoidRun(Exception):
    """A system did not do all of the work, so its time means nothing."""
