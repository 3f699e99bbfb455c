"""Every value of every reason equals what plain code computes from the input rows."""

import importlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

import claimsift
from claimsift.explanations.templates import TEMPLATES, render_reason
from tests.reasons.registry import RECOMPUTATIONS, SCENARIOS

MAX_REASONS_PER_SCENARIO = 40


def import_modules(paths, root):
    for path in paths:
        importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))


def load_reason_codes():
    """Import every module that registers a template or a recomputation, and return the codes."""
    package, directory = Path(claimsift.__file__).parent, Path(__file__).parent
    sources = [path for path in package.rglob("*.py") if b"register_template" in path.read_bytes()]
    import_modules(sources, package.parent)
    import_modules(
        [directory / "scenarios.py", *directory.glob("recompute_*.py")], directory.parents[1]
    )
    return sorted(
        c for c, template in TEMPLATES.items() if template.__module__.startswith("claimsift.")
    )


REASON_CODES = load_reason_codes()


@cache
def collect_examples():
    """Return (reason, context) pairs by code, spread evenly over each scenario's records."""
    examples = defaultdict(list)
    for scenario in SCENARIOS.values():
        by_code = defaultdict(list)
        for reason, context in scenario():
            by_code[reason.code].append((reason, context))
        for code, pairs in by_code.items():
            examples[code] += pairs[:: -1 - len(pairs) // MAX_REASONS_PER_SCENARIO]
    return examples


def test_every_template_has_a_recomputation():
    assert sorted(RECOMPUTATIONS) == REASON_CODES, "See tests/reasons/registry.py"


@pytest.mark.parametrize("code", REASON_CODES)
def test_values_equal_those_recomputed_from_the_rows(code):
    examples = collect_examples()[code]
    assert examples, f"No scenario produces {code!r}; see tests/reasons/registry.py"
    for reason, context in examples:
        sentence = render_reason(reason)
        values = {key: value for key, value in reason.values.items() if key != "noun"}
        assert RECOMPUTATIONS[code](reason, context) == values, f"Row {context.index}: {sentence}"
