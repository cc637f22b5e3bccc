"""Draws statements whose answer does not depend on the order in which an engine reads rows."""

import itertools
import re
from dataclasses import dataclass, replace

from .expressions import AGGREGATES, CONSTANTS, FORMS, OF_ANY_TYPE, TYPES
from .syntax import NOTHING, Node, listed, node, optional
from .tables import TABLES, TARGET, kinds_of

COMPARABLE = [name for name in TYPES if name != "list"]
JOINS = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]


@dataclass(frozen=True)
class Scope:
    """What an expression may name."""

    # Pairs of SQL and its type.
    columns: tuple = ()
    # Columns that tell the rows apart, if any do.
    identity: tuple = ()
    allows_subqueries: bool = False


def with_room(sort, total):
    """Beside a sum of 38 digits, DuckDB rounds other decimals to its scale. PostgreSQL does not."""
    return node("{}", total, for_duckdb="CAST({} AS DECIMAL(24, 4))" * (sort == "decimal"))


class Generator:
    def __init__(self, chance):
        self.chance = chance
        self.numbers = itertools.count(1)
        self.tables = {name: kinds_of(name) for name in TABLES if name != TARGET}

    def pick(self, options):
        return self.chance.choice(list(options))

    def maybe(self, share):
        return self.chance.random() < share

    def statement(self):
        """A statement, and whether it writes."""
        if self.maybe(0.1):
            return self.pick([self.insert, self.delete])(), True
        if self.maybe(0.06):
            source, *_ = self.using_join(0)
            return node("SELECT * FROM {}", source, kind="star"), False
        return self.query(self.types(), 2), False

    def types(self):
        return [self.pick(TYPES) for _ in range(self.chance.randint(1, 3))]

    # Expressions

    def value(self, sort, scope, depth=2):
        if sort not in TYPES:
            return Node(self.pick(CONSTANTS[sort]))
        if depth > 0 and scope.allows_subqueries and self.maybe(0.25 if sort == "bool" else 0.04):
            return self.subquery(sort, scope)
        columns = [sql for sql, own in scope.columns if own == sort]
        if depth > 0 and self.maybe(0.85 if sort == "bool" or not columns else 0.45):
            kind, forms = self.pick(
                (OF_ANY_TYPE if self.maybe(0.2) and sort != "list" else FORMS[sort]).items()
            )
            # DuckDB's `least` takes a day for more than 36 hours. PostgreSQL's agrees with ours.
            if (sort, kind) != ("span", "comparisons"):
                return self.fill(self.pick(forms), sort, kind, scope, depth - 1)
        if columns and self.maybe(0.8):
            return Node(self.pick(columns), sort=sort)
        return Node(self.pick(CONSTANTS[sort]), sort=sort, kind="long constants" * (sort == "wide"))

    def fill(self, form, sort, kind, scope, depth):
        text, _, for_duckdb = form.replace("||", "\0").partition("|")
        known = {"T": sort, "U": self.pick(COMPARABLE)}
        holes = [known.get(hole, hole) for hole in re.findall(r"<(\w+)>", text)]
        parts = [self.value(hole, scope, depth) for hole in holes]
        text = re.sub(r"<\w+>", "{}", text).replace("\0", "||")
        kind = "intervals" if "span" in holes else kind
        return node(text, *parts, sort=sort, kind=kind, for_duckdb=for_duckdb)

    def aggregate(self, sort, scope):
        forms = AGGREGATES.get(sort, []) + ["min(<T>)", "max(<T>)"]
        call = self.fill(self.pick(forms), sort, "aggregates", scope, 1)
        if scope.identity and self.maybe(0.2):
            order = listed([self.sort_key(self.column(scope)), *scope.identity])
            form = {"text": "string_agg({}, ',' ORDER BY {})", "list": "array_agg({} ORDER BY {})"}
            value = self.value("int" if sort == "list" else sort, scope, 1)
            if len(scope.identity) == 1 and sort != "list" and self.maybe(0.4):
                name = self.pick(["arg_max", "arg_min", "arg_max_null"])
                return node(
                    f"{name}({{}}, {{}})", value, *scope.identity, kind="ordered aggregates"
                )
            form = form.get(sort, "(array_agg({} ORDER BY {}))[1]")
            return node(form, value, order, kind="ordered aggregates")
        only = (
            optional(" FILTER (WHERE {})", self.value("bool", scope, 1))
            if self.maybe(0.15)
            else NOTHING
        )
        return with_room(sort, node("{}{}", call, only))

    def subquery(self, sort, outer):
        source, scope = self.table(0)
        shared = [
            (a, b)
            for a, x in scope.columns
            for b, y in outer.columns
            if x == y != "list" and "." in b
        ]
        where = optional(" WHERE {}", self.value("bool", scope, 1)) if self.maybe(0.5) else NOTHING
        kind = "subqueries"
        if shared and self.maybe(0.5):
            rest = optional(" AND {}", self.value("bool", scope, 1)) if self.maybe(0.4) else NOTHING
            where, kind = (
                node(" WHERE {} = {}{}", *self.pick(shared), rest),
                "correlated subqueries",
            )
        if shared and self.maybe(0.3):
            test = node(f" WHERE {{}} {self.pick(['<', '>=', '<>'])} {{}}", *self.pick(shared))
            rest = optional(" AND {} = {}", *self.pick(shared)) if self.maybe(0.6) else NOTHING
            where, kind = node("{}{}", test, rest), "correlated by a range"
        if scope.identity and kind != "subqueries" and self.maybe(0.4):
            return self.lookup(sort, source, scope, where, outer)
        if sort != "bool":
            return node(
                "(SELECT {} FROM {}{})",
                self.aggregate(sort, scope),
                source,
                where,
                sort=sort,
                kind=kind,
            )
        if self.maybe(0.35):
            return node(
                "({}EXISTS (SELECT 1 FROM {}{}))",
                self.value("not", scope),
                source,
                where,
                sort=sort,
                kind=kind,
            )
        own = self.pick(COMPARABLE)
        test = self.pick(["IN", "IN", "NOT IN", "NOT IN", "> ANY", "<= ALL"])
        left = self.value(own, replace(outer, allows_subqueries=False), 1)
        parts = [left, test, self.value(own, scope, 1), source, where]
        return node("({} {} (SELECT {} FROM {}{}))", *parts, sort=sort, kind=kind)

    def lookup(self, sort, source, scope, where, outer):
        named = tuple((sql, own) for sql, own in outer.columns if "." in sql)
        value = self.value(sort, Scope(scope.columns + named * self.maybe(0.3)), 1)
        rest = self.first_rows(scope, 1)
        if (keys := [sql for sql, own in named if own == "int"]) and self.maybe(0.4):
            where, rest = node(" WHERE {} = {}", *scope.identity, self.pick(keys)), NOTHING
        return node(
            "(SELECT {} FROM {}{}{})", value, source, where, rest, sort=sort, kind="lookups"
        )

    def first_rows(self, scope, count):
        order = listed([self.sort_key(self.column(scope)), *scope.identity])
        return node(f" ORDER BY {{}} LIMIT {count}{self.pick(['', '', ' OFFSET 1'])}", order)

    def lateral(self, source, scope):
        alias, name = f"l{next(self.numbers)}", f"c{next(self.numbers)}"
        join = self.pick(["CROSS JOIN {}", "LEFT JOIN {} ON true"])
        inner, own = self.table(0, [name for name in self.tables if name in TABLES])
        pairs = [(a, b) for a, x in own.columns for b, y in scope.columns if x == y != "list"]
        if pairs and self.maybe(0.6):
            sort, kind = self.pick(COMPARABLE), "lateral"
            test = node(f"{{}} {self.pick(['=', '=', '<'])} {{}}", *self.pick(pairs))
            text = f"LATERAL (SELECT {{}} AS {name} FROM {{}} WHERE {{}}{{}}) {alias}"
            right = node(text, self.value(sort, own, 1), inner, test, self.first_rows(own, 2))
        else:
            sort, kind = "int", "lateral unnest"
            right = node(f"UNNEST({{}}) {alias}({name})", self.value("list", scope, 1))
        columns = (*scope.columns, (f"{alias}.{name}", sort))
        return node("{} " + join, source, right, kind=kind), Scope(columns)

    def window(self, sort, scope):
        partition = optional("PARTITION BY {} ", self.column(scope)) if self.maybe(0.6) else NOTHING
        keys = [self.sort_key(self.column(scope))]
        is_total = scope.identity and self.maybe(0.5)
        keys += scope.identity if is_total else ()
        bounds = [
            "UNBOUNDED PRECEDING",
            "2 PRECEDING",
            "1 PRECEDING",
            "CURRENT ROW",
            "1 FOLLOWING",
            "UNBOUNDED FOLLOWING",
        ]
        first, last = (bounds[place] for place in sorted(self.chance.sample(range(len(bounds)), 2)))
        unit = "ROWS" if is_total else self.pick(["GROUPS", "RANGE"])
        if unit == "RANGE":
            own = self.pick(["int", "time"])
            keys = [self.sort_key(self.value(own, scope, 0))]
            if own == "time":
                first, last = (
                    re.sub(r"\d", r"INTERVAL '\g<0> days'", bound) for bound in (first, last)
                )
        frame = (
            optional(f" {unit} BETWEEN {first} AND {last}", kind="frames")
            if self.maybe(0.6)
            else NOTHING
        )
        forms = ["min(<T>)", "max(<T>)", *AGGREGATES.get(sort, [])[:2]]
        forms += ["rank()", "dense_rank()", "sum(<int>)"] * (sort == "int")
        if is_total:
            forms += [
                "lag(<T>)",
                "lead(<T>, 2)",
                "first_value(<T>)",
                "last_value((<T>) IGNORE NULLS)",
                "nth_value(<T>, 2)",
            ]
            forms += ["row_number()", "ntile(3)"] * (sort == "int")
        call = self.fill(self.pick(forms), sort, "windows", scope, 1)
        over = node("{} OVER ({}ORDER BY {}{})", call, partition, listed(keys), frame)
        return node("CAST({} AS BIGINT)", over) if sort == "int" else with_room(sort, over)

    def column(self, scope):
        """An expression that reads a column, since a constant would name a position."""
        for _ in range(20):
            value = self.value(self.pick(COMPARABLE), scope, self.pick([0, 0, 1]))
            if any(part.text == sql for part in value.walk() for sql, _ in scope.columns):
                return value
        sql, sort = self.pick(scope.columns)
        return Node(sql, sort=sort)

    def sort_key(self, key):
        return node(
            "{}{}{}",
            key,
            self.pick(["", " DESC"]),
            self.pick(["", "", " NULLS FIRST", " NULLS LAST"]),
        )

    # Tables

    def table(self, depth, names=None):
        alias = f"{self.pick('tuvw')}{next(self.numbers)}"
        if depth > 0 and self.maybe(0.25):
            types = self.types()
            inner = self.values(types) if self.maybe(0.2) else self.query(types, depth - 1)
            columns = {f"c{next(self.numbers)}": sort for sort in types}
            source = node(f"({{}}) {alias}({', '.join(columns)})", inner, kind="derived tables")
            return source, Scope(tuple((f"{alias}.{name}", sort) for name, sort in columns.items()))
        if depth > 0 and self.maybe(0.06):
            return self.special_table(alias)
        name = self.pick(names or self.tables)
        columns = tuple((f"{alias}.{column}", sort) for column, sort in self.tables[name].items())
        return Node(f"{name} {alias}"), Scope(columns, (f"{alias}.id",) * (name in TABLES))

    def special_table(self, alias):
        source, scope = self.table(0, ["sales"])
        first, second = (f"c{next(self.numbers)}" for _ in range(2))
        sort = self.pick(COMPARABLE)
        number, value = self.value("int", scope, 1), self.value(sort, scope, 1)
        order = listed([self.sort_key(self.column(scope)), *scope.identity])
        kind, query = self.pick(
            [
                (
                    "unnest",
                    node(
                        "SELECT unnest({}) AS a, {} AS b FROM {}",
                        self.value("list", scope, 1),
                        value,
                        source,
                    ),
                ),
                (
                    "order and limit",
                    node(
                        "SELECT {} AS a, {} AS b FROM {} ORDER BY {} LIMIT 4",
                        number,
                        value,
                        source,
                        order,
                    ),
                ),
                (
                    "distinct on",
                    node(
                        "SELECT DISTINCT ON (a) {} AS a, {} AS b FROM {} ORDER BY a, {}",
                        number,
                        value,
                        source,
                        order,
                    ),
                ),
                (
                    "recursion",
                    node(
                        f"WITH RECURSIVE r{alias}(a, b) AS "
                        "(SELECT CAST({} AS BIGINT) AS a, {} AS b FROM {} "
                        f"{self.pick(['UNION', 'UNION ALL'])} SELECT a + 4, b FROM r{alias} "
                        f"WHERE a BETWEEN -9 AND 9) SELECT * FROM r{alias}",
                        number,
                        value,
                        source,
                    ),
                ),
            ]
        )
        columns = ((f"{alias}.{first}", "int"), (f"{alias}.{second}", sort))
        return node(f"({{}}) {alias}({first}, {second})", query, kind=kind), Scope(columns)

    def values(self, types):
        rows = [
            node("({})", listed([self.value(sort, Scope(), 0) for sort in types])) for _ in range(3)
        ]
        return node("VALUES {}", listed(rows, may_shrink=True), kind="values")

    def source(self, depth):
        if self.maybe(0.17):
            return self.using_join(depth)
        source, scope = self.table(depth)
        while self.maybe(0.33) and len(scope.columns) < 25:
            right, of_right = self.table(depth)
            identity = (
                scope.identity + of_right.identity if scope.identity and of_right.identity else ()
            )
            both = Scope(scope.columns + of_right.columns, identity)
            sort = self.pick(own for _, own in of_right.columns)
            on = node(
                "{} = {}", self.value(sort, scope, self.pick([0, 1])), self.value(sort, of_right, 0)
            )
            if self.maybe(0.3):
                on = node(
                    "{}{}",
                    on,
                    optional(
                        f" {self.pick(['AND', 'AND', 'OR'])} {{}}", self.value("bool", both, 1)
                    ),
                )
            join = self.pick([*JOINS, "CROSS JOIN", "SEMI JOIN", "ANTI JOIN"])
            if join == "CROSS JOIN":
                source, scope = node("{} CROSS JOIN {}", source, right, kind="cross join"), both
            elif join in JOINS:
                source, scope = (
                    node(f"{{}} {join} {{}} ON {{}}", source, right, on, kind=join.lower()),
                    both,
                )
            else:
                text = f"{{}} %s{join} {{}} ON {{}}"
                source = node(
                    text % "LEFT ", source, right, on, kind=join.lower(), for_duckdb=text % ""
                )
        return self.lateral(source, scope) if self.maybe(0.07) else (source, scope)

    def using_join(self, depth):
        stored = [name for name in self.tables if name in TABLES]
        source, scope = self.table(0, stored)
        columns, identity, keys = scope.columns, scope.identity, {}
        names = [sql.partition(".")[2] for sql, _ in columns]
        for _ in range(self.pick([1, 1, 2])):
            right, of_right = self.table(0, stored)
            own = {sql.partition(".")[2]: sort for sql, sort in of_right.columns}
            shared = [name for name in own if names.count(name) == 1]
            if not shared:
                break
            join = self.pick(JOINS)
            if self.maybe(0.2) and len(set(names)) == len(names):
                source = node(f"{{}} NATURAL {join} {{}}", source, right, kind="using")
            else:
                shared = self.chance.sample(shared, min(len(shared), self.pick([1, 1, 2])))
                source = node(
                    f"{{}} {join} {{}} USING ({', '.join(shared)})", source, right, kind="using"
                )
            keys |= {name: own[name] for name in shared}
            names += [name for name in own if name not in shared]
            columns, identity = columns + of_right.columns, identity + of_right.identity
        bare = tuple((name, sort) for name, sort in keys.items() if names.count(name) == 1)
        return source, Scope(columns + bare * 4, identity)

    # Queries

    def query(self, types, depth):
        if depth > 0 and self.maybe(0.1):
            return self.with_cte(types, depth)
        query = self.select(types, depth)
        if depth > 0 and self.maybe(0.14):
            operator = self.pick(["UNION", "INTERSECT", "EXCEPT"]) + self.pick(["", " ALL"])
            other = self.select(types, depth - 1)
            query = node(
                f"({{}}) {operator} ({{}})", query, other, sort=f"{types}", kind="set operations"
            )
        if self.maybe(0.2):
            keys = listed([self.sort_key(str(place + 1)) for place in range(len(types))])
            limit = f"LIMIT {self.pick([1, 3, 7])}{self.pick(['', ' OFFSET 2'])}"
            query = node(
                "{}{}", query, optional(f" ORDER BY {{}} {limit}", keys, kind="order and limit")
            )
        return query

    def with_cte(self, types, depth):
        name, own = f"cte{next(self.numbers)}", self.types()
        body = self.query(own, depth - 1)
        columns = {f"c{next(self.numbers)}": sort for sort in own}
        before = self.tables
        self.tables = {name: columns} | dict(
            [self.pick(before.items()), ("sales", before["sales"])]
        )
        query = self.select(types, depth - 1)
        self.tables = before
        return node(
            f"WITH {name}({', '.join(columns)}) AS ({{}}) {{}}",
            body,
            query,
            sort=f"{types}",
            kind="ctes",
        )

    def select(self, types, depth):
        source, scope = self.source(depth)
        nested = replace(scope, allows_subqueries=depth > 0)
        where = optional(" WHERE {}", self.value("bool", nested)) if self.maybe(0.55) else NOTHING
        rest = NOTHING
        if self.maybe(0.28):
            items, rest = self.grouped(types, scope)
        elif self.maybe(0.2):
            items = [
                self.window(sort, scope) if self.maybe(0.7) else self.value(sort, scope)
                for sort in types
            ]
        else:
            items = [self.value(sort, nested if self.maybe(0.3) else scope) for sort in types]
            if scope.identity and self.maybe(0.12):
                rest = self.ranked(scope)
        items = listed(
            [node(f"{{}} AS x{place}", item) for place, item in enumerate(items)], may_shrink=True
        )
        distinct = optional("DISTINCT ", kind="distinct") if self.maybe(0.15) else NOTHING
        return node(
            "SELECT {}{} FROM {}{}{}", distinct, items, source, where, rest, sort=f"{types}"
        )

    def ranked(self, scope):
        order = listed([self.sort_key(self.column(scope)), *scope.identity])
        test = self.pick(["= 1", "<= 2", "> 1"])
        rank = self.pick(["row_number()", "rank()"])
        return optional(
            f" QUALIFY {rank} OVER (PARTITION BY {{}} ORDER BY {{}}) {test}",
            self.column(scope),
            order,
            kind="qualify",
        )

    def grouped(self, types, scope):
        keys = list(
            {
                key.sql(): key
                for key in [self.column(scope) for _ in range(self.pick([0, 1, 1, 2]))]
            }.values()
        )
        groups = Scope(
            tuple((key.sql(), key.sort) for key in keys if key.sql() == key.sql(duckdb=True))
        )
        items = []
        for sort in types:
            own = [sql for sql, other in groups.columns if other == sort]
            items.append(
                Node(self.pick(own)) if own and self.maybe(0.8) else self.aggregate(sort, scope)
            )
        rest = NOTHING
        if keys:
            form = self.pick(["{}"] * 6 + ["ROLLUP ({})", "CUBE ({})", "GROUPING SETS (({}), ())"])
            rest = node(
                f" GROUP BY {form}",
                listed(keys),
                kind="group by" if form == "{}" else "grouping sets",
            )
        if self.maybe(0.25):
            rest = node("{}{}", rest, optional(" HAVING {} > 1", self.aggregate("int", scope)))
        return items, rest

    # Writes

    def insert(self):
        kinds = kinds_of(TARGET)
        names = self.chance.sample([name for name in kinds if name != "region"], 2)
        types = [kinds[name] for name in names]
        if self.maybe(0.3):
            stored = {"wide": "number", "instant": self.pick(["time", "instant"])}
            rows = self.values([stored.get(sort, sort) for sort in types])
        elif self.maybe(0.3):
            items = [self.value(sort, Scope((("v.a", "int"), ("v.b", "double")))) for sort in types]
            rows = node(
                "SELECT {} AS x, {} AS y FROM ({}) v(a, b)", *items, self.values(["int", "double"])
            )
        else:
            rows = self.query(types, 1)
        return node(f"INSERT INTO {TARGET} ({', '.join(names)}) {{}}", rows, kind="insert")

    def delete(self):
        alias = self.pick(["", "", "gone"])
        columns = tuple(
            (f"{alias or TARGET}.{name}", sort) for name, sort in kinds_of(TARGET).items()
        )
        condition = self.value("bool", Scope(columns, allows_subqueries=True))
        return node(f"DELETE FROM {TARGET} {alias} WHERE {{}}", condition, kind="delete")
