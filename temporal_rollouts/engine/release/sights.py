"""What a target's own status means to the release that claims it."""

from temporal_rollouts.spec.messages import Status
from temporal_rollouts.spec.release import Claim, TargetPhase

type Verdict = tuple[TargetPhase, str]

_CHANGED: Verdict = "LeftAlone", "someone else has changed its template"


def objection(claim: Claim | None, run: str, template: str, status: Status) -> str:
    """Why it cannot be claimed. `template` is the digest of the one in its spec."""
    if claim and claim.run != run:
        held = f"it is claimed by release {claim.release}"
        unlock = f", which has ended; run: rollouts release unlock {claim.release}"
        return held + (unlock if claim.orphaned else "; wait for that to end, or abort it")
    if status.blocked:
        return f"it is blocked: {status.message}"
    if status.updating or status.template != template or status.hash != status.stable:
        return "an update is under way; let it finish, or undo it"
    return "it is paused; resume it" if status.paused else ""


def untouched(claim: Claim, template: str, status: Status) -> bool:
    """The number tells it from a template that someone has brought back since."""
    return template == claim.prior_template and status.revision == claim.prior_revision


def forward(claim: Claim, template: str, status: Status, *, strict: bool = False) -> Verdict:
    """Unless `strict`, one that has been healthy stays so, or each lost pod would be news."""
    if template != claim.template:
        return ("Pending", "") if untouched(claim, template, status) else _CHANGED
    if _is_degraded(template, status):
        return "Failed", status.message
    if status.paused:
        return "Paused", status.message
    if status.template == template and not status.updating:
        well = status.phase == "Healthy" or not strict
        return ("Healthy", "") if well else ("Progressing", "it is short of units")
    return "Held" if status.held else "Progressing", ""


def backward(claim: Claim, template: str, status: Status) -> Verdict:
    if not claim.back:
        return ("Pending", "") if untouched(claim, template, status) else _CHANGED
    if template != claim.back:
        return _CHANGED
    if _is_degraded(template, status):
        return "RollbackFailed", status.message
    done = status.template == template and not status.updating
    return ("RolledBack", "") if done else ("RollingBack", "it is paused" if status.paused else "")


def _is_degraded(template: str, status: Status) -> bool:
    """A status that has not caught up with the spec tells of another template."""
    return status.phase == "Degraded" and (status.template == template or status.blocked)
