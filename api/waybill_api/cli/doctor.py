"""`waybill doctor`"""

import click


@click.command()
def doctor() -> None: ...
