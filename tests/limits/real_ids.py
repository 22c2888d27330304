"""A Schemathesis hook. It gives most requests real credentials and ids, to get past the 404s."""

import contextlib
import json
import os
import random

import schemathesis

_REAL = json.loads(os.environ["FEDGROVE_FUZZ_IDS"])
_RNG = random.Random(0)


@schemathesis.hook
def before_call(context, case, kwargs):
    as_leaf = "leaf" in (case.operation.tags or ())
    ids = _REAL["leaf" if as_leaf else "doomed" if case.method.upper() == "DELETE" else "operator"]
    case.headers["Authorization"] = f"Bearer {ids['credential']}"
    for values in (case.path_parameters, case.body):
        for name in sorted(values.keys() & ids.keys()) if isinstance(values, dict) else ():
            if _RNG.random() < 0.9:
                values[name] = _RNG.choice(ids[name])
    if isinstance(wait := (case.query or {}).get("wait"), int | float | str):
        with contextlib.suppress(ValueError, OverflowError):
            case.query["wait"] = 0.01 if 0 < float(wait) <= 25 else wait
