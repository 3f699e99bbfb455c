import pickle

import pytest

from claimsift import Detector, InputError, join_frames, read_claims
from claimsift.errors import IdConflictError
from claimsift.library.arguments import PARAMETERS
from claimsift.runtime.python_arguments import rename_options, rename_options_in_errors


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Add --source NAME.", "Add `source='NAME'`."),
        ("--dates day-first or --dates sas-days.", "`dates='day-first'` or `dates='sas-days'`."),
        ("--decimal . or --decimal , (", "`decimal='.'` or `decimal=','` ("),
        ("add --read-as Paid=times-100.", "add `read_as={'Paid': 'times-100'}`."),
        ("add --missing 'Net Paid=-1'.", "add `missing={'Net Paid': '-1'}`."),
        ("--encoding 'x' is unknown.", "`encoding` 'x' is unknown."),
        ("Name it with --verdict.", "Name it with `verdict_column`."),
    ],
)
def test_options_become_parameters(message, expected):
    assert rename_options(message, PARAMETERS) == expected


def test_quoted_text_commands_and_other_options_are_unchanged():
    message = "No id 'a --source'. Add --screen, `claimsift refit --join FILE`: claimsift a --id"
    assert rename_options(message, PARAMETERS) == message


def test_id_conflict_names_both_parameters():
    with pytest.raises(InputError) as caught, rename_options_in_errors(PARAMETERS):
        raise IdConflictError("Ids repeat.", has_stored_conflicts=True)
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert "`source='NAME'`" in message and "`accept_corrections=True`" in message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Detector(budget="0.02"), "budget.*'0.02'"),
        (lambda: Detector(roles=["ClaimID"]), "`roles`"),
        (lambda: Detector(fields="member"), "`fields`"),
        (lambda: join_frames([{"a": 1}], [{"b": 1}]), "`key="),
        (lambda: read_claims("claims.837", encoding="x"), "`encoding`"),
        (lambda: read_claims([5]), "`paths`"),
    ],
)
def test_errors_name_the_parameter(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_read_claims_takes_an_iterable_of_paths(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"ClaimID,Paid\n{name},1\n")
    assert read_claims(sorted(tmp_path.glob("*.csv")))["ClaimID"].to_list() == ["a", "b"]
