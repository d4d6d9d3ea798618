"""`herdstat risk`."""

from cyclopts import App

from herdstat.cli.risk import fit, form, predict, validate

_HELP = """Build, validate and use a risk model for animals in new herds. For example:

```
herdstat example ketosis > cows.csv
herdstat risk fit cows.csv "ketosis ~ bhba + (1|herd)" --save risk.json
herdstat risk predict risk.json cows.csv --herds
```"""

app = App(name="risk", help=_HELP)
for order, module in enumerate((fit, predict, validate, form)):
    app.command(module.command, name=module.__name__.rpartition(".")[2], sort_key=order)
