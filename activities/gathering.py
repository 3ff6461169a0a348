"""The facts that a plan is made from."""

import re
import time
from dataclasses import replace

from temporal_rollouts.activities import patients
from temporal_rollouts.activities.passes import Pass
from temporal_rollouts.activities.trials.examiner import Examiner
from temporal_rollouts.activities.vigil import Vigil, Wait
from temporal_rollouts.engine import (
    conditions,
    revisions,
    rollback,
)
from temporal_rollouts.engine.facts import (
    CREATE_ERROR,
    INVALID_SPEC,
    Blocker,
    Facts,
    State,
    Trouble,
)
from temporal_rollouts.engine.why import cases
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Conflict, Forbidden, Invalid
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.release import Claim
from temporal_rollouts.spec.times import as_stored

_LONGEST_MESSAGE = 2000  # A refusal may quote the whole spec, and goes into status and history.


async def gather(work: Pass, examiner: Examiner, owner: Owner, state: State) -> Facts:
    driver = work.served.driver
    await driver.recheck(owner)
    intent, problems = owner.read(state.replicas)
    blocker = (
        Blocker(INVALID_SPEC, str(problems[0]))
        if problems
        else await examiner.admit(owner, intent) or await driver.admit(owner, intent)
    )
    awaiting = await driver.awaiting(owner, state)
    started = time.thread_time()
    pool = driver.observe(owner, intent, state, as_stored(time.time()))
    remarks = driver.remarks(owner, intent, pool)
    work.thought += time.thread_time() - started
    facts = Facts(
        intent,
        pool,
        blocker,
        taken=work.taken,
        dialect=owner.kind.dialect,
        awaiting=awaiting,
        remarks=remarks,
        name=owner.ref.name,
        trials=examiner.observe(owner),
        managers=owner.managers,
        claim=Claim.on(owner.annotations),
    )
    if intent.rollback_to is not None and not intent.paused:
        templates = await driver.load(owner)
        patch, event = rollback.answer(facts, owner.annotations, templates)
        await work.patch(owner, "", patch)
        work.events.append(event)
        raise Conflict(409, "the spec has been rolled back")
    if not blocker and not revisions.recognise(facts, state):
        facts = await _rehearse(work, owner, facts)
    if facts.blocker and facts.blocker.reason == INVALID_SPEC:
        message = f'The {owner.ref.kind} "{owner.ref.name}" is invalid: {facts.blocker.message}'
        facts = replace(facts, blocker=Blocker(INVALID_SPEC, message))
    if facts.blocker and len(facts.blocker.message) > _LONGEST_MESSAGE:
        message = f"{facts.blocker.message[:_LONGEST_MESSAGE]}…"
        facts = replace(facts, blocker=Blocker(facts.blocker.reason, message))
    return await driver.inspect(owner, facts)


def keep_vigil(work: Pass, vigil: Vigil, owner: Owner, facts: Facts, state: State) -> Wait | None:
    """An abort or a blocker has the message to itself, so the pods are then of no interest."""
    short = None if state.abort or facts.blocker else cases.short(facts, state)
    if short and (pods := work.served.driver.pods_of(owner, facts, short.hash)):
        return vigil.keep(owner.ref, short, pods, inherited=work.first_sight)
    vigil.end(owner.ref)
    return None


def with_trouble(work: Pass, owner: Owner, facts: Facts, state: State, wait: Wait) -> Facts:
    if wait.cases is None:  # What the worker before this one found stands until we know better.
        told = conditions.told_of_pods(owner.status) if wait.inherited else ""
        return replace(facts, trouble=Trouble(wait.hash, told, told)) if told else facts
    driver, judged = work.served.driver, facts.intent.fail_fast and wait.cases
    suspects = driver.suspects(owner, facts, state) if judged else ()
    trouble = cases.trouble(wait.hash, wait.cases.values(), time.time(), suspects)
    return replace(facts, trouble=trouble)


async def look_afresh(work: Pass, wait: Wait) -> None:
    """No abort rests on a watch that may be behind, and a deadline holds with no sight of pods."""
    try:
        wait.see(await patients.look(work.api, work.ref.namespace, wait.pods))
    except RolloutsError:
        wait.cases, wait.told = {}, None


async def _rehearse(work: Pass, owner: Owner, facts: Facts) -> Facts:
    intent = facts.intent
    try:
        if intent.digest not in work.rehearsed:
            driver = work.served.driver
            work.rehearsed[intent.digest] = await driver.rehearse(owner, intent)
    except Invalid as error:
        cause = re.sub(r"^.*?(is invalid|strict decoding error): ", "", str(error))
        return replace(facts, blocker=Blocker(INVALID_SPEC, cause))
    except Forbidden as error:
        cause = re.sub(r"^.*?is forbidden: ", "", str(error))
        message = f'Failed to create new replica set for "{owner.ref.name}": {cause}'
        return replace(facts, blocker=Blocker(CREATE_ERROR, message))
    return replace(facts, stored_digest=work.rehearsed[intent.digest])
