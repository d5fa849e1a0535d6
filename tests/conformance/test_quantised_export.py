import numpy as np

from tfthaw.conformance.quantised_export import _judge


def test_one_peak_does_not_excuse_an_error_in_a_thousand_scores():
    scores = np.zeros((1, 1000), np.uint8)
    scores[0, 7] = 255
    assert _judge("y", [scores], [scores], [scores.clip(0, 253)]).status == "passed"
    for wrong in (np.zeros_like(scores), np.roll(scores, 1)):
        assert _judge("y", [scores], [scores], [wrong]).status == "differs"


def test_a_match_within_infinite_noise_is_weak():
    found = np.arange(4)
    assert _judge("y", [found], [found[:3]], [found]).status == "passed"
    assert _judge("y", [found], [found[:3]], [found + 100]).status == "weak"
