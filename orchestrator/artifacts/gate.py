"""Whether compared artifacts are as alike as was required."""

from collections.abc import Sequence

from orchestrator.artifacts.verdicts import ArtifactComparison, Likeness, Verdict, without_moves


def shortfall(artifacts: Sequence[ArtifactComparison], required: str) -> str | None:
    """Why one entry's artifacts do not meet a Likeness, or None if they do.

    For `same-kernels`, identical artifacts count as having kernels only after `compare.with_kernels_counted`.
    """
    if required != Likeness.SAME_KERNELS:
        worse = [each for each in artifacts if each.verdict not in (Verdict.IDENTICAL, required)]
        return f"{worse[0].path} is {worse[0].verdict}" if worse else None
    if changes := without_moves((each.path, change) for each in artifacts for change in each.kernels):
        return f"the device code of {changes[0][0]} differs"
    if unread := [each.path for each in artifacts if each.has_unread_code]:
        return f"{unread[0]} differs in a part that cannot be read, and may be device code"
    return None if any(each.has_kernels for each in artifacts) else "no kernel was found on either side"
