//! Random SQL. Every relation has the columns `a`, `b`, `p` and `q`, to trap any use of names.

use rand::prelude::*;

pub(super) const TABLES: [(&str, usize); 5] =
    [("t0", 1), ("t1", 2), ("t2", 1), ("d0", 0), ("d1", 0)];

pub(super) struct Queries<'a>(pub(super) &'a mut StdRng);

impl Queries<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(self.0).unwrap()
    }

    /// Partition columns are the likeliest.
    fn column(&mut self, table: &str) -> String {
        format!(
            "{table}.{}",
            self.pick(&["q", "q", "q", "q", "p", "p", "a", "b"])
        )
    }

    fn value(&mut self, table: &str) -> String {
        let (column, n) = (self.column(table), self.0.random_range(1..4));
        match self.0.random_range(0..16) {
            0 => format!("{column} + {n}"),
            1 => format!("{column} % {n}"),
            2 => format!("coalesce({column}, {n})"),
            3 => format!("{column} + {}", self.column(table)),
            4 => format!(
                "CASE WHEN {column} IS NULL THEN {n} WHEN {column} > {n} THEN NULL ELSE 0 END"
            ),
            5 => format!("CAST({column} AS INT)"),
            6 if n == 1 => "2".to_owned(),
            _ => column,
        }
    }

    fn filter(&mut self) -> String {
        let (value, n) = (self.value("x"), self.0.random_range(0..5));
        let (table, _) = self.pick(&TABLES);
        let (sign, extreme) = (self.pick(&["=", "<", ">="]), self.pick(&["min", "max"]));
        match self.0.random_range(0..8) {
            0 => format!("{value} IS NULL OR {} = {n}", self.column("x")),
            1 => format!("{value} IN ({n}, 2)"),
            2 | 3 => format!(
                "{value} {sign} (SELECT {extreme}({}) FROM {table} s)",
                self.column("s")
            ),
            _ => format!("{value} {sign} {n}"),
        }
    }

    fn condition(&mut self) -> String {
        let (l, r) = (self.value("l"), self.value("r"));
        match self.0.random_range(0..16) {
            0 | 1 => format!("({l} IS NOT DISTINCT FROM {r})"),
            2 => format!("{l} {} {r}", self.pick(&["<", "<=", ">", ">="])),
            3 => format!("{l} BETWEEN {r} AND {r} + 1"),
            4 => format!("({} OR {})", self.condition(), self.condition()),
            5..=7 => format!("{} AND {}", self.condition(), self.condition()),
            8 => format!("CAST({l} AS VARCHAR) = CAST({r} AS VARCHAR)"),
            _ => format!("{l} = {r}"),
        }
    }

    /// A query with this many joins.
    pub(super) fn relation(&mut self, joins: usize) -> String {
        let mut sql = match joins {
            0 => format!("SELECT * FROM {}", self.pick(&TABLES).0),
            _ => self.join(joins),
        };
        while self.0.random_bool(0.4) {
            sql = self.wrap(&sql);
        }
        sql
    }

    fn join(&mut self, joins: usize) -> String {
        let on_left = self.0.random_range(0..joins);
        let (l, r) = (self.relation(on_left), self.relation(joins - 1 - on_left));
        let (on, not) = (self.condition(), self.pick(&["", "NOT"]));
        match self.0.random_range(0..14) {
            0 => format!(
                "SELECT * FROM ({l}) l WHERE {not} EXISTS (SELECT 1 FROM ({r}) r WHERE {on})"
            ),
            1 => format!(
                "SELECT * FROM ({l}) l WHERE l.a = 1 OR {not} EXISTS (SELECT 1 FROM ({r}) r WHERE {on})"
            ),
            2 => format!(
                "SELECT * FROM ({l}) l WHERE {} {not} IN (SELECT {} FROM ({r}) r)",
                self.column("l"),
                self.column("r")
            ),
            3 => format!(
                "SELECT 0 AS a, 0 AS b, p, q FROM (SELECT p, q FROM ({l}) {} SELECT p, q FROM ({r}))",
                self.pick(&["INTERSECT", "EXCEPT"])
            ),
            4 => format!(
                "SELECT r.* FROM ({l}) l RIGHT {} JOIN ({r}) r ON {on}",
                self.pick(&["SEMI", "ANTI"])
            ),
            _ => {
                let kind = self.pick(&["INNER", "INNER", "INNER", "LEFT", "RIGHT", "FULL"]);
                let [p, q] = [(); 2].map(|()| {
                    let side = self.pick(&["l", "r"]);
                    self.column(side)
                });
                format!(
                    "SELECT l.a AS a, r.b AS b, {p} AS p, {q} AS q FROM ({l}) l {kind} JOIN ({r}) r ON {on}"
                )
            }
        }
    }

    fn wrap(&mut self, sql: &str) -> String {
        let from = format!("FROM ({sql}) x");
        match self.0.random_range(0..13) {
            8 => format!("SELECT count(*) AS a, min(b) AS b, max(p) AS p, 2 AS q {from}"),
            0 => format!(
                "SELECT x.b AS a, x.a AS b, {} AS p, {} + 0 AS q {from}",
                self.column("x"),
                self.value("x")
            ),
            1 => format!("SELECT count(*) AS a, sum(b) AS b, max(p) AS p, q {from} GROUP BY q"),
            2 => format!(
                "SELECT count(*) AS a, min(b) AS b, p, q {from} GROUP BY {}",
                self.pick(&["p, q", "ROLLUP (p, q)"])
            ),
            3 => format!(
                "SELECT * {from} UNION {} SELECT * FROM {}",
                self.pick(&["ALL", ""]),
                self.pick(&TABLES).0
            ),
            4 => format!(
                "SELECT count(*) OVER (PARTITION BY {}) AS a, b, p, q {from}",
                self.column("x")
            ),
            5 => format!(
                "SELECT CAST(rank() OVER (PARTITION BY {} ORDER BY a) AS BIGINT) AS a, b, p, q {from}",
                self.column("x")
            ),
            6 => format!(
                "SELECT * {from} ORDER BY a, b, p, q LIMIT 4 OFFSET {}",
                self.pick(&[0, 1])
            ),
            7 => format!("SELECT min(q) AS a, max(p) AS b, min(p) AS p, max(q) AS q {from}"),
            _ => format!("SELECT * {from} WHERE {}", self.filter()),
        }
    }
}
