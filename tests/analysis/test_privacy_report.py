"""The report's figures are held to dp-accounting and to the textbook bounds."""

import math
import re

import pytest
from dp_accounting import gaussian_mechanism
from markdown_it import MarkdownIt
from scipy.stats import norm

from stream_dp.analysis.privacy_report import privacy_report
from stream_dp.spec.load import load_spec
from tests.support.specs import document, make_spec


def limits(report):
    return [float(percent) / 100 for percent in re.findall(r"at most \*\*([0-9.]+)%", report)]


def test_what_someone_can_infer_is_stated_and_never_understated():
    mu = 1 / gaussian_mechanism.get_sigma_gaussian(1, 9e-7)
    gaussian = [norm.cdf(mu / 2), norm.cdf(norm.ppf(0.01) + mu)]
    pure = [math.e / (1 + math.e), 0.01 * math.e]
    found = limits(privacy_report(make_spec())) + limits(privacy_report(make_spec(budget={"delta": 0})))
    assert [0 <= stated - true < 0.001 for stated, true in zip(found, gaussian + pure, strict=True)] == [True] * 4


def test_the_loss_over_renewed_periods_is_their_composition():
    report = privacy_report(make_spec(budget={"period": "1mo", "renew": True}))
    epsilon, delta = re.search(r"\| 1 year \| 12 \| (\S+) \| (\S+) \|", report).groups()
    sigma = gaussian_mechanism.get_sigma_gaussian(1, 9e-7) / math.sqrt(12)
    assert float(epsilon) == pytest.approx(gaussian_mechanism.get_epsilon_gaussian(sigma, 9e-7), abs=0.005)
    assert float(delta) == pytest.approx(9e-7 + 12 * 1e-7)
    assert "does not renew" in privacy_report(make_spec())


def test_it_says_which_keys_come_from_events_what_is_carried_and_that_a_person_may_be_two_users():
    metrics = {"pages": {"by": ["page"], "discover": True, "bounds": "auto"}, "plain": {"window": "2d"}}
    spec = load_spec(document(metrics, {"user": "who"}) | {"fields": {"who": "coalesce(account, device)"}})
    report = privacy_report(spec)
    for told in ("published as text", "For `pages`, how much", "up to 2d and 1h", "one person two users"):
        assert told in report


def test_text_from_the_spec_stays_text():
    odd = "`<img src=x>``|[a](b)"
    page = MarkdownIt().render(privacy_report(make_spec(by=[odd], keys={odd: [odd, "a\nb"]})))
    assert ("<img" in page, "<a " in page, page.count("&lt;img src=x&gt;")) == (False, False, 2)
