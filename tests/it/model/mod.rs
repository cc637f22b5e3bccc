//! Readers and writers whose requests interleave by a seed, with crashes, against a model.
//!
//! After each request that writes, everyone waits while an observer reads the table. That is also what
//! a kill at this step would leave. Each change that it sees must be the whole effect of one statement,
//! and each partition that a reader returns must be one that the observer saw meanwhile.
//!
//! `DPP_SCHEDULES` sets the number of schedules on each store, and `DPP_SEED` the first.

mod gate;
mod statement;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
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

use crate::support::files::paths;
use crate::support::s3::S3Server;
use crate::support::{in_time, rows, try_rows};
use gate::{Fate, Gate, Request};
use statement::{PARTITIONS, Rows, Statement, in_partition};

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
    requests: usize,
}

struct Schedule {
    random: StdRng,
    actors: Vec<Actor>,
    observer: SessionContext,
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
    assert_eq!(set.len(), rows.len(), "a row is doubled: {rows:?}");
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
        let others = self.actors.iter().map(|other| &other.statement);
        // Of two overwrites of a partition, only one may stay.
        let may_stay = |other: &&Statement| {
            !matches!(
                (other, &actor.statement),
                (Statement::Overwrite(_), Statement::Overwrite(_))
            )
        };
        let added = others.filter(may_stay).flat_map(Statement::added);
        added
            .filter(|row| !self.states[actor.began_at.unwrap()].contains(row))
            .collect()
    }

    async fn serve(&mut self, request: Request) {
        let actor = &mut self.actors[request.actor];
        let fate = match actor.fault {
            Some((at, _)) if at == actor.requests => *[Fate::Unanswered, Fate::Dropped]
                .choose(&mut self.random)
                .unwrap(),
            Some((at, true)) if at < actor.requests => Fate::Dropped,
            _ => Fate::Answered,
        };
        actor.requests += 1;
        self.log
            .push(format!("{}: {} {fate:?}", request.actor, request.text));
        let (running, ended) = oneshot::channel();
        drop(request.turn.send((fate, running)));
        // A scan leaves a read waiting while nobody takes its rows.
        let patience = Duration::from_millis(if request.writes { u64::MAX } else { 20 });
        let _ = tokio::time::timeout(patience, ended).await;
        if !request.writes || fate == Fate::Dropped {
            return;
        }
        let (before, after) = (self.states.last().unwrap(), self.observe().await);
        if *before != after {
            let actor = &self.actors[request.actor];
            let is_allowed = actor.statement.allows(before, &after, &self.unseen(actor));
            assert!(
                is_allowed && !actor.has_changed_rows,
                "{before:?} became {after:?}"
            );
            self.actors[request.actor].has_changed_rows = true;
            self.states.push(after);
        }
    }

    /// Returns whether the statement succeeded.
    fn check_end(&mut self, at: usize, outcome: Result<Vec<String>>) -> bool {
        self.log.push(format!("{at}: {outcome:?}"));
        let actor = &self.actors[at];
        let states = &self.states[actor.began_at.unwrap()..];
        let has_met_fault = actor.fault.is_some_and(|(at, _)| at < actor.requests);
        match (&actor.statement, &outcome) {
            (Statement::Read(only), Ok(rows)) => {
                let rows = parsed(rows.clone());
                for p in PARTITIONS.filter(|p| only.is_none_or(|only| only == *p)) {
                    let was_seen = |state| in_partition(state, p) == in_partition(&rows, p);
                    assert!(
                        states.iter().any(was_seen),
                        "{rows:?} is none of {states:?}"
                    );
                }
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
            let (ctx, sql) = (actor.ctx.clone(), actor.statement.sql());
            let running = (actor.running)
                .get_or_insert_with(|| tokio::spawn(async move { try_rows(&ctx, &sql).await }));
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

/// The rows that an engine which knows no manifests would read.
async fn plain_rows(root: &Path) -> Rows {
    let mut rows = vec![];
    for file in paths(&LocalFileSystem::new_with_prefix(root).unwrap()).await {
        if file.ends_with(".csv") {
            let p: u64 = file[2..].split('/').next().unwrap().parse().unwrap();
            let text = fs::read_to_string(root.join(&file)).unwrap();
            rows.extend(text.lines().skip(1).map(|id| format!("{p}|{id}")));
        } else {
            assert!(
                file.ends_with(".outcome") || file.ends_with(".manifest"),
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
        let partitions = BTreeSet::from_iter(statement.added().into_iter().map(|(p, _)| p));
        if partitions.len() == 3 {
            // A file of one row then comes in parts, of which S3 allows only the last to be so small.
            rows(
                &ctx,
                "SET datafusion.execution.objectstore_writer_buffer_size = 7",
            )
            .await;
        }
        let fault = (random.random_range(5..60), random.random_ratio(3, 4));
        schedule.actors.push(Actor {
            statement,
            ctx,
            running: None,
            began_at: None,
            has_changed_rows: false,
            fault: Some(fault).filter(|_| actor < 3 && random.random_ratio(1, 2)),
            requests: 0,
        });
    }
    let successes = in_time(schedule.run(requests)).await;

    let last = schedule.states.last().unwrap();
    rows(&schedule.observer, "DELETE FROM t WHERE false").await;
    assert_eq!(&schedule.observe().await, last);
    assert_eq!(&plain_rows(root).await, last);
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
    assert!(successes > 3 * count, "most statements fail");
}

#[tokio::test]
async fn schedules_on_a_disk() {
    run_schedules(false).await;
}

#[tokio::test]
async fn schedules_on_s3() {
    run_schedules(true).await;
}
