"""`fedgrove describe`: pooled statistics from a site's file."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fedgrove_cli.options import AsJson
from fedgrove_cli.output import fail, print_json, report
lazy from fedgrove import AnalyticsWarning, Client
lazy from fedgrove.analytics import job
lazy from fedgrove.analytics.question import Question
lazy from fedgrove.tables import read_table
lazy from fedgrove_cli.describe import arguments, pictures, rehearsal

app = typer.Typer()

Names = list[str] | None


_INTERRUPTED = "\nInterrupted. Run the command again, at every site if they had all begun."


@app.command()
def describe(
    file: Annotated[
        Path, typer.Argument(dir_okay=False, help="CSV, Excel, Parquet, Stata, SPSS or SAS.")
    ],
    credentials: Annotated[
        Path | None, typer.Option(envvar="FEDGROVE_CREDENTIALS", help="The leaf's JSON file.")
    ] = None,
    columns: Annotated[
        Names, typer.Option(metavar="A,B", help="The columns of numbers, dates or durations.")
    ] = None,
    categories: Annotated[
        Names, typer.Option(metavar="A,B", help="The columns to count by category.")
    ] = None,
    missing: Annotated[
        Names,
        typer.Option(
            metavar="[COLUMN=]MARK", help="A mark for a missing value, such as ? or chol=0."
        ),
    ] = None,
    percentiles: Annotated[str, typer.Option(metavar="P,Q", help="Out of 100.")] = "25,50,75",
    exact: Annotated[
        bool, typer.Option("--exact", help="Narrow percentiles down to single records.")
    ] = False,
    min_count: Annotated[
        int, typer.Option(min=1, help="The fewest values for which anything is shared.")
    ] = 10,
    bins: Annotated[int | None, typer.Option(min=1, help="Also pool histograms.")] = None,
    plot: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Save the histograms as a PNG, SVG or PDF file."),
    ] = None,
    names: Annotated[
        Names, typer.Option(metavar="A,B", help="All columns' names, for a file with no header.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet.")] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, if the numbers do not show it."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="The text's, such as cp1250.")] = None,
    separator: Annotated[
        str | None, typer.Option(help="The character between cells, or tab or space.")
    ] = None,
    date_format: Annotated[
        Names, typer.Option(metavar="FORM", help="How dates are written, such as %d/%m/%Y.")
    ] = None,
    not_missing: Annotated[
        Names,
        typer.Option(metavar="[COLUMN=]VALUE", help="A value that only looks missing, such as NA."),
    ] = None,
    skip_rows: Annotated[
        Names, typer.Option(metavar="N,N-M", help="Rows that are not records, such as totals.")
    ] = None,
    keep_rows: Annotated[
        Names, typer.Option(metavar="N,N-M", help="Records that look like totals or notes.")
    ] = None,
    labels: Annotated[
        bool, typer.Option(help="Count Stata, SPSS and SAS categories by label, or by code.")
    ] = True,
    catalog: Annotated[
        Path | None, typer.Option(dir_okay=False, help="A SAS table's .sas7bcat file of labels.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would leave the site, and send nothing.")
    ] = False,
    log: Annotated[
        Path, typer.Option(dir_okay=False, help="The file to which all that is sent is added.")
    ] = Path("fedgrove-describe.jsonl"),
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Seconds to wait for the other sites.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Pool statistics with the other sites, which run this too. Only the named columns are used."""
    counted = arguments.listed(categories)
    measured = [name for name in arguments.listed(columns) if name not in counted]
    if not measured and not counted:
        fail("Name the columns to share, with --columns or --categories; no other is used.")
    if not credentials and not dry_run:
        fail("Give the leaf's credentials file with --credentials, or try it with --dry-run.")
    if plot:
        pictures.check(plot, bool(counted or bins))
    if log.exists() and any(
        path and path.exists() and log.samefile(path) for path in (file, credentials)
    ):
        fail(f"The log would be written into {log}; choose another file with --log.")

    with warnings.catch_warnings(), arguments.as_options():
        warnings.simplefilter("always", AnalyticsWarning)
        warnings.showwarning = lambda message, *_: typer.echo(f"Warning: {message}", err=True)
        asked: dict[str, Any] = {
            "percentiles": [arguments.percentile(each) for each in arguments.listed([percentiles])],
            "categories": counted,
            "bins": bins,
            "exact": exact,
            "min_count": min_count,
        }
        question = Question(**asked)
        table = read_table(
            file,
            measured,
            categories=counted,
            missing=missing or (),
            not_missing=not_missing or (),
            names=arguments.listed(names),
            sheet=sheet,
            separator=arguments.SEPARATORS.get((separator or "").lower(), separator),
            decimal=decimal,
            date_format=date_format or (),
            encoding=encoding,
            skip_rows=arguments.row_numbers(skip_rows),
            keep_rows=arguments.row_numbers(keep_rows),
            labels=labels,
            catalog=catalog,
        )
        if dry_run:
            accounts = job.rehearse(table, question)
            return print_json(accounts) if as_json else rehearsal.show(accounts)
        with Client(credentials) as client:
            try:
                description = client.describe(table, **asked, timeout=timeout, log=log)
            except KeyboardInterrupt as interruption:
                typer.echo(
                    " ".join([_INTERRUPTED, *getattr(interruption, "__notes__", ())]), err=True
                )
                raise
    report(description.to_dict(), as_json, f"{description}\nWhat this site sent is in {log}.")
    return pictures.save(description, plot) if plot else None
