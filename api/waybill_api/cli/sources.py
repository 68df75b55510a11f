"""`waybill sources`"""

import click


@click.group()
def sources() -> None:
    """List, disable and enable source addresses."""
