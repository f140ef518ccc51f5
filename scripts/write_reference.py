"""Writes docs/reference.md from the docstrings. With --check it only says whether that is current.

It covers what `MODULES` export, and every class that those hand to their caller, as a result or in an attribute.
Either way it fails if one of these, or a method or property of theirs, has no docstring. A member whose docstring
starts with "Internal" is left out.
"""

import importlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
MODULES = ("nnkit", "nnkit.ops", "nnkit.tasks", "nnkit.testing", "nnkit.widgets", "nnkit.examples")
INTRODUCTION = """\
# Reference

Every public name, after `import nnkit as nk`. *Results* are the classes that nnkit makes for you.
[The glossary](glossary.md) explains the words.

`python scripts/write_reference.py` makes this page from the docstrings, so edit those.
"""


class Reference:
    """Read from the source, where an annotation may name a class that is imported only for type checking."""

    def __init__(self, package: griffe.Module) -> None:
        self.undocumented: set[str] = set()
        self._sections: dict[str, list[griffe.Object]] = {}
        self._titles: dict[str, str] = {}  # by an object's path
        for path in MODULES:
            module, prefix = package.modules_collection[path], path.replace("nnkit", "nk")
            exported = {name: _exported(module, name) for name in sorted(map(str, module.exports), key=str.lower)}
            new = {name: one for name, one in exported.items() if not one.is_module and one.path not in self._titles}
            self._titles |= {one.path: f"{prefix}.{name}" for name, one in new.items()}
            self._sections[prefix] = list(new.values())
        self._sections["Results"] = sorted(self._find_results(), key=lambda kind: kind.name)

    def page(self) -> str:
        index = "".join(
            f"| [{title}](#{_anchor(title)}) | {', '.join(map(self._link, things))} |\n"
            for title, things in self._sections.items()
        )
        parts = [INTRODUCTION, f"| Section | Names |\n|---|---|\n{index}"]
        for title, things in self._sections.items():
            parts += [f"## {title}\n", *(f"{part}\n" for thing in things for part in self._entry(thing) if part)]
        return "\n".join(parts)

    def _find_results(self) -> Iterator[griffe.Class]:
        pending = [thing for things in self._sections.values() for thing in things]
        while pending:
            thing = pending.pop()
            if thing.is_class:
                pending += _members(thing)
                continue
            for kind in _type_of(thing):
                if isinstance(kind, griffe.Class) and kind.path not in self._titles:
                    self._titles[kind.path] = kind.name
                    pending.append(kind)
                    yield kind

    def _entry(self, thing: griffe.Object) -> Iterator[str]:
        title = self._titles[thing.path]
        yield f"### {title}"
        if thing.is_attribute:
            yield f"The one {self._type(thing)} of the process."
        elif thing.is_function:
            yield f"`{title}({_parameters(thing)})`{self._result(thing)}"
            yield from (self._docstring(thing), _choices(thing))
        else:
            yield from self._class_entry(thing, title)

    def _class_entry(self, kind: griffe.Class, title: str) -> Iterator[str]:
        text, bases = self._docstring(kind), [base for base in kind.mro() if base.path in self._titles]
        is_made_by_users = "." in title and "__init__" in kind.all_members and not text.startswith("Made by")
        if is_made_by_users:
            yield f"`{title}({_parameters(kind)})`"
        yield text
        if _is_operator(kind):
            shared = (base for base in kind.mro() if base.path not in self._titles and base.module is kind.module)
            yield from (base.docstring.value for base in shared if base.docstring)
            yield f"It is applied to `({_parameters(_defined(kind.all_members['infer']))})`. {_choices(kind)}".strip()
        elif bases:
            yield f"It has all that {self._link(bases[0])} has."
        members = [one for one in _members(kind) if not any(one in _members(base) for base in bases)]
        fields = [one for one in members if _is_field(one)]
        if unnamed := [one for one in fields if not (is_made_by_users and one.name in kind.parameters)]:
            yield f"Attributes: {', '.join(map(self._field, unnamed))}."
        yield "\n".join(self._member(one) for one in members if one not in fields)

    def _field(self, field: griffe.Attribute) -> str:
        is_ours = any(isinstance(part, griffe.Class) for part in _type_of(field))
        return f"`{field.name}` ({self._type(field)})" if is_ours else f"`{field.name}`"

    def _member(self, member: griffe.Object) -> str:
        owner = member.parent.name if "classmethod" in member.labels else ""
        call = f"({_parameters(member)})" if member.is_function else ""
        text = re.sub(r"\n(?=.)", "\n  ", f"{self._docstring(member)} {_choices(member)}".strip())
        return f"- `{owner}.{member.name}{call}`{self._result(member)}: {text}"

    def _docstring(self, thing: griffe.Object) -> str:
        if not thing.docstring:
            self.undocumented.add(thing.path)
            return ""
        text = "\n\n".join(map(_section_text, thing.docstring.parse("google", warnings=False)))
        return "\n\n".join([text, *_tables_named_in(text, thing.module)])

    def _result(self, thing: griffe.Object) -> str:
        return "" if (result := self._type(thing)) in ("", "None", "Any") else f" → {result}"

    def _type(self, thing: griffe.Object) -> str:
        return "".join(
            self._link(part) if isinstance(part, griffe.Class) else part.replace("[", "\\[") for part in _type_of(thing)
        )

    def _link(self, thing: griffe.Object) -> str:
        return f"[{thing.name}](#{_anchor(self._titles[thing.path])})"


def _exported(module: griffe.Module, name: str) -> griffe.Object:
    """Follows the imports, since `nk.limits` is an object and not the submodule of that name."""
    origin, _, original = module.imports.get(name, "").rpartition(".")
    return module[name] if origin in ("", module.path) else _exported(module.modules_collection[origin], original)


def _defined(thing: griffe.Object | griffe.Alias) -> griffe.Object:
    return thing.final_target if thing.is_alias else thing


def _is_operator(kind: griffe.Class) -> bool:
    return any(base.name == "Operator" for base in kind.mro())


def _is_field(member: griffe.Object) -> bool:
    """Those need no docstring, since their class's tells of them."""
    return member.is_attribute and "property" not in member.labels and not member.docstring


def _members(kind: griffe.Class) -> list[griffe.Object]:
    """An empty list for an operator, whose methods only nnkit calls, and for a class that says the same."""
    if any(one.docstring and "members are internal" in one.docstring.value for one in (kind, *kind.mro())):
        return []
    members = [_defined(member) for name, member in kind.all_members.items() if not name.startswith("_")]
    members = [member for member in members if not (member.docstring and member.docstring.value.startswith("Internal"))]
    return [] if _is_operator(kind) else sorted(members, key=lambda member: (member.is_function, member.name))


def _type_of(thing: griffe.Object) -> list[str | griffe.Class]:
    """A function's return annotation, or an attribute's annotation or, for a module's, the class that made it."""
    maker = getattr(thing.value, "function", None) if thing.is_attribute and thing.parent.is_module else None
    return list(_spelt_out(thing.annotation or maker or "", thing))


def _spelt_out(expression: str | griffe.Expr, near: griffe.Object) -> Iterator[str | griffe.Class]:
    """Its text in pieces, with nnkit's classes as objects, and with each of nnkit's aliases and constants expanded."""
    for part in expression.iterate(flat=True) if isinstance(expression, griffe.Expr) else [expression]:
        is_ours = isinstance(part, griffe.ExprName) and part.canonical_path.startswith("nnkit.")
        named = _defined(near.modules_collection[part.canonical_path]) if is_ours else None
        if named is not None and named.is_attribute and "TypeVar" not in str(named.value):
            yield from _spelt_out(named.value, near)
        else:
            yield named if isinstance(named, griffe.Class) and not named.name.startswith("_") else str(part)


def _as_text(expression: str | griffe.Expr, near: griffe.Object) -> str:
    return "".join(getattr(part, "name", part) for part in _spelt_out(expression, near))


def _parameters(thing: griffe.Object) -> str:
    """As they are called: with their defaults, and without annotations."""
    kinds, words = griffe.ParameterKind, []
    for one in thing.parameters:
        if one.kind is kinds.keyword_only and not any(word.startswith("*") for word in words):
            words.append("*")
        if stars := {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(one.kind):
            words.append(stars + one.name)
        elif one.name not in ("self", "cls"):
            words.append(one.name if one.required else f"{one.name}={_as_text(one.default, thing)}")
    return ", ".join(words)


def _choices(thing: griffe.Object) -> str:
    """The values of each parameter that is annotated with a `Literal`."""
    annotations = {one.name: _as_text(one.annotation or "", thing) for one in getattr(thing, "parameters", ())}
    literals = {name: re.search(r"Literal\[(.*?)\]", annotation) for name, annotation in annotations.items()}
    return " ".join(f"`{name}` may be {found[1]}." for name, found in literals.items() if found)


def _tables_named_in(text: str, module: griffe.Module) -> Iterator[str]:
    """A docstring may say that something is a key of a table in its module, which this page's reader cannot see."""
    for name in dict.fromkeys(re.findall(r"`([A-Z_]+)`", text)):
        if name in module.members:
            yield f"`{name}` has {', '.join(map(repr, getattr(importlib.import_module(module.path), name)))}."


def _section_text(section: griffe.DocstringSection) -> str:
    if isinstance(section.value, str):
        return section.value
    rows = (f"| `{one.name}` | {' '.join(one.description.split())} |" for one in section.value)
    return "\n".join(["| Name | Meaning |", "|---|---|", *rows])


def _anchor(title: str) -> str:
    return title.lower().replace(".", "")


def main() -> int:
    reference = Reference(griffe.load(ROOT / "nnkit", allow_inspection=False))
    page, faults = reference.page(), [f"No docstring: {path}" for path in sorted(reference.undocumented)]
    if "--check" not in sys.argv:
        PAGE.write_text(page, encoding="utf-8")
    elif page != PAGE.read_text(encoding="utf-8"):
        faults.append("docs/reference.md is out of date: run scripts/write_reference.py")
    print(*faults, sep="\n", end="")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
