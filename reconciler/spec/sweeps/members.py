"""One written task to the models of its members."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from reconciler.spec.desired import Sweep
from reconciler.spec.fields.base import Invalid, Where, WrittenMapping, did_you_mean, shown
from reconciler.spec.parse.documents import Finding, Source, validate, warning
from reconciler.spec.runs import Task
from reconciler.spec.sweeps.hints import matrix_hints
from reconciler.spec.sweeps.matrix import Matrix, TooLarge, Values, read_matrix
from reconciler.spec.sweeps.names import member_name
from reconciler.spec.sweeps.templates import Template, Use, varying_fields

_MOST_AT_ONE_PLACE = 5
_MOST_VALUES_SHOWN = 8


def _finding(error: Invalid, *where: str) -> Finding:
    return Finding((*where, *error.where), str(error), "limit" if isinstance(error, TooLarge) else "invalid")


def described(values: Values) -> str:
    pairs = [f"{key}={shown(value)}" for key, value in values.items()]
    return ", ".join(pairs[:_MOST_VALUES_SHOWN] + ["..."] * (len(pairs) > _MOST_VALUES_SHOWN))


@dataclass(slots=True)
class Expansion:
    """A sweep while it is loaded. With a fault in its matrix, it has no members."""

    name: str
    source: Source
    members: dict[str, Values] = field(default_factory=dict)
    max_parallel: int | None = None
    template: Template | None = None
    _findings: list[Finding] = field(default_factory=list)
    _of_members: dict[tuple[Where, str], dict[Finding, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, source: Source) -> "Expansion":
        expansion = cls(name, source)
        try:
            matrix = read_matrix(source.fields["matrix"])
        except Invalid as error:
            expansion._findings.append(_finding(error, "matrix"))
        else:
            expansion._findings += (one._replace(where=("matrix", *one.where)) for one in matrix.warnings)
            expansion._read(matrix)
        return expansion

    def _read(self, matrix: Matrix) -> None:
        for values in matrix.members:
            if (other := self.members.setdefault(member_name(self.name, values), values)) is not values:
                message = f"{described(other)} and {described(values)} give one name; spell a value in another way"
                self._findings.append(Finding(("matrix",), message, "duplicate"))
        try:
            template = Template(self.source.fields)
        except Invalid as error:
            self._findings.append(_finding(error)._replace(code="interpolation"))
            return
        known = dict.fromkeys(key for values in matrix.members for key in values)
        findings = list(_check_uses(template.uses, matrix, known))
        self._findings += findings
        if all(one.severity == "warning" for one in findings):
            self.template = template
            self._findings += matrix_hints(self.source.fields, known, {use.key for use in template.uses})

    def size(self) -> int:
        """Roughly, the characters of all its members."""
        written = len(repr({key: value for key, value in self.source.fields.items() if key != "matrix"}))
        lengths: dict[str, int] = {}
        for values in self.members.values():
            for key, value in values.items():
                lengths[key] = lengths.get(key, 0) + len(value)
        filled = sum(lengths[use.key] for use in self.template.uses) if self.template else 0
        return written * len(self.members) + sum(lengths.values()) + filled

    def shared(self) -> Task | None:
        """The fields that are the same in every member, under the sweep's name."""
        fields = self.source.fields
        capped, findings = self._validated({"max_parallel": fields.get("max_parallel")})
        self.max_parallel = capped.max_parallel if capped else None
        left_out = {"matrix", "max_parallel", "name", *varying_fields(fields)}
        task, more = self._validated({key: value for key, value in fields.items() if key not in left_out})
        self._findings += [*findings, *more]
        return task

    def tasks(self, shared: Task) -> Iterator[Task]:
        """The members without fault. What two have in common is one value, so it is checked and hashed once."""
        if self.template is None:
            return
        uses = self.template.uses
        keys = {name: sorted({use.key for use in uses if use.where[0] == name}) for name in self.template.fills}
        known: dict[tuple[str | None, ...], tuple[Any, list[Finding]]] = {}
        for member, values in self.members.items():
            update: dict[str, Any] = {"name": member}
            for name, used in keys.items():
                if (choice := (name, *map(values.get, used))) not in known:
                    known[choice] = self._filled(self.template, name, values)
                update[name], findings = known[choice]
                if findings:
                    self.note(member, findings)
                    break
            else:
                yield shared.model_copy(update=update)

    def _filled(self, template: Template, name: str, values: Values) -> tuple[Any, list[Finding]]:
        try:
            task, findings = self._validated({name: template.fills[name](values)})
        except Invalid as error:
            return None, [_finding(error)]
        return getattr(task, name, None), findings

    def _validated(self, fields: Mapping[str, Any]) -> tuple[Task | None, list[Finding]]:
        return validate(Task, WrittenMapping({"name": self.name, **fields}))

    def note(self, member: str, findings: Iterable[Finding]) -> None:
        for finding in dict.fromkeys(findings):
            self._of_members.setdefault((finding.where, finding.code), {}).setdefault(finding, []).append(member)

    def findings(self) -> Iterator[Finding]:
        """What holds for all the members is said once, and anything else names the values of one."""
        yield from self._findings
        for found in self._of_members.values():
            others = {one: names for one, names in found.items() if not len(names) == len(self.members) > 1}
            yield from found.keys() - others.keys()
            is_in_all = len({name for names in others.values() for name in names}) == len(self.members)
            for finding, names in islice(others.items(), 1 if is_in_all else _MOST_AT_ONE_PLACE):
                count = len(self.members if is_in_all else names)
                more = f", and in {count - 1:,} more" if count > 1 else ""
                member = f"the member with {described(self.members[names[0]])}"
                yield finding._replace(message=f"{finding.message} (in {member}{more})")

    def sweep(self) -> Sweep:
        return Sweep(self.members, self.max_parallel)


def _check_uses(uses: Iterable[Use], matrix: Matrix, known: Collection[str]) -> Iterator[Finding]:
    lacking = {key: values for values in reversed(matrix.members) for key in matrix.listed_keys.difference(values)}
    for where, key in dict.fromkeys(uses):
        if key not in known:
            spelt = {one.lower(): one for one in known}
            advice = did_you_mean(key, known, f"its keys are {', '.join(known)}")
            advice = f"did you mean `{spelt[key.lower()]}`?" if key.lower() in spelt else advice
            yield Finding(where, f"the matrix has no `{key}`; {advice}", "unknown-reference")
        elif key in lacking and where[0] != "image" and "resources" not in where:
            member = f"`include` adds a member with {described(lacking[key])}"
            yield warning(where, f"{member}, which has no `{key}`, so nothing stands here; give it one")
