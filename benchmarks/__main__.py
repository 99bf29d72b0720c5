"""python -m benchmarks [NAME...] --documents DIR"""

import importlib
import pkgutil
import tempfile
from pathlib import Path

import click

from benchmarks.harness import Context

FOLDER = Path(__file__).parent
NAMES = [name for _, name, is_package in pkgutil.iter_modules([str(FOLDER)]) if not is_package and name[0] != "_"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--documents",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder of real documents, from which the corpora are grown.",
)
@click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=".benchmarks",
    show_default=True,
    help="Where corpora and the peers' environments are kept between runs.",
)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies every input's size.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="Runs behind each median.")
@click.option("--only", multiple=True, metavar="CASE", help="Run only the cases whose names hold this text.")
def main(
    names: tuple[str, ...], documents: Path | None, work: Path, scale: float, repeats: int, only: tuple[str, ...]
) -> None:
    """Run the named benchmarks, or all of them."""
    work.mkdir(parents=True, exist_ok=True)
    for name in names or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        click.echo(f"\n# {name}: {(benchmark.__doc__ or '').splitlines()[0]}")
        with tempfile.TemporaryDirectory(prefix=f"scratch-{name}-", dir=work) as scratch:
            benchmark.run(Context(documents, work, Path(scratch), scale, repeats, only))


main(prog_name="python -m benchmarks")
