import numpy as np

from claimsift.signals.history._duplicate_kernels import DUPLICATE, MATCH_SIGNAL_COUNT
from claimsift.signals.history._log_kernels import LOG_WIDTH, PROCEDURE
from claimsift.signals.history.procedure_baselines import ProcedureBaselines


def subtract_baselines(procedures, values, signal=MATCH_SIGNAL_COUNT):
    statistics = np.zeros((len(values), signal + 1), np.float32)
    statistics[:, signal] = values
    entries = np.zeros((len(procedures), LOG_WIDTH), np.int64)
    entries[:, PROCEDURE] = np.array(procedures) << 8
    ProcedureBaselines([(signal, signal)]).subtract_means(entries, statistics, learn=True)
    return statistics[:, signal]


def test_frequent_procedure_uses_its_own_baseline():
    residuals = subtract_baselines([1, 2] * 1000 + [1, 2], [2, 0] * 1000 + [2, 2])
    assert residuals[-2] < 0.2 < 1.9 < residuals[-1]


def test_rare_or_missing_procedure_uses_the_overall_baseline():
    residuals = subtract_baselines([1] * 2000 + [2, 0], [2] * 2002)
    assert residuals[-1] == residuals[-2] == residuals[-3] < 0.2


def test_duplicate_signal_ignores_the_overall_baseline():
    assert subtract_baselines([1] * 2000 + [2], [2] * 2001, DUPLICATE)[-1] == 2
