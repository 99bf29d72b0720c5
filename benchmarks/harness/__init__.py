"""What every benchmark uses."""

from benchmarks.harness.context import GB, MB, SCRIPTS, Context, Corpus
from benchmarks.harness.process import Run
from benchmarks.harness.report import print_ratios, print_table

__all__ = ["GB", "MB", "SCRIPTS", "Context", "Corpus", "Run", "print_ratios", "print_table"]
