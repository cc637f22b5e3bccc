//! Readers and writers whose requests interleave by a seed, with crashes, against a model.
//!
//! After each request that writes, everyone waits while an observer reads the table. That is also what
//! a kill at this step would leave. Each change that it sees must be the whole effect of one statement,
//! and what a reader returns must be one state of the whole table that the observer saw meanwhile. On S3, requests also
//! arrive late or twice. Now and then the table is copied, and the copy must read right or name a manifest.
//!
//! `DPP_SCHEDULES` sets the number of schedules on each store, and `DPP_SEED` the first.

mod gate;
mod statement;

use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_dpp::SessionContextExt;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::support::files::{paths, sorted_rows};
use crate::support::s3::S3Server;
use crate::support::{in_time, rows, run_learning, try_rows};
use gate::{Fate, Gate, Request};
use statement::{Rows, Statement, in_partition};

/// One partition has two spellings and a subfolder, and the third does not exist yet.
const FILES: [&str; 6] = ["p=01/a", "p=1/b", "p=1/z", "p=1/sub/c", "p=2/d", "p=2/z"];

struct Actor {
    statement: Statement,
    ctx: SessionContext,
    running: Option<JoinHandle<Result<Vec<String>>>>,
    /// The newest of the table's states when it began.
    began_at: Option<usize>,
    has_changed_rows: bool,
    /// The number of the request that meets a fault, and whether the process dies of it.
    fault: Option<(usize, bool)>,
    /// The number of the request from which on one is delayed or repeated.
    late: Option<usize>,
    has_met_fault: bool,
    /// Whether it runs as a `Query`, which starts again by itself.
    is_query: bool,
    requests: usize,
}

struct Schedule {
    random: StdRng,
    actors: Vec<Actor>,
    observer: SessionContext,
    root: PathBuf,
    /// The requests that are still on their way, by their actors.
    late: Vec<(usize, BoxFuture<'static, ()>)>,
    states: Vec<Rows>,
    log: Vec<String>,
}

impl Drop for Schedule {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.log.join("\n"));
        }
    }
}

fn parsed(rows: Vec<String>) -> Rows {
    let pair = |row: &String| {
        row.split_once('|')
            .map(|(p, id)| (p.parse().unwrap(), id.parse().unwrap()))
    };
    let set: Rows = rows.iter().map(|row| pair(row).unwrap()).collect();
    let ids = BTreeSet::from_iter(set.iter().map(|(_, id)| id));
    assert_eq!(ids.len(), rows.len(), "a row is doubled: {rows:?}");
    set
}

async fn session(store: Arc<dyn ObjectStore>, url: &str) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(1);
    let ctx = SessionContext::new_with_config(config).with_dynamic_partition_pruning();
    ctx.register_object_store(&url.parse().unwrap(), store);
    let columns = "(id BIGINT, p BIGINT) PARTITIONED BY (p) OPTIONS ('format.has_header' 'true')";
    rows(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION '{url}'"),
    )
    .await;
    // A write that is merely slow is then taken for dead.
    rows(&ctx, "SET dpp.write_timeout = 0").await;
    ctx
}

impl Schedule {
    async fn observe(&self) -> Rows {
        parsed(rows(&self.observer, "SELECT p, id FROM t").await)
    }

    /// The rows that came after `actor` began, and that it may therefore leave.
    fn unseen(&self, actor: &Actor) -> Rows {
        let inserts = self
            .actors
            .iter()
            .filter(|other| matches!(other.statement, Statement::Insert(_)));
        let inserts = inserts
            .flat_map(|insert| insert.statement.added(&Rows::new()))
            .collect();
        let states = &self.states[actor.began_at.unwrap()..];
        let rows = states.iter().flatten().copied();
        rows.filter(|row| actor.statement.may_miss(row, states, &inserts))
            .collect()
    }

    async fn serve(&mut self, request: Request) {
        let actor = &mut self.actors[request.actor];
        let mut fate = match actor.fault {
            Some((at, _)) if at == actor.requests => *[Fate::Unanswered, Fate::Dropped]
                .choose(&mut self.random)
                .unwrap(),
            Some((at, true)) if at < actor.requests => Fate::Dropped,
            _ => Fate::Answered,
        };
        if let Some(again) = request.again
            && actor.late.take_if(|at| *at <= actor.requests).is_some()
        {
            fate = *[Fate::Answered, Fate::Dropped]
                .choose(&mut self.random)
                .unwrap();
            self.log
                .push("The next request also arrives later".to_owned());
            self.late.push((request.actor, again));
        }
        actor.requests += 1;
        actor.has_met_fault |= fate != Fate::Answered;
        self.log
            .push(format!("{}: {} {fate:?}", request.actor, request.text));
        let (running, ended) = oneshot::channel();
        drop(request.turn.send((fate, running)));
        // A scan leaves a read waiting while nobody takes its rows.
        let patience = Duration::from_millis(if request.writes { u64::MAX } else { 20 });
        let _ = tokio::time::timeout(patience, ended).await;
        if request.writes && fate != Fate::Dropped {
            self.check_step(request.actor).await;
        }
        if request.writes && self.random.random_ratio(1, 40) {
            self.check_copy().await;
        }
        if self.random.random_ratio(1, 25) {
            self.deliver_late_request().await;
        }
    }

    async fn deliver_late_request(&mut self) {
        if let Some((actor, request)) = self.late.pop() {
            self.log.push(format!("{actor}: its late request arrives"));
            request.await;
            self.check_step(actor).await;
        }
    }

    /// Any change must be the whole effect of the statement of the actor `at`.
    async fn check_step(&mut self, at: usize) {
        let (before, after) = (self.states.last().unwrap(), self.observe().await);
        if *before != after {
            let actor = &self.actors[at];
            let is_allowed = actor.statement.allows(before, &after, &self.unseen(actor));
            assert!(
                is_allowed && !actor.has_changed_rows,
                "{before:?} became {after:?}"
            );
            self.actors[at].has_changed_rows = true;
            self.states.push(after);
        }
    }

    /// Copies the table as `cp -r` does, and reads the copy before and after a write has tidied it.
    async fn check_copy(&mut self) {
        self.log.push("The table is copied".to_owned());
        let copy = tempfile::tempdir().unwrap();
        copy_folder(&self.root, copy.path());
        let ctx = session(
            Arc::new(LocalFileSystem::new()),
            &format!("file://{}/", copy.path().display()),
        )
        .await;
        for _ in 0..2 {
            match try_rows(&ctx, "SELECT p, id FROM t").await {
                Ok(rows) => assert_eq!(&parsed(rows), self.states.last().unwrap()),
                Err(error) => assert!(error.to_string().contains(".manifest"), "{error}"),
            }
            rows(&ctx, "DELETE FROM t WHERE false").await;
        }
    }

    /// Returns whether the statement succeeded.
    fn check_end(&mut self, at: usize, outcome: Result<Vec<String>>) -> bool {
        self.log.push(format!("{at}: {outcome:?}"));
        let actor = &self.actors[at];
        let states = &self.states[actor.began_at.unwrap()..];
        let has_met_fault = actor.has_met_fault;
        match (&actor.statement, &outcome) {
            (Statement::Read(_) | Statement::ReadTwice, Ok(rows)) => {
                let only = if let Statement::Read(only) = actor.statement {
                    only
                } else {
                    None
                };
                let rows = parsed(rows.clone());
                assert!(
                    states.iter().any(|state| in_partition(state, only) == rows),
                    "{rows:?} is none of {states:?}"
                );
            }
            (statement, Ok(_)) => {
                let had_no_work = |state| statement.allows(state, state, &self.unseen(actor));
                assert!(actor.has_changed_rows || states.iter().any(had_no_work));
            }
            (statement, Err(error)) => {
                let error = error.to_string();
                let is_explained =
                    error.contains("again") && !matches!(statement, Statement::Insert(_));
                assert!(is_explained || has_met_fault, "{error}");
                let may_have_committed = has_met_fault && error.contains("taken effect");
                assert!(!actor.has_changed_rows || may_have_committed, "{error}");
            }
        }
        outcome.is_ok()
    }

    /// Returns the number of statements that succeeded.
    async fn run(&mut self, mut requests: mpsc::UnboundedReceiver<Request>) -> usize {
        let (mut waiting, mut current, mut successes) = (Vec::<Request>::new(), 0, 0);
        let stickiness = *[0.3, 0.8, 0.95].choose(&mut self.random).unwrap();
        loop {
            let is_left = |at: &usize| {
                self.actors[*at].began_at.is_none() || self.actors[*at].running.is_some()
            };
            let left = Vec::from_iter((0..self.actors.len()).filter(is_left));
            if !left.contains(&current) || !self.random.random_bool(stickiness) {
                let Some(next) = left.choose(&mut self.random) else {
                    return successes;
                };
                current = *next;
            }
            let actor = &mut self.actors[current];
            actor.began_at.get_or_insert(self.states.len() - 1);
            let (ctx, sql, is_query) = (actor.ctx.clone(), actor.statement.sql(), actor.is_query);
            let run = async move {
                match is_query {
                    true => run_learning(&ctx, &sql)
                        .await
                        .map(|rows| sorted_rows(&rows)),
                    false => try_rows(&ctx, &sql).await,
                }
            };
            let running = (actor.running).get_or_insert_with(|| tokio::spawn(run));
            // Wait until this actor has a request or has ended, so that the seed decides the order.
            let mut ended = None;
            while ended.is_none() && !waiting.iter().any(|request| request.actor == current) {
                tokio::select! {
                    biased;
                    Some(request) = requests.recv() => waiting.push(request),
                    outcome = &mut *running => ended = Some(outcome.unwrap()),
                }
            }
            if let Some(outcome) = ended {
                actor.running = None;
                successes += usize::from(self.check_end(current, outcome));
                continue;
            }
            let own = Vec::from_iter((0..waiting.len()).filter(|at| waiting[*at].actor == current));
            let request = waiting.remove(*own.choose(&mut self.random).unwrap());
            self.serve(request).await;
        }
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    // A writer removes empty folders by itself, between its requests.
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        match entry.file_type().unwrap().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name()))),
        }
    }
}

/// The rows that an engine which knows no manifests would read.
async fn plain_rows(root: &Path, had_late_requests: bool) -> Rows {
    let mut rows = vec![];
    for file in paths(&LocalFileSystem::new_with_prefix(root).unwrap()).await {
        if file.ends_with(".csv") {
            let p: u64 = file[2..].split('/').next().unwrap().parse().unwrap();
            let text = fs::read_to_string(root.join(&file)).unwrap();
            rows.extend(
                text.lines()
                    .skip(1)
                    .filter(|id| !id.is_empty())
                    .map(|id| format!("{p}|{id}")),
            );
        } else {
            assert!(
                [".outcome", ".manifest", ".arrows"]
                    .iter()
                    .any(|ending| file.ends_with(ending))
                    || had_late_requests && file.ends_with(".inprogress"),
                "{file} is left"
            );
        }
    }
    parsed(rows)
}

async fn run_schedule(seed: u64, root: &Path, store: &Arc<dyn ObjectStore>, url: &str) -> usize {
    for (id, file) in FILES.iter().enumerate() {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(
            root.join(format!("{file}.csv")),
            format!("id\n{id}\n1{id}\n"),
        )
        .unwrap();
    }
    let mut schedule = Schedule {
        random: StdRng::seed_from_u64(seed),
        actors: vec![],
        observer: session(Arc::clone(store), url).await,
        root: root.to_owned(),
        late: vec![],
        states: vec![],
        log: vec![],
    };
    schedule.states.push(schedule.observe().await);
    let (sender, requests) = mpsc::unbounded_channel();
    let random = &mut schedule.random;
    let page_size = *[1, 2, 3, 1000].choose(random).unwrap();
    for actor in 0..6 {
        let statement = Statement::draw(random, actor, actor < 3);
        schedule
            .log
            .push(format!("Seed {seed}, {actor}: {}", statement.sql()));
        let ctx = session(Arc::clone(store), url).await;
        let (inner, requests, is_disk) =
            (Arc::clone(store), sender.clone(), url.starts_with("file"));
        ctx.register_object_store(
            &url.parse().unwrap(),
            Arc::new(Gate {
                inner,
                actor,
                requests,
                page_size,
                is_disk,
            }),
        );
        let partitions =
            BTreeSet::from_iter(statement.added(&Rows::new()).into_iter().map(|(p, _)| p));
        if partitions.len() == 3 && !matches!(statement, Statement::Merge(_)) {
            // A file of one row then comes in parts, of which S3 allows only the last to be so small.
            rows(
                &ctx,
                "SET datafusion.execution.objectstore_writer_buffer_size = 7",
            )
            .await;
        }
        let fault = (random.random_range(5..60), random.random_ratio(3, 4));
        let has_fault = actor < 3 && random.random_ratio(1, 2);
        schedule.actors.push(Actor {
            statement,
            ctx,
            running: None,
            began_at: None,
            has_changed_rows: false,
            fault: has_fault.then_some(fault),
            late: (!has_fault && random.random_ratio(1, 2)).then(|| random.random_range(0..50)),
            has_met_fault: false,
            is_query: random.random(),
            requests: 0,
        });
    }
    let successes = in_time(schedule.run(requests)).await;
    while !schedule.late.is_empty() {
        schedule.deliver_late_request().await;
    }

    let last = schedule.states.last().unwrap();
    rows(&schedule.observer, "DELETE FROM t WHERE false").await;
    assert_eq!(&schedule.observe().await, last);
    assert_eq!(&plain_rows(root, url.starts_with("s3")).await, last);
    successes
}

async fn run_schedules(is_s3: bool) {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (first, count) = (setting("DPP_SEED", 0), setting("DPP_SCHEDULES", 25));
    let mut successes = 0;
    for seed in first..first + count {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("lake/t");
        let (store, url): (Arc<dyn ObjectStore>, _) = match is_s3 {
            true => (
                Arc::new(S3Server::start(folder.path()).await.client("lake")),
                "s3://lake/t/".to_owned(),
            ),
            false => (
                Arc::new(LocalFileSystem::new()),
                format!("file://{}/", root.display()),
            ),
        };
        successes += run_schedule(seed, &root, &store, &url).await as u64;
    }
    println!(
        "{count} schedules, in which {successes} of {} statements succeeded",
        6 * count
    );
    assert!(successes > 2 * count, "most statements fail");
}

#[tokio::test]
async fn schedules_on_a_disk() {
    run_schedules(false).await;
}

#[tokio::test]
async fn schedules_on_s3() {
    run_schedules(true).await;
}
