"""A NodePool's requirements, and the instance types that meet them."""

import operator
from dataclasses import dataclass

from agent.capacity.budget import Machine
from agent.capacity.ec2 import COLUMNS
from agent.capacity.shape import Closed, Required, anything, conform, count, meant, text, word
from agent.common.errors import UserError

_PREFIXES = ("karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-")  # the second is EKS Auto Mode's
_COLUMN_BY_KEY = {
    "node.kubernetes.io/instance-type": "type",
    "beta.kubernetes.io/instance-type": "type",
    "kubernetes.io/arch": "arch",
    "beta.kubernetes.io/arch": "arch",
} | {
    prefix + column: column for prefix in _PREFIXES for column in COLUMNS if column not in ("type", "arch", "eni-pods")
}
_COMPARISONS = {"gt": operator.gt, "lt": operator.lt, "gte": operator.ge, "lte": operator.le}
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte")
_SHAPE = Closed(key=Required(word), operator=Required(text), values=[word], minValues=anything)


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str  # in lower case, like the rest
    values: tuple[str, ...]

    @property
    def column(self) -> str | None:
        """None for a key that says nothing of the instance type, such as the zone or the capacity type."""
        return _COLUMN_BY_KEY.get(self.key)

    @property
    def is_beyond_the_table(self) -> bool:
        """It narrows the instance types, by a fact that the table lacks. Every type offers both tenancies."""
        return self.key.startswith(_PREFIXES) and not self.column and not self.key.endswith("-tenancy")

    def admits(self, machine: Machine) -> bool:
        if not self.column:
            return True
        value = machine.labels.get(self.column)
        if self.operator in _COMPARISONS:
            compare = _COMPARISONS[self.operator]
            return value is not None and value.isdecimal() and bool(compare(int(value), int(self.values[0])))
        if self.operator in ("in", "notin"):
            # Karpenter gives bare metal an empty hypervisor label, and pools select on that.
            return ((value or "") in self.values) == (self.operator == "in")
        return (value is not None or self.column == "hypervisor") == (self.operator == "exists")


def parse_requirement(written: object) -> Requirement:
    fields = conform(written, _SHAPE)
    key, name, values = fields["key"], fields["operator"], tuple(fields.get("values", ()))
    if name.lower() not in map(str.lower, _OPERATORS):
        raise UserError(f"the operator {name!r} is not one of {', '.join(_OPERATORS)}")
    requirement = Requirement(key, name.lower(), values)
    if requirement.operator == "in" and not values:
        raise UserError("the operator In needs values")
    if requirement.operator in _COMPARISONS:
        if len(values) != 1:
            raise UserError(f"the operator {name} needs exactly one value")
        count(values[0])
    if not requirement.column:
        # Any other key is a custom label, unless it is a letter or two from one of ours.
        meant(key, tuple(_COLUMN_BY_KEY))
    return requirement
