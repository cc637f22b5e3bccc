//! What a plan has done: a tree for `EXPLAIN ANALYZE` that fits a terminal, and totals for a summary.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_dpp::PruningReport;
use indicatif::HumanCount;

type Plan = Arc<dyn ExecutionPlan>;

const WIDTH: usize = 100;
/// The last columns of a line, which hold the rows and the time.
const FIGURES: usize = 26;
/// Deeper nodes are indented no further.
const MAX_INDENT: usize = 40;

/// Nodes that only pass rows on.
const PLUMBING: [&str; 6] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortPreservingMergeExec",
    "BufferExec",
];
/// The parts of a node's description that tell a reader what it is.
const TELLING: [&str; 12] = [
    "deferred_scan",
    "table",
    "join_type",
    "on",
    "filter",
    "gby",
    "aggr",
    "expr",
    "wdw",
    "fetch",
    "id",
    "keys",
];

/// The metrics that are shown unless they are zero.
const COUNTS: &str = "keys_collected rows_buffered max_event_size_hit max_data_size_hit memory_limit_hit directories_kept \
    directories_seen listings files_selected files_skipped row_groups_skipped bytes_skipped bytes_read rows_dropped_by_keys";

/// The sum of a metric over all nodes.
pub(crate) fn total(plan: &Plan, metric: fn(&Plan) -> usize) -> usize {
    metric(plan)
        + plan
            .children()
            .into_iter()
            .map(|child| total(child, metric))
            .sum::<usize>()
}

pub(crate) fn metric(node: &Plan, name: &str) -> usize {
    node.metrics()
        .and_then(|metrics| metrics.sum_by_name(name))
        .map_or(0, |value| value.as_usize())
}

/// Only this crate's scans have the first metric, and every Parquet scan has the second.
pub(crate) fn bytes_read(node: &Plan) -> usize {
    metric(node, "bytes_read").max(metric(node, "bytes_scanned"))
}

pub(crate) fn bytes_spilled(node: &Plan) -> usize {
    node.metrics()
        .and_then(|metrics| metrics.spilled_bytes())
        .unwrap_or(0)
}

/// The tree of a `plan` that has run, if it is that of a plain `EXPLAIN ANALYZE`.
pub(crate) fn tree(plan: &Plan) -> Option<String> {
    let analysis = plan
        .downcast_ref::<AnalyzeExec>()
        .filter(|analysis| !analysis.verbose())?;
    let mut lines = vec![];
    draw(analysis.input(), ("", ""), &mut lines);
    Some(lines.join("\n"))
}

/// `first` stands before the node's own line, and `rest` before all lines below it.
fn draw(node: &Plan, (first, rest): (&str, &str), lines: &mut Vec<String>) {
    let children = node.children();
    if let ([only], true) = (&children[..], PLUMBING.contains(&node.name())) {
        return draw(only, (first, rest), lines);
    }
    let metrics = node.metrics().unwrap_or_default();
    let rows = metrics.output_rows().map_or(String::new(), |rows| {
        format!("{} rows", HumanCount(rows as u64))
    });
    let time = metrics.elapsed_compute().map_or(String::new(), |time| {
        format!("{:.1?}", Duration::from_nanos(time as u64))
    });
    let description = displayable(node.as_ref()).one_line().to_string();
    let (label, room) = (
        format!("{first}{}", label(node, &description)),
        WIDTH - FIGURES,
    );
    lines.push(
        format!("{:room$}{rows:>17}{time:>9}", shortened(&label, room))
            .trim_end()
            .to_owned(),
    );

    let margin = format!("{rest}{}", if children.is_empty() { "  " } else { "│ " });
    for note in notes(node, &description) {
        let pieces = wrapped(&note, WIDTH - margin.chars().count());
        lines.extend(pieces.iter().map(|piece| format!("{margin}{piece}")));
    }
    for (at, child) in children.iter().enumerate() {
        let (own, below) = match at + 1 == children.len() {
            _ if rest.chars().count() >= MAX_INDENT => ("└", ""),
            true => ("└ ", "  "),
            false => ("├ ", "│ "),
        };
        draw(
            child,
            (&format!("{rest}{own}"), &format!("{rest}{below}")),
            lines,
        );
    }
}

/// The parts of a `description` such as `Name: a=[x, y], b=1`, between the commas that are in no brackets.
fn parts(description: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth == 0
    };
    description.split_once(": ").map_or(vec![], |(_, rest)| {
        rest.split(is_separator).map(str::trim).collect()
    })
}

fn label(node: &Plan, description: &str) -> String {
    let words = parts(description)
        .into_iter()
        .filter_map(|part| match part.split_once('=') {
            Some(("deferred_scan", path)) => path.trim_end_matches('/').rsplit('/').next(),
            Some(("mode", mode @ "Partial")) => Some(mode),
            Some((key, value))
                if key
                    .chars()
                    .all(|letter| letter.is_ascii_lowercase() || letter == '_') =>
            {
                (TELLING.contains(&key) && value != "[]").then_some(value)
            }
            _ => Some(part),
        });
    let name = description
        .split([':', '\n'])
        .next()
        .unwrap_or(node.name())
        .trim_end_matches("Exec");
    let label = Vec::from_iter(
        [name.replace("DataSource", "Scan").as_str()]
            .into_iter()
            .chain(words),
    )
    .join(" ");
    // A column is followed by its place, as in `day@2`.
    let mut pieces = label.split('@');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |label, piece| {
        label + piece.trim_start_matches(|letter: char| letter.is_ascii_digit())
    })
}

fn notes(node: &Plan, description: &str) -> Vec<String> {
    let filters = parts(description)
        .into_iter()
        .filter(|part| part.starts_with("pruned_by=") || part.starts_with("rows_filtered_by="));
    let mut notes = Vec::from_iter(filters.map(str::to_owned));
    let counts = COUNTS
        .split(' ')
        .map(|name| (name, metric(node, name)))
        .chain([("bytes_spilled", bytes_spilled(node))]);
    let is_shown = |(name, count): &(&str, usize)| {
        *count > 0 || *name == "directories_kept" && metric(node, "directories_seen") > 0
    };
    let counts = Vec::from_iter(
        counts
            .filter(is_shown)
            .map(|(name, count)| format!("{name}={count}")),
    );
    notes.extend((!counts.is_empty()).then(|| counts.join(", ")));
    if node.children().is_empty() {
        let reasons = PruningReport::of(node)
            .tables
            .into_iter()
            .flat_map(|table| table.not_pruned);
        notes.extend(reasons.map(|reason| format!("not pruned by {reason}")));
    }
    notes
}

/// `text` in lines of at most `room` characters.
fn wrapped(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = vec![];
    for word in text.split(' ') {
        match lines
            .last_mut()
            .filter(|line| line.chars().count() + word.chars().count() < room)
        {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(shortened(word, room)),
        }
    }
    lines
}

fn shortened(text: &str, room: usize) -> String {
    match text.chars().count() > room {
        true => text.chars().take(room - 1).chain(['…']).collect(),
        false => text.to_owned(),
    }
}
