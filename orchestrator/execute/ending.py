"""Whether a script that failed had reached its last command, so that nothing of it was left unrun."""

import re
import shlex

from orchestrator.execute.container import StepContainer
from orchestrator.plan.environment import OWN_PATH

_LAST = f"{OWN_PATH}/last-command"
_CHECK = "( exit $? )"
"""What a list of lines puts after `a && b`, as bash prints it."""
_NOTE = shlex.quote(f'[ "$BASH_COMMAND" = \'{_CHECK}\' ] || printf %s "$BASH_COMMAND" >{_LAST}')
FOLLOW_COMMANDS = f'[ -z "${{BASH_VERSION-}}" ] || trap {_NOTE} DEBUG\n'


def reached_its_end(container: StepContainer, script: str) -> bool:
    """For a script that ran after FOLLOW_COMMANDS. False where that cannot be shown, as in a loop or subshell."""
    if not re.search(r"[\n;&|]", re.sub(r"\\\n|\d?>&\d", "", script.strip())):
        return True
    # bash prints a function's commands the way it prints the running one.
    function = shlex.quote(f"f() {{ {script}\n}}; declare -f f")
    _, said = container.shell.capture(f"cat {_LAST} && rm {_LAST} && printf '\\0' && bash -c {function}")
    last, found, printed = (" ".join(part.split()) for part in said.decode(errors="replace").partition("\0"))
    body = printed.removeprefix("f () {").removesuffix("}").strip().removesuffix(f"; {_CHECK}")
    places = list(re.finditer(rf"(?:^|(?<=[;&|] )){re.escape(last)}(?=$|;| [&|])", body))
    return bool(found) and len(places) == 1 and places[0].end() == len(body)
