//! Random SQL. Every relation has the columns `a`, `b`, `p` and `q`, to trap any use of names.

use rand::prelude::*;

pub(super) const TABLES: [(&str, usize); 5] =
    [("t0", 1), ("t1", 2), ("t2", 1), ("d0", 0), ("d1", 0)];

/// A script: views to make, then a query that may use the parameter `$1`.
pub(super) struct Script {
    pub(super) views: Vec<String>,
    pub(super) query: String,
    pub(super) parameter: Option<i64>,
}

pub(super) fn script(rng: &mut StdRng) -> Script {
    let joins = *[0, 1, 1, 2, 2, 3, 3, 4].choose(rng).unwrap();
    let mut queries = Queries(rng, vec![]);
    let mut query = queries.relation(joins);
    if joins == 0 {
        query = queries.wrap(&query);
    }
    let Queries(rng, views) = queries;
    Script {
        views,
        query,
        parameter: rng.random_bool(0.6).then(|| rng.random_range(0..5)),
    }
}

/// The source of chance, and the views so far.
struct Queries<'a>(&'a mut StdRng, Vec<String>);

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

    fn constant(&mut self) -> &'static str {
        self.pick(&["0", "1", "3", "NULL", "CAST(NULL AS BIGINT)", "$1", "$1"])
    }

    fn order(&mut self, columns: &[&str]) -> String {
        let directions = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"];
        let keys = columns
            .iter()
            .map(|column| format!("{column} {}", self.pick(&directions)));
        Vec::from_iter(keys).join(", ")
    }

    fn filter(&mut self) -> String {
        let (value, n) = (self.value("x"), self.0.random_range(0..5));
        let (table, _) = self.pick(&TABLES);
        let (sign, extreme) = (self.pick(&["=", "<", ">="]), self.pick(&["min", "max"]));
        let constant = self.constant();
        match self.0.random_range(0..14) {
            8 => format!("{value} NOT IN ({n}, {constant})"),
            9 => format!("{value} {sign} {constant}"),
            10 => format!(
                "({}) {} ({})",
                self.filter(),
                self.pick(&["AND", "OR"]),
                self.filter()
            ),
            // After a union with literal columns, each branch folds this in another way.
            11 => format!("(x.a = {constant} AND {value} = {n}) OR (x.a = 7 AND x.q = 1)"),
            12 => format!(
                "{value} = {n} AND {}",
                self.pick(&["NULL", "false", "true", "$1 > 1"])
            ),
            13 => format!("{value} BETWEEN {constant} AND {n}"),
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
            9 => format!(
                "struct({l}, {}) = struct({r}, {})",
                self.column("l"),
                self.column("r")
            ),
            _ => format!("{l} = {r}"),
        }
    }

    /// A query with this many joins.
    fn relation(&mut self, joins: usize) -> String {
        let mut sql = match joins {
            0 => format!("SELECT * FROM {}", self.pick(&TABLES).0),
            _ => self.join(joins),
        };
        while self.0.random_bool(0.4) {
            sql = self.wrap(&sql);
        }
        if self.0.random_bool(0.1) && !sql.contains('$') {
            let name = format!("v{}", self.1.len());
            self.1
                .push(format!("CREATE OR REPLACE VIEW {name} AS {sql}"));
            return format!("SELECT * FROM {name}");
        }
        sql
    }

    fn join(&mut self, joins: usize) -> String {
        let on_left = self.0.random_range(0..joins);
        let (l, r) = (self.relation(on_left), self.relation(joins - 1 - on_left));
        let (on, not) = (self.condition(), self.pick(&["", "NOT"]));
        match self.0.random_range(0..18) {
            // Rows that tie in time are alike in all that is selected of them.
            14 | 15 => {
                let (key, time) = self.pick(&[("q", "a"), ("q", "p"), ("p", "q"), ("b", "q")]);
                let (sign, left_time) = (self.pick(&["<", "<=", ">", ">="]), self.column("l"));
                let on = match self.0.random_bool(0.8) {
                    true => format!("ON {} = r.{key}", self.column("l")),
                    false => String::new(),
                };
                let key = if on.is_empty() { time } else { key };
                let q = self.pick(&["l.q", &format!("r.{key}")]).to_owned();
                format!(
                    "SELECT l.a AS a, r.{time} AS b, l.p AS p, {q} AS q FROM ({l}) l
                     ASOF JOIN ({r}) r MATCH_CONDITION ({left_time} {sign} r.{time}) {on}"
                )
            }
            16 => {
                let name = format!("m{}", self.0.random::<u16>());
                format!(
                    "SELECT * FROM (WITH {name} AS MATERIALIZED ({l}) SELECT l.a AS a, r.b AS b, l.p AS p, r.q AS q
                     FROM {name} l JOIN ({r}) r ON {on} UNION ALL SELECT * FROM {name} x WHERE {})",
                    self.filter()
                )
            }
            17 => format!(
                "SELECT * FROM ({l}) l WHERE {} {} {not} IN (SELECT {} FROM ({r}) r {})",
                self.pick(&["", "l.a = 1 OR"]),
                self.column("l"),
                self.column("r"),
                self.pick(&["", "WHERE l.q = r.q"])
            ),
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
        match self.0.random_range(0..24) {
            9 => format!(
                "SELECT 0 AS a, b, p, q {from} UNION ALL SELECT {}, b, {}, q FROM {}",
                self.pick(&["1", "3", "CAST(NULL AS BIGINT)"]),
                self.pick(&["p", "2"]),
                self.pick(&TABLES).0
            ),
            10 => {
                let columns = self.pick(&[
                    ["q", "a", "b", "p"],
                    ["p", "q", "a", "b"],
                    ["q", "p", "b", "a"],
                ]);
                format!(
                    "SELECT * {from} ORDER BY {} LIMIT {}",
                    self.order(&columns),
                    self.pick(&[1, 3])
                )
            }
            11 => format!(
                "SELECT 0 AS a, 1 AS b, q AS p, q FROM (SELECT {} q {from} ORDER BY {} LIMIT 2)",
                self.pick(&["", "DISTINCT"]),
                self.order(&["q"])
            ),
            16 => format!(
                "SELECT * FROM (SELECT 2 AS a, b, p, q {from} UNION ALL SELECT 1, b, p, q FROM {}) ORDER BY {} LIMIT 3",
                self.pick(&TABLES).0,
                {
                    let columns = self.pick(&[["a", "q", "p", "b"], ["q", "p", "a", "b"]]);
                    self.order(&columns)
                }
            ),
            12 => format!("SELECT 0 AS a, 1 AS b, p, q FROM (SELECT DISTINCT p, q {from})"),
            13 => format!("SELECT min(q) AS a, 1 AS b, p, max(q) AS q {from} GROUP BY p"),
            14 => format!("SELECT DISTINCT ON (q) a, b, p, q {from} ORDER BY q, a, b, p"),
            15 => format!(
                "SELECT count(*) OVER (PARTITION BY {} % 2) AS a, b, p, q {from}",
                self.column("x")
            ),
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
