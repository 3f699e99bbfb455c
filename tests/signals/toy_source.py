"""A complete signal source in one file: it flags paid amounts that are exact multiples of 100."""

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template
from claimsift.signals.base import SignalFamily, SignalOutput, SignalSource, SignalSpec


@register_template("round_amount")
def render_round_amount(reason):
    return f"{reason.columns[0]} {reason.values['amount']:.0f} is a round amount"


class RoundAmountSource(SignalSource):
    name = "round_amount"
    families = (SignalFamily("round amount", weight=2.0),)
    is_sequential = False

    def __init__(self, schema):
        self._schema = schema
        self.signals = [SignalSpec("round amount", boost=1.0)]

    @classmethod
    def fit(cls, data):
        return cls(data.extractor.schema) if data.extractor.schema.paid_amount else None

    def compute_signals(self, batch, mode):
        index = self._schema.get_numeric_index(self._schema.paid_amount)
        amounts = batch.records.numeric_values[:, [index]]
        is_round = (amounts > 0) & (amounts % 100 == 0)
        return SignalOutput(np.where(is_round, 3, np.nan).astype(np.float32), amounts)

    def build_reason(self, hit):
        values = {"amount": hit.explanation_data.item()}
        return Reason("round_amount", hit.family, [self._schema.paid_amount], values)

    def to_state(self):
        return {}

    @classmethod
    def from_state(cls, state, extractor):
        return cls(extractor.schema)
