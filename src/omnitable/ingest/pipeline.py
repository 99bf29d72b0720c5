"""An ingest from start to finish: find files, load them, settle the types, commit one batch."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from omnitable.catalog.commit import commit
from omnitable.catalog.database import Catalog
from omnitable.catalog.reader import find_table
from omnitable.engines.local import worker_count
from omnitable.ingest import dispatch, landing
from omnitable.ingest.formats.base import Input, Stretch
from omnitable.ingest.job import Job, JobResult, StretchResult, Types, resolve_types
from omnitable.ingest.load import file_checksum
from omnitable.ingest.report import IngestReport, describe_batch
from omnitable.ingest.shape import Shape, show_path
from omnitable.ingest.sources import default_batch_name, find_files
from omnitable.model import names
from omnitable.model.entries import IdRule
from omnitable.model.errors import IngestError, UsageError, suggestion
from omnitable.model.state import TableState
from omnitable.model.units import counted, listed
from omnitable.storage.store import Store

Loaded = list[tuple[Job, JobResult]]


@dataclass(frozen=True)
class Options:
    batch: str | None = None
    mapping: Mapping[str, str] = field(default_factory=dict)
    format: str | None = None
    encoding: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    keep_duplicates: bool = False
    strict: bool = False
    skip_bad_files: bool = False
    dry_run: bool = False
    workers: int | None = None
    reader_options: Mapping[str, Any] = field(default_factory=dict)


def ingest(catalog: Catalog, store: Store, table: str, sources: Sequence[str], options: Options) -> IngestReport:
    if not sources:
        raise UsageError("Name at least one file, folder, glob or URL to ingest.")
    if options.batch is not None and not options.batch.strip():
        raise UsageError("A batch's name cannot be empty.")
    if options.keys and options.keep_duplicates:
        raise UsageError("--key and --keep-duplicates are different rules for ids. Choose one.")
    started = time.monotonic()
    with find_files(sources, options.format, options.encoding) as found:
        run = _Ingest(catalog, store, table, options, default_batch_name(sources))
        run.report.stray_files = found.stray
        try:
            while not run.attempt(found.files):
                pass
        except IngestError:
            run.discard_all()
            raise
    run.report.seconds = time.monotonic() - started
    return run.report


class _Ingest:
    def __init__(self, catalog: Catalog, store: Store, table: str, options: Options, default_name: str) -> None:
        self.catalog, self.store, self.table = catalog, store, table
        self.options, self.default_name = options, default_name
        self.workers = worker_count(options.workers)
        self.report = IngestReport(table)
        self._loaded: dict[tuple[Stretch, ...], tuple[Job, JobResult]] = {}
        self._epoch = ""

    def attempt(self, files: Sequence[Input]) -> bool:
        """Get one step nearer to the commit. Loaded files are kept from one attempt to the next."""
        state = find_table(self.catalog, self.table)
        self._epoch = str([batch.id for batch in state.all_batches if batch.deleted] if state else [])
        rule = self._id_rule(state)
        files = [file for file in self._not_held(state, files) if file.source.uri not in self.report.bad_files]
        if not files and self.report.held_files:
            return True
        name = self._batch_name(state)
        held = {column.source_field or "": column for column in state.source_columns} if state else {}
        groups = dispatch.group_stretches(files)
        jobs = [Job(self.store, self.table, group, dict(self.options.mapping), rule, held) for group in groups]
        self._run(
            [job for job in jobs if job.stretches not in self._loaded or self._loaded[job.stretches][0].id_rule != rule]
        )
        loaded = [self._loaded[group] for group in groups]
        if self._set_aside_bad_files(loaded):
            return False
        shape = Shape()
        for _, result in loaded:
            shape.add(result.shape)
        types = resolve_types(shape, held)
        if outdated := [replace(job, types=types) for job, result in loaded if not result.serves(types)]:
            self._run(outdated)
            return False
        self._check_records(loaded, shape)
        return self._commit(state, rule, name, loaded, shape, types)

    def _run(self, jobs: Sequence[Job]) -> None:
        for job, result in zip(jobs, dispatch.run_jobs(jobs, self.workers, self._epoch), strict=True):
            self._loaded[job.stretches] = job, result

    def discard_all(self) -> None:
        """After a refusal. Files that a receipt lists stay: the next try, or one running now, may use them."""
        for _, result in self._loaded.values():
            if not result.has_receipt:
                for file in result.files():
                    self.store.remove(file.path)

    # Before reading

    def _id_rule(self, state: TableState | None) -> IdRule:
        asked = IdRule(tuple(sorted(set(self.options.keys))), self.options.keep_duplicates)
        if state and asked not in (IdRule(), state.id_rule):
            rule = state.id_rule
            held = "--keep-duplicates" if rule.keep_duplicates else " ".join(f"--key {key}" for key in rule.keys)
            raise IngestError(
                f"Table {state.name!r} makes ids {f'by {held}' if held else 'from whole records'}, and a table keeps "
                "its rule. Leave the option out, or ingest into a new table."
            )
        return state.id_rule if state else asked

    def _not_held(self, state: TableState | None, files: Sequence[Input]) -> list[Input]:
        known = defaultdict(set)
        if state:
            live = {batch.id for batch in state.batches}
            for origin in state.origins:
                if origin.batch in live:
                    known[origin.source.uri, origin.source.size].add(origin.source)

        def is_held(file: Input) -> bool:
            alike = known.get((file.source.uri, file.source.size), ())
            if any(source.stamp == file.source.stamp for source in alike):
                return True
            checksums = {source.checksum for source in alike if source.checksum}
            return bool(checksums) and file_checksum(file.location, file.source.size) in checksums

        held = [is_held(file) for file in files]
        self.report.held_files = [file.source.uri for file, skip in zip(files, held, strict=True) if skip]
        return [file for file, skip in zip(files, held, strict=True) if not skip]

    def _batch_name(self, state: TableState | None) -> str:
        batches = state.batches if state else []
        if self.options.batch is None:
            return names.free_name(self.default_name, {names.fold(batch.name) for batch in batches}, "-")
        if any(batch.name == self.options.batch for batch in batches):
            raise IngestError(
                f"Table {self.table!r} already has a batch {self.options.batch!r}, with other data. "
                "Choose another name, or delete that batch first."
            )
        return self.options.batch

    # After reading

    def _set_aside_bad_files(self, loaded: Loaded) -> bool:
        by_file: dict[str, list[StretchResult]] = defaultdict(list)
        for job, result in loaded:
            for stretch, outcome in zip(job.stretches, result.stretches, strict=True):
                by_file[stretch.file.source.uri].append(outcome)
        bad = {}
        for uri, outcomes in by_file.items():
            accepted, rejected = sum(o.accepted for o in outcomes), sum(o.rejected for o in outcomes)
            if problem := next((outcome.problem for outcome in outcomes if outcome.problem), None):
                bad[uri] = problem
            elif rejected and self.options.strict:
                raise IngestError(f"{uri}: {_first_reject(outcomes)}. Nothing was committed, because of --strict.")
            elif rejected > accepted:
                share = f"{rejected:,} of its {counted(accepted + rejected, 'record')}"
                bad[uri] = f"{share} would be rejected; the first, {_first_reject(outcomes)}"
        if bad and not self.options.skip_bad_files:
            problems = "".join(f"{uri}: {problem}.\n" for uri, problem in list(bad.items())[:10])
            way_out = " Pass --skip-bad-files to go on without them." if len(by_file) > len(bad) else ""
            raise IngestError(f"{problems}Nothing was committed.{way_out}")
        self.report.bad_files |= bad
        return bool(bad)

    def _check_records(self, loaded: Loaded, shape: Shape) -> None:
        if not any(stretch.accepted for _, result in loaded for stretch in result.stretches):
            problems = "".join(f"\n{uri}: {problem}." for uri, problem in list(self.report.bad_files.items())[:10])
            files = list(dict.fromkeys(stretch.file.source.uri for job, _ in loaded for stretch in job.stretches))
            raise IngestError(f"There are no records in {listed(files, 3) or 'the files that can be read'}.{problems}")
        matched = set().union(*(result.matched for _, result in loaded))
        for source, column in self.options.mapping.items():
            if source not in matched and column not in (shape.fields or ()):
                known = [show_path(path) for path, _ in shape.walk() if path]
                raise IngestError(
                    f"--map {source}={column}: no record has a field {source!r}.{suggestion(source, known)}"
                )

    def _commit(
        self, state: TableState | None, rule: IdRule, name: str, loaded: Loaded, shape: Shape, types: Types
    ) -> bool:
        report = self.report
        with commit(self.catalog, "ingest", state.id if state else None) as change:
            newest = find_table(self.catalog, self.table)
            if newest is not state and (not newest or not state or _layout(newest) != _layout(state)):
                return False  # Another ingest has landed: its files, names and types have to be considered.
            if newest is None:
                change.create_table(self.table, rule)
            columns = landing.plan_columns(newest, types, shape, change.next_column_id())
            labels = dict(self.options.labels)
            report.duplicates, spent = landing.land(change, self.store, newest, loaded, columns, name, labels)
            outcomes = [stretch for _, result in loaded for stretch in result.stretches]
            report.rows = sum(outcome.accepted for outcome in outcomes) - report.duplicates
            report.rejected = sum(outcome.rejected for outcome in outcomes)
            change.summary = f"{name}: {counted(report.rows, 'row')}"
        report.batch = name
        report.files = sum(stretch.start == 0 for job, _ in loaded for stretch in job.stretches)
        describe_batch(report, shape, columns, (result for _, result in loaded))
        dispatch.forget([job for job, _ in self._loaded.values()], self._epoch)
        for run in spent:
            self.store.remove(run.file.path)
        return True


def _layout(state: TableState) -> object:
    return state.id, state.all_batches, state.source_columns


def _first_reject(outcomes: Sequence[StretchResult]) -> str:
    base = 0
    for outcome in outcomes:
        if outcome.first_reject:
            return f"record {base + outcome.first_reject.position:,}: {outcome.first_reject.reason}"
        base += outcome.end
    raise AssertionError("no record was rejected")
