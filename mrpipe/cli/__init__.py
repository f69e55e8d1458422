"""The command line: `mrpipe run`, `mrpipe trace` and `mrpipe check`.

arguments.py    the options, and what their text means
commands.py     the three commands
inputs.py       from the INPUT arguments and the reader options to sources
rejects.py      `--rejects`: the skipped records, in a file that can be read again
originals.py    those records as their files had them
terminal.py     what goes to stdout and stderr
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from mrpipe.cli import commands, terminal
from mrpipe.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit code is 1 if the job fails or breaks a rule, and 130 after Ctrl-C."""
    arguments = parser().parse_args(argv)
    try:
        with terminal.prints_to_stderr():
            lines = commands.perform(arguments)
        terminal.print_result(lines)
    except KeyboardInterrupt:
        return 130
    except (Exception, SystemExit) as error:  # A job that exits has failed, whatever its code.
        print(terminal.report(error), file=sys.stderr)
        return 1
    return 0
