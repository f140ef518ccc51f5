"""What the far side printed, and how it ended, as parts of an error's message."""

from __future__ import annotations

import re
import signal

MOST_PRINTED = 200_000
LONGEST_MESSAGE = 2000
# Libraries' chatter, and the parts of faulthandler's report that are about nnkit or say nothing.
NOISE = re.compile(
    r"""INFO|WARNING|Fatal\ Python\ error|Extension\ modules|(Current\ thread|Thread)\ 0x|Stack\ \(most
    |File\ "(<string>|.*[/\\]nnkit[/\\]runtime[/\\])""",
    re.VERBOSE,
)


def news_in(printed: str) -> str:
    # A library may repeat a complaint for every value at fault.
    lines = dict.fromkeys(line.strip() for line in printed.splitlines())
    return " ".join(line for line in lines if line and not NOISE.match(line))[:LONGEST_MESSAGE]


def ending(status: int) -> str:
    if status >= 0:
        return f"with status {status}"
    return f"of {signal.Signals(-status).name}" if -status in set(signal.Signals) else f"of signal {-status}"
