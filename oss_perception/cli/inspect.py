"""`inspect` and `doctor`."""

from typing import Annotated

import typer
import yaml

from oss_perception.cli import options
from oss_perception.cli.output import print_json, print_table


def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A recording, set, batch, store, model or policy.")
    ],
    as_json: options.Json = False,
) -> None:
    """Say what a file or a folder holds."""
    from oss_perception.jobs.inspection import describe

    if as_json:
        print_json(describe(path))
    else:
        print(
            yaml.safe_dump(
                describe(path), sort_keys=False, default_flow_style=None, allow_unicode=True
            ),
            end="",
        )


def doctor() -> None:
    """Say what is installed, which back end would run, and what to fix."""
    from oss_perception.jobs.doctor import examine

    findings = list(examine())
    print_table(("", "part", "found", "to fix it"), findings)
    if any(finding.state == "broken" for finding in findings):
        raise typer.Exit(1)
