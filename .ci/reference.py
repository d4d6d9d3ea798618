"""Run the comparison with R's stored fits, where it lies beside the checkout. Every figure must agree but one.

In grouseticks-zinb-laplace the data have no extra zeros, so the zero part's intercept runs to minus infinity and its
slope cannot be estimated. The stored standard error of that slope only records where glmmTMB stopped on the way.
herdstat gives none, and the case's other figures are still compared.
"""

import subprocess
import sys
from pathlib import Path

CHECK = Path(__file__).resolve().parents[2] / "shared" / "reference" / "check.py"
KNOWN = ["FAIL grouseticks-zinb-laplace", "zero cheight: se is None, expected 18.68020458"]

if not CHECK.exists():
    print(f"Skipped the reference comparison: there is no {CHECK}.")
    sys.exit()

run = subprocess.run([sys.executable, CHECK], stdout=subprocess.PIPE, text=True, check=False)
*lines, summary = (" ".join(line.split()) for line in run.stdout.splitlines() or [""])
differences = [line for line in lines if not line.startswith("ok ")]
print(*lines, sep="\n")
if run.returncode and not (differences == KNOWN and summary.startswith("reference:")):
    sys.exit(f"The reference comparison found a new difference. {summary}")
print(
    f"{len(lines) - len(differences)} reference cases agree in full; see above for any that has the known difference."
)
