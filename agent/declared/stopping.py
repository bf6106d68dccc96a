"""An entry's `stopSignal` and `gracePeriod`, as people write them."""

import re
import signal

from agent.common.errors import UserError, did_you_mean
from agent.common.quantity import parse_seconds
from agent.policy.forecast import MIN_GRACE_SECONDS

LONGEST_GRACE_SECONDS = 3600.0
_NAMES = {name.removeprefix("SIG"): number.value for name, number in signal.Signals.__members__.items()}
_USELESS = {
    **dict.fromkeys((signal.SIGKILL, signal.SIGSTOP), "cannot be caught, so nothing can save on it"),
    **dict.fromkeys(
        (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT, signal.SIGCHLD),
        "is for job control, and asks nothing to exit",
    ),
}


def parse_signal(value: object) -> int:
    """`SIGUSR1`, `usr1`, `-USR1`, `10` or `RTMIN+3`."""
    text = str(value).strip()
    found = re.fullmatch(r"-?(?:(\d{1,3})|(?:SIG)?(\w+)((?:(?<=RTMIN)\+|(?<=RTMAX)-)\d\d?)?)", text.upper(), re.ASCII)
    digits, name, offset = found.groups("") if found else ("", "", "")
    number = int(digits) if digits else _NAMES[name] + int(offset or 0) if name in _NAMES else 0
    if number not in signal.valid_signals() or (offset and number < _NAMES["RTMIN"]):
        raise UserError(f"{text[:40]!r} is not a signal such as SIGUSR1, INT or 15{did_you_mean(name, _NAMES)}")
    if number in _USELESS:
        raise UserError(f"{signal.Signals(number).name} {_USELESS[signal.Signals(number)]}")
    return number


def parse_grace_period(value: object) -> float:
    seconds = parse_seconds(value)
    if not MIN_GRACE_SECONDS <= seconds <= LONGEST_GRACE_SECONDS:
        raise UserError(f"{str(value).strip()[:40]!r} is not between 1s and 1h")
    return seconds
