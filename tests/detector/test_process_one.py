import pytest

from claimsift import Detector, InputError, simulate_claims

CLAIMS = simulate_claims(2400, seed=3).claims


def test_results_and_verdicts_equal_those_of_process():
    by_frame, by_dict = (Detector(budget=0.1).fit(CLAIMS[:2000]) for _ in range(2))
    for chunk in CLAIMS[2000:].iter_slices(200):
        expected = by_frame.process(chunk)
        results = [by_dict.process_one(record) for record in chunk.to_dicts()]
        rows = [(result.score, result.flagged, result.reasons) for result in results]
        assert rows == expected.select("score", "flagged", "reasons").rows()
        first, *others = [result for result in results if result.flagged][:5]
        by_frame.teach(expected.filter("flagged")[:5], [1, 0, 1, 0, 0])
        by_dict.teach(first, 1)
        by_dict.teach(others, [0, 1, 0, 0])
        by_dict.teach([], [])
    assert by_dict.status() == by_frame.status()


def test_invalid_arguments_are_refused():
    detector, other = Detector().fit(CLAIMS[:300]), Detector().fit(CLAIMS[:300, :8])
    record = CLAIMS.row(300, named=True)
    with pytest.raises(InputError):
        detector.process_one([record])
    with pytest.raises(InputError, match="results of `process_one`"):
        detector.teach([record], [1])
    with pytest.raises(InputError, match="other columns"):
        detector.teach(other.process_one(record), 1)
    with pytest.raises(InputError, match="different columns"):
        detector.teach([other.process_one(record), detector.process_one(record)], [1, 1])
