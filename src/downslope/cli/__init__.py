"""The `downslope` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from downslope.cli.output import worded

COMMANDS = ("compare", "train", "predict", "inspect", "course", "race")


class _Commands(click.Group):
    """Finds each subcommand in the module of its name, and turns bad input into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a pager closes
        except (ValueError, OSError, ArithmeticError, ImportError) as error:
            raise click.ClickException(worded(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="downslope")
def main() -> None:
    """Find out which optimizer trains your model or your table best."""


def run() -> None:
    """Run the command as a process of its own."""
    # Collecting the libraries' objects, as they load and again at exit, would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()
