"""`waybill queue`"""

import click


@click.group()
def queue() -> None:
    """See and steer waiting mail."""
