"""Options that several commands share, and a decorator that adds a group of options to a command."""

import inspect
from collections.abc import Callable
from contextlib import closing
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions

if TYPE_CHECKING:
    from needstream.store.sections import Section


Command = Callable[..., None]

DEFAULT_WORKSPACE = "needstream-workspace"
WorkspaceOption = Annotated[
    str, typer.Option("--workspace", metavar="DIR", help="The workspace: a directory or a redis:// URL.")
]
CategoriesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="NAME=PHRASE,...",
        help="A category and the phrases that mark a sentence as being about it; -PHRASE excludes. Repeatable.",
    ),
]

PipelineOption = Annotated[
    str | None, typer.Option("--pipeline", metavar="NAME", help="A spaCy pipeline, by name or directory, for tagging.")
]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", metavar="default|paper", help="Which signals to measure on each post.")
]
IntentModelOption = Annotated[
    str | None,
    typer.Option(
        "--intent-model", metavar="NAME", help="A trained intent model's directory, or a Hugging Face classifier."
    ),
]
SignalModelsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--signal-model",
        metavar="NAME",
        help="A family of signals, such as kansei, or a Hugging Face model, to add. Repeatable.",
    ),
]
ProcessesOption = Annotated[
    int | None, typer.Option("--processes", min=1, help="The number of processes.  [default: one per core, up to 8]")
]

SaveOption = Annotated[Path | None, Option("--save", metavar="DIR", help="Write the model to this directory.")]
ReportOption = Annotated[
    str | None, Option("--workspace", metavar="DIR", help="Also add the result to this workspace's report and page.")
]


def create_option_group(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `name` with the options of `build`.

    The command receives the return value of `build` as `name`.
    """
    group_parameters = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_with_group(**values: Any) -> None:
            group_value = build(**{option: values.pop(option) for option in group_parameters})
            command(**values, **{name: group_value})

        own_parameters = [
            parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name
        ]
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in (*own_parameters, *group_parameters.values())
        ]
        run_with_group.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_with_group.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_with_group

    return decorate


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[OutputFormat, typer.Option("--format", help="The output format.")]


def _build_read_options(
    column_mappings: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="FIELD=HEADER",
            help="The column that holds a field, as in text=Verbatim; FIELD= ignores the field. Repeatable.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--source", metavar="NAME", help="The source of rows that have none. Ids must be unique per source."
        ),
    ] = None,
    date_order: Annotated[
        str | None,
        typer.Option("--date-order", metavar="dmy|mdy|ymd", help="The field order of dates such as 03/04/21."),
    ] = None,
    decimal_mark: Annotated[
        str | None, typer.Option("--decimal-mark", metavar=".|,", help="The decimal mark of numbers such as 1,234.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option("--encoding", metavar="NAME", help="The encoding, if not UTF-8, UTF-16 or Windows-1252."),
    ] = None,
) -> ReadOptions:
    columns = {}
    for mapping in column_mappings or ():
        field, separator, header = mapping.partition("=")
        if not separator:
            raise NeedstreamError(f"--column {mapping!r} is not FIELD=HEADER, such as text=Verbatim.")
        columns[field.strip().lower()] = header.strip()
    return ReadOptions(columns, source, date_order and date_order.lower(), decimal_mark, encoding)


# Apply below `@app.command`. The command's `options: ReadOptions` parameter becomes these flags.
with_read_options = create_option_group("options", _build_read_options)


def add_to_report(location: str, section: "Section") -> None:
    """Save `section` in the workspace at `location`, creating the workspace if necessary."""
    from needstream.store.connection import open_store
    from needstream.store.sections import save_section

    with closing(open_store(location, create=True)) as store:
        save_section(store, section)
