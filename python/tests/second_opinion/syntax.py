"""SQL text as a tree, which can be written for either engine and made smaller."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Node:
    """`text` has a `{}` for each of its `parts`."""

    text: str
    parts: tuple = ()
    # A node can stand in for another of its sort: a type of value, or "query".
    sort: str = ""
    # The feature that it exercises, for the report.
    kind: str = ""
    # DuckDB's spelling, where one of the manual's conventions needs another.
    for_duckdb: str = ""
    is_optional: bool = False

    def sql(self, duckdb=False):
        text = duckdb and self.for_duckdb or self.text
        return text.format(*(part.sql(duckdb) for part in self.parts)) if self.parts else text

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def kinds(self):
        return {node.kind for node in self.walk() if node.kind}

    def smaller(self):
        """This tree with one clause left out, or one node replaced by a node inside it."""
        if self.is_optional:
            yield NOTHING
        if self.sort and self.parts:
            yield from (node for node in self.walk() if node.sort == self.sort and node is not self)
            if self.sort == "bool":
                yield Node("true")
        for place, part in enumerate(self.parts):
            for less in part.smaller():
                yield replace(self, parts=(*self.parts[:place], less, *self.parts[place + 1 :]))


NOTHING = Node("")


def node(text, *parts, **details):
    parts = tuple(Node(part) if isinstance(part, str) else part for part in parts)
    return Node(text, parts, **details)


def optional(text, *parts, kind=""):
    return node(text, *parts, kind=kind, is_optional=True)


def listed(parts, may_shrink=False):
    first, *rest = parts
    rest = [node(", {}", part, is_optional=may_shrink) for part in rest]
    return node("{}" * len(parts), first, *rest)


def shrink(tree, still_differs):
    while less := next(filter(still_differs, tree.smaller()), None):
        tree = less
    return tree
