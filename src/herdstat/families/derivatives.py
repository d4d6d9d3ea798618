"""Log densities and their derivatives, for one chunk of rows at a time.

A chunk is a table with CHUNK columns, one per data row, and the rows named below. It is passed flat: with constant
offsets the compiler can see that the rows do not overlap, and vectorises. ℓ is a function of the mean predictor η, the
zero predictor ζ and the dispersion φ. A derivative taken k times in ζ lies k rows below the one in η alone.
Terms free of η and ζ are left to `densities`.
"""

from herdstat.families.elementary import clipped, exp, exp_and_expm1, log, log1p_bend, logistic
from herdstat.families.rising import rising_sums
from herdstat.runtime.arrays import Floats
from herdstat.runtime.jit import inlined, lean_kernel

CHUNK = 256

OUTCOME = 0
TRIALS = 1
PREDICTOR = 2  # η, ζ
LOG_DENSITY = 4
FIRST = 5
SECOND = 7
THIRD = 10
BY_DISPERSION = 14
FIRST_BY_DISPERSION = 15
SECOND_BY_DISPERSION = 17
DENSITY_ROWS = 20

GAUSSIAN, BINOMIAL, POISSON, NEGBIN, NEGBIN1, TRUNCATED, INFLATED = range(7)

_LARGEST_LOG_MEAN = 100.0

# ℓ, its first three derivatives in η, and the derivatives in φ of ℓ, ℓ′ and ℓ″.
Terms = tuple[float, float, float, float, float, float, float]


@lean_kernel
def differentiate(code: int, chunk: Floats, size: int, dispersion: float) -> None:
    """Fill in the first `size` columns of `chunk` from its outcomes and predictors."""
    if code == GAUSSIAN:
        for i in range(size):
            _store(chunk, i, _gaussian(chunk[i] - chunk[PREDICTOR * CHUNK + i], 1.0 / dispersion))
    elif code == BINOMIAL:
        for i in range(size):
            _store(chunk, i, _binomial(chunk[i], chunk[TRIALS * CHUNK + i], chunk[PREDICTOR * CHUNK + i]))
    elif code == POISSON:
        for i in range(size):
            _store(chunk, i, _poisson(chunk[i], _log_mean(chunk, i)))
    elif code == NEGBIN:
        for i in range(size):
            _store(chunk, i, _negbin(chunk[i], _log_mean(chunk, i), dispersion))
    elif code == NEGBIN1:
        for i in range(size):
            _store(chunk, i, _negbin1(chunk[i], _log_mean(chunk, i), dispersion))
    elif code == TRUNCATED:
        for i in range(size):
            _store(chunk, i, _truncated(chunk[i], _log_mean(chunk, i), dispersion))
    else:  # two loops, because one long chain of exp and log would leave the processor idle
        for i in range(size):
            _store(chunk, i, _negbin(chunk[i], _log_mean(chunk, i), dispersion))
        for i in range(size):
            _store_inflated(chunk, i, _stored(chunk, i))


@inlined
def _log_mean(chunk: Floats, i: int) -> float:
    return clipped(chunk[PREDICTOR * CHUNK + i], _LARGEST_LOG_MEAN)


@inlined
def _store(chunk: Floats, i: int, terms: Terms) -> None:
    chunk[LOG_DENSITY * CHUNK + i] = terms[0]
    chunk[FIRST * CHUNK + i] = terms[1]
    chunk[SECOND * CHUNK + i] = terms[2]
    chunk[THIRD * CHUNK + i] = terms[3]
    chunk[BY_DISPERSION * CHUNK + i] = terms[4]
    chunk[FIRST_BY_DISPERSION * CHUNK + i] = terms[5]
    chunk[SECOND_BY_DISPERSION * CHUNK + i] = terms[6]


@inlined
def _stored(chunk: Floats, i: int) -> Terms:
    return (
        chunk[LOG_DENSITY * CHUNK + i],
        chunk[FIRST * CHUNK + i],
        chunk[SECOND * CHUNK + i],
        chunk[THIRD * CHUNK + i],
        chunk[BY_DISPERSION * CHUNK + i],
        chunk[FIRST_BY_DISPERSION * CHUNK + i],
        chunk[SECOND_BY_DISPERSION * CHUNK + i],
    )


@inlined
def _gaussian(residual: float, precision: float) -> Terms:
    """ℓ = −r² / 2φ."""
    slope = residual * precision
    return -0.5 * residual * slope, slope, -precision, 0.0, 0.5 * slope * slope, -slope * precision, precision**2


@inlined
def _binomial(y: float, trials: float, eta: float) -> Terms:
    """ℓ = yη − n log(1 + e^η)."""
    softplus, p, q = logistic(eta)
    second = -trials * p * q
    return y * eta - trials * softplus, y * q - (trials - y) * p, second, second * (q - p), 0.0, 0.0, 0.0


@inlined
def _poisson(y: float, eta: float) -> Terms:
    mu = exp(eta)
    return y * eta - mu, y - mu, -mu, -mu, 0.0, 0.0, 0.0


@inlined
def _negbin(y: float, eta: float, phi: float) -> Terms:
    """ℓ = yη − (y + 1/φ) log(1 + φμ), where φ = 1/θ may be 0."""
    mu = exp(eta)
    x = phi * mu
    logarithm, q, bend = log1p_bend(x)
    weight = mu * q
    first = (y - mu) * q
    second = -weight * (1.0 + phi * y) * q
    return (
        y * (eta - logarithm) - weight - mu * x * bend,
        first,
        second,
        second * (1.0 - x) * q,
        mu * mu * bend - y * weight,
        -first * weight,
        -weight * (y * q + 2.0 * second),
    )


@inlined
def _negbin1(y: float, eta: float, phi: float) -> Terms:
    """ℓ = Σ_{j<y} log(μ + jφ) − (y + μ/φ) log(1 + φ)."""
    mu = exp(eta)
    ratio = phi / mu
    logarithm, q, bend = log1p_bend(phi)
    logs, sum1, sum2, sum3 = rising_sums(y, ratio)
    decay = mu * (q + phi * bend)
    return (
        y * (eta - logarithm) + logs - decay,
        y - ratio * sum1 - decay,
        ratio * sum2 - decay,
        ratio * (sum2 - 2.0 * sum3) - decay,
        sum1 / mu - y * q + mu * bend,
        mu * bend - sum2 / mu,
        mu * bend + (2.0 * sum3 - sum2) / mu,
    )


@inlined
def _chained(g1: float, g2: float, g3: float, inner: Terms) -> Terms:
    """The derivatives of g(inner) from those of g; the value is left at 0."""
    _, d1, d2, d3, p0, p1, p2 = inner
    return (
        0.0,
        g1 * d1,
        g1 * d2 + g2 * d1 * d1,
        g1 * d3 + d1 * (3.0 * g2 * d2 + g3 * d1 * d1),
        g1 * p0,
        g1 * p1 + g2 * d1 * p0,
        g1 * p2 + g2 * (p0 * d2 + 2.0 * d1 * p1) + g3 * p0 * d1 * d1,
    )


@inlined
def _truncated(y: float, eta: float, phi: float) -> Terms:
    """ℓ = log f(y) − log(1 − f(0)), for the negative binomial f."""
    a = _negbin(y, eta, phi)
    zero = _negbin(0.0, eta, phi)
    at_zero, at_zero_less_one = exp_and_expm1(zero[0])
    odds = -at_zero / at_zero_less_one
    b = _chained(odds, odds * (1.0 + odds), odds * (1.0 + odds) * (1.0 + 2.0 * odds), zero)
    return a[0] - log(-at_zero_less_one), a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6]


@inlined
def _store_inflated(chunk: Floats, i: int, count: Terms) -> None:
    """ℓ = log(π[y = 0] + (1 − π) f(y)). r is the chance that the row came from f."""
    zeta = chunk[(PREDICTOR + 1) * CHUNK + i]
    softplus, p, q = logistic(zeta)
    gain, extra, r = logistic(zeta - count[0])
    if chunk[i] > 0.0:
        gain, extra, r = 0.0, 0.0, 1.0
    r1 = r * extra
    r2 = r1 * (extra - r)
    _, d1, d2, _, p0, p1, _ = count
    _store(chunk, i, _chained(r, r1, r2, count))
    chunk[LOG_DENSITY * CHUNK + i] = (zeta if zeta - count[0] > 40.0 and r < 1.0 else count[0] + gain) - softplus
    chunk[(FIRST + 1) * CHUNK + i] = extra - p
    chunk[(SECOND + 1) * CHUNK + i] = -r1 * d1
    chunk[(SECOND + 2) * CHUNK + i] = r1 - p * q
    chunk[(THIRD + 1) * CHUNK + i] = -r1 * d2 - r2 * d1 * d1
    chunk[(THIRD + 2) * CHUNK + i] = r2 * d1
    chunk[(THIRD + 3) * CHUNK + i] = -r2 - p * q * (q - p)
    chunk[(FIRST_BY_DISPERSION + 1) * CHUNK + i] = -r1 * p0
    chunk[(SECOND_BY_DISPERSION + 1) * CHUNK + i] = -r2 * p0 * d1 - r1 * p1
    chunk[(SECOND_BY_DISPERSION + 2) * CHUNK + i] = r2 * p0
