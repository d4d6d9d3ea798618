"""Find or install the R peers. The Python ones come with `uv run --group benchmarks`."""

import os
import subprocess
from functools import cache
from pathlib import Path

R_PACKAGES = ["r-base", "r-glmmtmb", "r-lme4", "r-pscl", "r-mass", "r-mclust", "r-rstanarm", "r-dharma", "r-jsonlite"]
R_PACKAGES += ["r-ordinal", "r-nlme", "r-emmeans", "r-marginaleffects", "r-survey"]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "HERDSTAT_THREADS"], "1")


@cache
def rscript():
    """Rscript with the peers: the one that HERDSTAT_RSCRIPT names, or one installed from conda-forge on first use."""
    if named := os.environ.get("HERDSTAT_RSCRIPT"):
        return named
    prefix = Path(__file__).parent / ".peers"
    if not (prefix / "bin" / "Rscript").exists():
        subprocess.run(["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *R_PACKAGES], check=True)
    return str(prefix / "bin" / "Rscript")
