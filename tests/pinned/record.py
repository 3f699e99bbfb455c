"""Record the expected results: `python -m tests.pinned.record [SCENARIO...]`.

Record again only for an intended change of scores, flags or reasons, never for a refactoring.
"""

import sys
import tempfile
from pathlib import Path

from tests.pinned.comparison import write_results
from tests.pinned.scenarios import SCENARIOS, Context, get_expected_path


def main():
    with tempfile.TemporaryDirectory() as directory:
        context = Context(Path(directory))
        for name in sys.argv[1:] or SCENARIOS:
            write_results(get_expected_path(name), SCENARIOS[name](context))


if __name__ == "__main__":
    main()
