//! Queries of the shapes that the cost-based planner rewrites.

use rand::prelude::*;

use super::query::{Script, TABLES};

const COLUMNS: [&str; 4] = ["a", "b", "p", "q"];

pub(super) fn script(rng: &mut StdRng) -> Script {
    let query = match rng.random_range(0..7) {
        6 => {
            let (from, tables) = joins(rng);
            let [x, y, z] = [(); 3].map(|()| column(rng, tables));
            let (order, test) = (
                pick(rng, &["", "DESC", "NULLS FIRST"]),
                pick(rng, &["<= 2", "< 2", "= 1", "= 3", "< 1"]),
            );
            let rank = format!("rank() OVER (PARTITION BY {x} ORDER BY {y} {order}) AS n");
            format!("SELECT * FROM (SELECT {x} AS x, {z} AS z, {rank} FROM {from}) WHERE n {test}")
        }
        0 => {
            let (from, tables) = joins(rng);
            format!(
                "SELECT {} AS x, {} AS y FROM {from}",
                column(rng, tables),
                column(rng, tables)
            )
        }
        1 | 2 => grouped(rng),
        3 => {
            let (kind, key) = (
                pick(rng, &["INNER", "LEFT", "FULL"]),
                pick(rng, &["x", "y"]),
            );
            let (cte, end) = (
                grouped(rng),
                pick(
                    rng,
                    &[
                        "",
                        "WHERE l.x = 1",
                        "JOIN d0 ON d0.q = r.x",
                        "WHERE l.n >= (SELECT max(n) FROM c)",
                    ],
                ),
            );
            format!(
                "WITH c AS ({cte}) SELECT l.*, r.n AS m FROM c l {kind} JOIN c r ON l.x = r.{key} {end}"
            )
        }
        4 => {
            let cte = grouped(rng);
            format!(
                "WITH c AS ({cte}) SELECT * FROM c UNION ALL SELECT * FROM c UNION ALL SELECT * FROM ({})",
                grouped(rng)
            )
        }
        _ => {
            let (table, _) = pick(rng, &TABLES);
            let totals = (0..3).map(|at| {
                format!(
                    "(SELECT {} AS n{at} FROM {table} r0 WHERE {})",
                    function(rng, 1),
                    filter(rng, 1)
                )
            });
            let totals = Vec::from_iter(totals).join(", ");
            format!("SELECT {}{totals}", pick(rng, &["", "* FROM "]))
        }
    };
    Script {
        views: vec![],
        query,
        parameter: None,
    }
}

fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// A column of one of the first `tables`.
fn column(rng: &mut StdRng, tables: usize) -> String {
    format!("r{}.{}", rng.random_range(0..tables), pick(rng, &COLUMNS))
}

fn filter(rng: &mut StdRng, tables: usize) -> String {
    let (x, y, n) = (
        column(rng, tables),
        column(rng, tables),
        rng.random_range(0..5),
    );
    match rng.random_range(0..6) {
        0 => format!("{x} <= {y}"),
        1 => format!("({x} = {n} OR {y} IS NULL)"),
        2 => format!("{x} + 1 <> {y}"),
        3 => format!("{x} IN (1, {n})"),
        _ => format!("{x} >= {n}"),
    }
}

fn function(rng: &mut StdRng, tables: usize) -> String {
    let (x, name) = (
        column(rng, tables),
        pick(rng, &["sum", "count", "min", "max", "avg"]),
    );
    let call = match rng.random_range(0..7) {
        0 => "count(*)".to_owned(),
        1 => format!("{name}(DISTINCT {x})"),
        2 => format!("{name}({x}) FILTER (WHERE {})", filter(rng, tables)),
        3 => format!("{name}(CASE WHEN {} THEN {x} END)", filter(rng, tables)),
        _ => format!("{name}({x})"),
    };
    format!("CAST({call} AS DOUBLE)")
}

/// The joins of a `FROM`, and the number of their tables.
fn joins(rng: &mut StdRng) -> (String, usize) {
    let (mut from, tables) = (
        format!("{} r0", pick(rng, &TABLES).0),
        pick(rng, &[1, 2, 2, 3, 3, 4, 5]),
    );
    for at in 1..tables {
        let key = |rng: &mut StdRng| format!("{} = r{at}.{}", column(rng, at), pick(rng, &COLUMNS));
        let on = match rng.random_range(0..8) {
            0 => format!("{} AND {}", key(rng), key(rng)),
            1 | 2 => format!("{} AND {}", key(rng), filter(rng, at + 1)),
            3 => format!("({})", key(rng).replace('=', "IS NOT DISTINCT FROM")),
            _ => key(rng),
        };
        let kind = if rng.random_bool(0.15) {
            "LEFT"
        } else {
            "INNER"
        };
        from += &format!(" {kind} JOIN {} r{at} ON {on}", pick(rng, &TABLES).0);
    }
    match rng.random_range(0..10) {
        0..3 => from += &format!(" WHERE {}", filter(rng, tables)),
        3..6 => {
            from += &format!(
                " WHERE {} IN (SELECT q FROM {})",
                column(rng, tables),
                pick(rng, &TABLES).0
            )
        }
        _ => {}
    }
    (from, tables)
}

/// It has the keys `x` and `y`, and the results `n` and `o`.
fn grouped(rng: &mut StdRng) -> String {
    let (from, tables) = joins(rng);
    let x = column(rng, tables);
    let y = std::iter::repeat_with(|| column(rng, tables))
        .find(|y| *y != x)
        .unwrap();
    let by = match rng.random_range(0..7) {
        0 => format!("ROLLUP ({x}, {y})"),
        1 => format!("CUBE ({x}, {y})"),
        2 => format!("{x}, ROLLUP ({y})"),
        _ => format!("{x}, {y}"),
    };
    let other = match by.contains('(') && rng.random() {
        true => format!("CAST(grouping({x}, {y}) AS DOUBLE)"),
        false => function(rng, 1),
    };
    format!(
        "SELECT {x} AS x, {y} AS y, {} AS n, {other} AS o FROM {from} GROUP BY {by}",
        function(rng, tables)
    )
}
