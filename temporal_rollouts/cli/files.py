"""Commands that read manifests: `lint` and `apply`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from temporal_rollouts.cli import options
from temporal_rollouts.errors import Problem, Refused, RolloutsError, SpecError, Unreachable

if TYPE_CHECKING:
    from temporal_rollouts.client import Rollouts
    from temporal_rollouts.spec.resources import Json


@click.command()
@options.files
@options.output
def lint(files: Sequence[str], as_json: bool) -> None:
    """Check manifests, without a cluster."""
    from temporal_rollouts.spec import kinds
    from temporal_rollouts.spec.lint_release import is_release

    objects, errors, warnings = _read(files)
    checked = sum(bool(kinds.of_among(kinds.EVERY_KIND, o) or is_release(o)) for _, o in objects)
    verdict = f"{checked} checked, no problems" + (
        f" ({len(objects) - checked} of other kinds skipped)" if checked < len(objects) else ""
    )
    text = "\n".join(map(str, errors)) or verdict
    report = {"checked": checked, "problems": _listed(errors), "warnings": _listed(warnings)}
    if not as_json:
        _warn(warnings)
    options.say(text, report, as_json)
    if errors:
        raise SystemExit(1)


@click.command()
@options.files
@options.with_client
async def apply(client: Rollouts, files: Sequence[str], as_json: bool) -> None:
    """Apply manifests. A changed template starts a rollout.

    Nothing is applied unless every file passes `lint`. An object with only a `generateName` is
    created anew each time.
    """
    from temporal_rollouts.spec import kinds
    from temporal_rollouts.spec.messages import Ref
    from temporal_rollouts.spec.resources import name_of

    results, ours = [], None
    for source, obj in read_valid(files):
        kind, name = obj["kind"].lower(), obj["metadata"].get("name")
        try:
            if name:
                outcome = "applied" if await client.apply(obj) else "unchanged"
            else:
                name, outcome = await client.create(obj), "created"
        except Unreachable:
            raise
        except RolloutsError as error:
            raise Refused(f"{source}: {kind}/{name_of(obj)}: {error}") from error
        results.append({"object": f"{kind}/{name}", "changed": outcome != "unchanged"})
        if not as_json:
            click.echo(f"{kind}/{name} {outcome}")
        if kinds.of(obj):
            ours = Ref(obj["kind"], obj["metadata"].get("namespace") or client.namespace, name)
    if as_json:
        options.say("", results, as_json)
    if ours:
        await options.warn_if_no_worker(client, ours)


def read_valid(files: Sequence[str]) -> list[tuple[str, Json]]:
    """Objects for a cluster. Raises unless every file passes `lint`, and agrees with `-n`."""
    from temporal_rollouts.spec.lint_release import is_release

    objects = passing(files)
    asked_for = click.get_current_context().params["namespace"]
    for source, obj in objects:
        if is_release(obj):
            raise Refused(f"{source}: a Release runs in Temporal; use: rollouts release apply")
        if asked_for and (written := obj["metadata"].get("namespace")) not in (None, asked_for):
            raise Refused(f"{source}: its namespace is {written}, but -n says {asked_for}")
    return objects


def passing(files: Sequence[str]) -> list[tuple[str, Json]]:
    """Every object with its file's name, if all of them pass `lint`."""
    objects, errors, warnings = _read(files)
    if errors:
        raise Refused("\n".join(map(str, errors)))
    _warn(warnings)
    return objects


def _read(files: Sequence[str]) -> tuple[list[tuple[str, Json]], list[SpecError], list[SpecError]]:
    """Every object with its file's name, what is wrong with them, and what may be."""
    from temporal_rollouts.engine.trials import rehearsal
    from temporal_rollouts.spec import lint, lint_release, manifests

    objects: list[tuple[str, Json]] = []
    errors: list[SpecError] = []
    for file in _expand(files):
        source = "standard input" if file == "-" else file
        try:
            with click.open_file(file, "rb") as stream:
                data = stream.read(manifests.MAX_BYTES + 1)
            objects += ((source, obj) for obj in manifests.load(source, data))
        except OSError as error:
            errors.append(
                SpecError(source, [Problem("file", str(error.strerror), "check the path")])
            )
        except SpecError as error:
            errors.append(error)
    valid = []
    for source, obj in objects:
        try:
            if lint_release.is_release(obj):
                lint_release.check(source, obj)
            else:
                lint.check(source, obj, may_generate_name=True)
                valid.append((source, obj))
        except SpecError as error:
            errors.append(error)
    if not objects and not errors:
        raise Refused(f"found no objects in {', '.join(files)}")
    faults, warnings = rehearsal.of(valid)
    return objects, errors + faults, warnings


def _listed(errors: Sequence[SpecError]) -> list[Json]:
    return [{"subject": e.subject, **asdict(p)} for e in errors for p in e.problems]


def _warn(warnings: Sequence[SpecError]) -> None:
    for line in (line for warning in warnings for line in str(warning).splitlines()):
        options.complain("warning", line)


def _expand(files: Sequence[str]) -> Iterator[str]:
    for file in files:
        if Path(file).is_dir():
            entries = sorted(Path(file).iterdir())
            yield from (str(path) for path in entries if path.suffix in (".yaml", ".yml", ".json"))
        else:
            yield file
