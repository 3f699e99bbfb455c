from numba import njit

from claimsift.cli.progress import announce_compilation


def test_notice_is_printed_once_and_only_on_compilation(capsys):
    double, halve = njit(lambda x: 2 * x), njit(lambda x: x / 2)
    with announce_compilation():
        halve(double(1))
    assert capsys.readouterr().err.count("first run only") == 1
    with announce_compilation():
        halve(double(1))
    assert capsys.readouterr().err == ""
