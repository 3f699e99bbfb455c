"""FTRLModel against a direct NumPy implementation of its formulas."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from claimsift import InputError
from claimsift.estimators.ftrl.model import INTERACTIONS, FTRLModel, FTRLParams, sigmoid
from claimsift.runtime.hashing import mix_bits
from claimsift.serialization import model_file

TOKEN_COUNT = 4


def make_stream(row_count, seed=0):
    rng = np.random.default_rng(seed)
    tokens = (rng.integers(1, 4, (row_count, TOKEN_COUNT)) + 10 * np.arange(TOKEN_COUNT)).astype(
        np.uint64
    )
    labels = ((tokens[:, 0] % 10 == tokens[:, 1] % 10) ^ (rng.random(row_count) < 0.05)).astype(
        float
    )
    tokens[rng.random(tokens.shape) < 0.05] = 0
    return tokens, labels, rng.uniform(0.5, 1.5, tokens.shape).astype(np.float32)


class ReferenceModel:
    """Stores parameters in dicts, sums the logit term by term, and uses finite differences."""

    def __init__(self, params):
        self.params, self.learned_count = params, 0
        self.w, self.z, self.q, self.gains, self.gain_q = {}, {}, {}, {}, {}

    def get_initial_weight(self, key):
        if key[0] != "factor":
            return 0.0
        bits, rank = self.params.bits, self.params.rank
        row = int(mix_bits(np.uint64(key[1]))) >> (64 - bits + (rank - 1).bit_length())
        random_bits = int(mix_bits(np.uint64(2**bits + row * rank + key[2]))) >> 32
        return 0.1 * (random_bits - 2**32 * (random_bits >= 2**31)) / 2**31

    def iter_terms(self, tokens, values):
        """Yield each term's gain key, its value, and the keys of its parameters."""
        mode = self.params.interactions
        yield None, 1.0, [("intercept",)]
        for a in np.flatnonzero(tokens):
            yield (a,), values[a], [("weight", tokens[a])]
        pairs = (
            pairwise(range(TOKEN_COUNT))
            if mode == "adjacent"
            else combinations(range(TOKEN_COUNT), 2)
        )
        for a, b in pairs:
            if mode == "none" or not (tokens[a] and tokens[b]):
                continue
            if mode == "crosses":
                yield (a, b), values[a] * values[b], [("cross", tokens[a], tokens[b])]
                continue
            for f in range(self.params.rank):
                factors = [("factor", tokens[a], f), ("factor", tokens[b], f)]
                yield None, values[a] * values[b], factors

    def learn_one(self, tokens, values, label, weight, offset):
        terms = list(self.iter_terms(tokens, values.astype(float)))
        w = {
            key: self.w.get(key, self.get_initial_weight(key)) for *_, keys in terms for key in keys
        }
        gains = {gain_key: self.get_gain(gain_key) for gain_key, *_ in terms}

        def compute_logit(w, gains):
            return sum(
                gains[gain_key] * x * np.prod([w[k] for k in keys]) for gain_key, x, keys in terms
            )

        logit = offset + compute_logit(w, gains)

        def compute_loss(logit_change):
            p = sigmoid(logit + logit_change)
            return -weight * (label * np.log(p) + (1 - label) * np.log(1 - p))

        def compute_gradient(logit_change):
            return (compute_loss(1e-5 * logit_change) - compute_loss(-1e-5 * logit_change)) / 2e-5

        self.learned_count += 1
        unit_gains = dict.fromkeys(gains, 1.0)
        for key in w:
            logit_change = compute_logit(w | {key: w[key] + 1}, unit_gains) - compute_logit(
                w, unit_gains
            )
            self.update_weight(key, w[key], compute_gradient(logit_change))
        for gain_key in gains.keys() - {None}:
            g = compute_gradient(
                compute_logit(w, gains | {gain_key: gains[gain_key] + 1}) - compute_logit(w, gains)
            )
            self.gain_q[gain_key] = self.gain_q.get(gain_key, 0) + g * g
            rate = self.params.gain_alpha / (0.05 + self.gain_q[gain_key] ** 0.5)
            self.gains[gain_key] = np.clip(
                gains[gain_key] - (0.2 + 0.8 * gains[gain_key]) * rate * g, 0, 20
            )
        return logit

    def get_gain(self, gain_key):
        if gain_key is None or not self.params.gain_alpha:
            return 1.0
        return self.gains.get(gain_key, 1.0 if len(gain_key) == 1 else 0.5)

    def update_weight(self, key, w, g):
        params = self.params
        alpha = {"weight": params.alpha, "intercept": params.intercept_alpha}.get(
            key[0], params.pair_alpha
        )
        if params.update == "plain":
            self.w[key] = w - alpha / np.sqrt(self.learned_count) * g
            return
        q = self.q.get(key, 0.0)
        sigma = (np.sqrt(q + g * g) - np.sqrt(q)) / alpha
        z = self.z[key] = (
            self.z.get(key, -self.get_initial_weight(key) * params.beta / alpha) + g - sigma * w
        )
        q = self.q[key] = q + g * g
        shrunk = -(z - np.sign(z) * params.l1) / ((params.beta + np.sqrt(q)) / alpha + params.l2)
        self.w[key] = 0.0 if abs(z) <= params.l1 else shrunk


def assert_matches_reference(params):
    tokens, labels, values = make_stream(120)
    rng = np.random.default_rng(1)
    weights, offsets = rng.uniform(0.2, 2, len(labels)), rng.normal(size=len(labels))
    reference = ReferenceModel(params)
    rows = zip(tokens, values, labels, weights, offsets, strict=True)
    expected = [reference.learn_one(*row) for row in rows]
    logits = FTRLModel(params).learn_batch(tokens, labels, weights, values, offsets)
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("update", ["ftrl", "plain"])
@pytest.mark.parametrize(
    ("interactions", "rank"),
    [("none", 1), ("adjacent", 1), ("adjacent", 2), ("all_pairs", 3), ("crosses", 1)],
)
def test_updates_match_the_numerical_gradient(interactions, rank, update):
    rates = {"alpha": 0.2, "pair_alpha": 0.4, "intercept_alpha": 0.3}
    assert_matches_reference(FTRLParams(interactions, update, rank=rank, bits=22, **rates))


def test_penalties_match_the_ftrl_formula():
    assert_matches_reference(FTRLParams("crosses", bits=22, l1=0.7, l2=2.0))


def test_gains_match_the_numerical_gradient():
    assert_matches_reference(FTRLParams("crosses", bits=22, gain_alpha=0.5))


def test_weight_returns_to_zero_within_the_l1_threshold():
    model, token = FTRLModel(FTRLParams(l1=0.8)), np.array([[7]], np.uint64)
    model.learn_batch(token.repeat(2, 0), [1, 1])
    assert model.compute_contributions(token)[0, 0] > 0
    model.learn_batch(token, [0])
    assert model.compute_contributions(token)[0, 0] == 0


def test_l1_sets_factors_to_zero():
    tokens, labels, _ = make_stream(50)
    model = FTRLModel(FTRLParams("all_pairs", l1=100.0))
    model.learn_batch(tokens, labels)
    assert not model.compute_contributions(tokens).any()


@pytest.mark.parametrize("interactions", ["adjacent", "all_pairs", "crosses"])
def test_interactions_learn_a_pairwise_pattern(interactions):
    tokens, labels, _ = make_stream(4000)

    def compute_accuracy(mode):
        logits = FTRLModel(FTRLParams(mode)).learn_batch(tokens, labels)
        return np.mean((logits > 0)[-1000:] == labels[-1000:])

    assert compute_accuracy("none") < 0.7 < 0.85 < compute_accuracy(interactions)


@pytest.mark.parametrize("interactions", ["all_pairs", "crosses"])
def test_logits_are_independent_of_column_order(interactions):
    tokens, labels, _ = make_stream(300)
    forward_logits, reversed_logits = (
        FTRLModel(FTRLParams(interactions)).learn_batch(ordered_tokens, labels)
        for ordered_tokens in (tokens, tokens[:, ::-1])
    )
    np.testing.assert_allclose(forward_logits, reversed_logits, atol=1e-5)


@pytest.fixture(params=INTERACTIONS)
def params(request):
    return FTRLParams(request.param, paired_count=3, gain_alpha=0.5)


def test_contributions_sum_to_the_logit(params):
    tokens, labels, values = make_stream(300)
    model = FTRLModel(params)
    model.learn_batch(tokens, labels, values=values)
    contributions = model.compute_contributions(tokens, values)
    intercept = model.predict_logits(np.zeros((1, TOKEN_COUNT), np.uint64))
    np.testing.assert_allclose(
        contributions.sum(1) + intercept, model.predict_logits(tokens, values), atol=1e-6
    )
    assert not contributions[tokens == 0].any()


def test_restored_model_continues_bit_identically(params, tmp_path):
    tokens, labels, _ = make_stream(1000)
    model = FTRLModel(params)
    model.learn_batch(tokens[:500], labels[:500])
    model_file.save(tmp_path / "model", "Learner", model.to_state())
    restored = FTRLModel.from_state(model_file.load(tmp_path / "model", "Learner"))
    expected = FTRLModel(params).learn_batch(tokens, labels)[500:]
    np.testing.assert_array_equal(restored.learn_batch(tokens[500:], labels[500:]), expected)
    assert (tmp_path / "model").stat().st_size < 10_000


def test_predictions_are_independent_of_thread_count(params, monkeypatch):
    tokens, labels, _ = make_stream(20_000)
    model = FTRLModel(params)
    model.learn_batch(tokens, labels)
    monkeypatch.setenv("CLAIMSIFT_THREADS", "1")
    expected = model.predict_logits(tokens)
    monkeypatch.setenv("CLAIMSIFT_THREADS", "3")
    np.testing.assert_array_equal(model.predict_logits(tokens), expected)


@pytest.mark.parametrize("update", ["ftrl", "plain"])
@pytest.mark.parametrize("interactions", INTERACTIONS)
def test_extreme_values_and_weights_do_not_overflow(interactions, update):
    tokens, labels, _ = make_stream(2000)
    rng = np.random.default_rng(0)
    values = rng.choice([1e9, -1e30, np.inf, np.nan, 1], tokens.shape)
    model = FTRLModel(FTRLParams(interactions, update, gain_alpha=0.5))
    weights = rng.choice([1, 1e300, np.inf], len(labels))
    assert np.isfinite(model.learn_batch(tokens, labels, weights, values)).all()


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"labels": [np.nan]}, {"weights": [-1]}, {"offsets": [np.nan]}, {"labels": [1, 1]}],
)
def test_invalid_input_raises_before_any_update(invalid_arguments):
    model = FTRLModel()
    with pytest.raises(InputError):
        model.learn_batch(np.ones((1, 1), np.uint64), **{"labels": [1], **invalid_arguments})
    assert not len(model.to_state()["slots"])


def test_model_with_gains_rejects_a_different_token_count():
    model = FTRLModel(FTRLParams(gain_alpha=0.5))
    model.learn_batch(np.ones((1, 3), np.uint64), [1])
    with pytest.raises(InputError, match="same token columns"):
        model.predict_logits(np.ones((1, 2), np.uint64))
