"""Sites that read a refusal's advice, and do exactly what it says and nothing else."""

import ast
import re
from dataclasses import dataclass, field

import numpy as np

from fedgrove_aggregation.bundles import field_names
from tests.support.federation import npz

_WHO = r"(?P<who>every site|site-\d(?:(?:, | and )site-\d)*)"
_WHAT = r"(?P<what>(?:(?:the columns? )?'[^']*'(?:, | and )?)+)"


@dataclass
class Site:
    name: str
    values: dict = field(default_factory=dict)
    weighting: float | None = 1.0

    @property
    def archive(self):
        return npz(weighting=self.weighting, **self.values)


def obey(advice, sites):
    """Change the sites' uploads as the text tells them to."""
    for wording, change in _ORDERS.items():
        pattern = f"[Hh]ave {_WHO} {wording.replace('FIELDS', _WHAT)}"
        for order in re.finditer(pattern, advice):
            told = [s for s in sites if order["who"] == "every site" or s.name in order["who"]]
            others = [site for site in sites if site not in told] or sites
            for name in _names(order.groupdict().get("what")):
                model = next((s.values[name] for s in others if name in s.values), None)
                for site in told:
                    change(site, name, model, order)


def _names(text):
    if text is None:
        return [None]
    plain, _, columns = text.partition("the column")
    bundled = [name for each in re.findall("'(.*?)'", columns) for name in field_names(each)]
    return [*bundled, *re.findall("'(.*?)'", plain)]


def _recast(shape=None, dtype=None):
    def change(site, name, model, order):
        old = np.asarray(site.values.get(name, model))
        new_shape = shape(model, order) if shape else old.shape
        site.values[name] = np.ones(new_shape, dtype(model, order) if dtype else old.dtype)

    return change


def _its_shape(model, _):
    return np.shape(model)


def _its_dtype(model, _):
    return np.asarray(model).dtype


_ORDERS = {
    "stop sending FIELDS": lambda site, name, *_: site.values.pop(name),
    "send FIELDS as the other sites do": _recast(_its_shape, _its_dtype),
    "send FIELDS, in the same shape and type": _recast(_its_shape, _its_dtype),
    "send FIELDS in the same shape": _recast(shape=_its_shape),
    "send FIELDS in the same type": _recast(dtype=_its_dtype),
    r"send FIELDS with shape (?P<shape>\(.*?\))": _recast(
        shape=lambda _, order: ast.literal_eval(order["shape"])
    ),
    r"send FIELDS with dtype (?P<dtype>\w+)": _recast(dtype=lambda _, order: order["dtype"]),
    "send the same value of FIELDS": lambda site, name, model, _: site.values.update({name: model}),
    "send smaller values of FIELDS": _recast(),
    "send values of FIELDS that are finite": _recast(),
    "send a positive weighting": lambda site, *_: setattr(site, "weighting", 1.0),
}


def reassigned(saved, way):
    """Return the assignments after an operator has taken a way out, as the audit entry has it."""
    chosen = {name: each["operations"][0] for each in way["choose"] for name in each["fields"]}
    merged = way["assign"] | saved | chosen
    return {name: operation for name, operation in merged.items() if name not in way["remove"]}
