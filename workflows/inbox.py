"""The signals, updates and query that both workflows take. Handlers only record intent."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from temporal_rollouts.errors import Refused
from temporal_rollouts.spec.messages import (
    VERBS,
    Answer,
    Binding,
    Command,
    Message,
    Refusal,
    Status,
    Verb,
)
from temporal_rollouts.workflows.calls import call

KEPT_REFUSALS = 10
CANCELLED = Binding(reason="the workflow was cancelled")


class Inbox:
    def __init__(self, commands: Sequence[Command] = ()) -> None:
        self.status: Status | None = None
        self.commands = list(commands)
        self.revision: int | None = None
        self.aborted_at: str | None = None
        """With `revision`, what was last published, which bare commands bind to."""
        self._refusals: list[Refusal] = []
        self._replies: dict[str, str | None] = {}  # For waiting updates: a refusal, or empty.
        self._signals = 0
        self._undated: dict[str, int] = {}  # Each one's place among the signals.

    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        self._signals += 1
        with suppress(Refused):
            command = self._take(name, payloads, str(self._signals))
            if (name == "promote" and command.step is None) or _lifts_any_abort(command):
                self._undated[command.name] = self._signals

    async def sent_at(self, command: Command) -> float | None:
        """When Temporal received a bare signal, which may be long before we did."""
        if (nth := self._undated.pop(command.name, None)) is None:
            return None
        summary = f"date the {command.verb}"
        seconds: float = await call("signal_time", nth, returns=float, summary=summary)
        return seconds

    async def date_retries(self) -> None:
        """A signal that names no abort must still not undo one that was made while it waited."""
        for place, command in enumerate(self.commands):
            if _lifts_any_abort(command) and (sent_at := await self.sent_at(command)):
                self.commands[place] = command.model_copy(update={"sent_at": sent_at})

    async def update(self, name: str, payloads: Sequence[RawValue]) -> Status | None:
        update = workflow.current_update_info()
        assert update is not None
        try:
            id_ = self._take(name, payloads, update.id).name
        except Refused as error:
            raise ApplicationError(str(error), type=Refused.__name__) from None
        self._replies[id_] = None
        await workflow.wait_condition(lambda: self._replies[id_] is not None)
        if refusal := self._replies[id_]:
            raise ApplicationError(refusal, type=Refused.__name__)
        return self.status

    def query(self) -> Answer:
        return Answer(status=self.status, refusals=tuple(self._refusals))

    def accept(self, verb: Verb, id_: str, given: Binding | None = None) -> Command:
        """`id_` is unique within this run, and stands in for one that the sender did not give."""
        given = given or Binding()
        bound: dict[str, Any] = {"verb": verb, "id": given.id or f"{workflow.info().run_id}/{id_}"}
        if given.revision is None and given.template is None:
            # Whoever sends a bare retry has seen an abort, even one that we have not.
            aborted_at = (self.aborted_at or None) if verb == "retry" else self.aborted_at
            bound |= {"revision": self.revision, "aborted_at": aborted_at}
        command = Command(**(given.model_dump(by_alias=False) | bound))
        if verb == "abort":
            self.aborted_at = None  # What follows was sent after it.
        if all(waiting.name != command.name for waiting in self.commands):
            self.commands.append(command)
        return command

    def publish(self, status: Status) -> None:
        self.status = status
        self.revision = status.revision
        if all(command.verb != "abort" for command in self.commands):
            self.aborted_at = status.aborted_at

    def settle(self, command: Command, refusal: str) -> None:
        """Takes a command out of the inbox. An empty refusal means that it took effect."""
        self.commands.remove(command)
        if command.name in self._replies:
            self._replies[command.name] = refusal
        if refusal:
            self._refuse(command.verb, refusal)

    @property
    def idle(self) -> bool:
        return not self.commands and workflow.all_handlers_finished()

    def _take(self, name: str, payloads: Sequence[RawValue], id_: str) -> Command:
        try:
            if name not in VERBS:
                raise Refused(f"there is no such command; use one of {', '.join(VERBS)}")
            example = '{"id": ..., "revision": 2, "step": 1, "by": ..., "reason": ...}'
            return self.accept(name, id_, argument(payloads, Binding, example))
        except Refused as error:
            self._refuse(name, str(error))
            raise

    def _refuse(self, command: str, reason: str) -> None:
        self._refusals = [*self._refusals, Refusal(command=command, reason=reason)][-KEPT_REFUSALS:]


def _lifts_any_abort(command: Command) -> bool:
    return command.verb in ("retry", "promote-full") and command.aborted_at is None


def argument[Argument: Message](
    payloads: Sequence[RawValue], shape: type[Argument], example: str
) -> Argument:
    try:
        args = (workflow.payload_converter().from_payload(raw.payload) for raw in payloads)
        (given,) = [arg for arg in args if arg is not None] or [{}]
        return shape.model_validate(given)
    except (KeyError, RuntimeError, ValueError) as error:
        where = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
        what = f"{where[0]!r} is not valid here" if where else "the argument is not understood"
        raise Refused(f"{what}; send none, or {example}") from None


class Commanded:
    """The handlers take anything: Temporal would drop an ill-typed signal without a word."""

    _inbox: Inbox

    @workflow.update(dynamic=True)
    async def update(self, name: str, payloads: Sequence[RawValue]) -> Status | None:
        return await self._inbox.update(name, payloads)

    @workflow.query
    def status(self) -> Answer:
        return self._inbox.query()


def show(status: Status) -> None:
    """Puts the steps in Temporal's UI."""
    lines = [f"**{status.phase}**: revision {status.revision} of `{status.ref}`", ""]
    for index, step in enumerate(status.steps):
        here = " ← now" if index == status.step and not status.aborted_at else ""
        lines.append(f"{index + 1}. {'✓ ' if index < status.step else ''}`{step}`{here}")
    workflow.set_current_details("\n".join(lines))
