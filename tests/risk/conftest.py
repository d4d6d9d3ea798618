import pytest

import herdstat as hs


@pytest.fixture(scope="session")
def formula():
    return "ketosis ~ acetone + bhba + C(parity) + (1|herd)"


@pytest.fixture(scope="session")
def cows():
    return hs.example("ketosis")


@pytest.fixture(scope="session")
def opinions():
    return hs.example("opinions")


@pytest.fixture(scope="session")
def model(formula, cows, opinions):
    return hs.fit_risk(formula, cows, opinions)
