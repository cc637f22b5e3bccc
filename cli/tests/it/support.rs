//! Runs `dpp` as a process.

// Shared with the library's tests, which use more of them.
#[cfg(all(feature = "delta", feature = "distributed"))]
#[allow(dead_code)]
#[path = "../../../tests/it/support/delta_log.rs"]
pub(crate) mod delta_log;
#[allow(dead_code)]
#[path = "../../../tests/it/support/files.rs"]
pub(crate) mod files;
#[allow(dead_code)]
#[path = "../../../tests/it/support/s3.rs"]
pub(crate) mod s3;
#[allow(dead_code)]
#[path = "../../../tests/it/support/shapes.rs"]
pub(crate) mod shapes;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use object_store::local::LocalFileSystem;

pub(crate) const SAMPLE_LAKE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../data/lake");

pub(crate) fn dpp(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dpp"));
    // Without an endpoint and keys, an S3 client would look for credentials on the network.
    command
        .args(args)
        .env("DPP_WORKER_SECRET", "the-secret-of-the-tests")
        .env("AWS_ENDPOINT", "http://127.0.0.1:1")
        .env("AWS_ALLOW_HTTP", "true")
        .env("AWS_ACCESS_KEY_ID", s3::ACCESS_KEY)
        .env("AWS_SECRET_ACCESS_KEY", s3::SECRET_KEY);
    command
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// Checks for a plain failure whose message has all of `parts`.
    #[track_caller]
    pub(crate) fn failure(self, parts: &[&str]) -> Self {
        assert!(matches!(self.status, Some(1 | 2 | 75)), "{self:?}");
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{}",
            self.stderr
        );
        self
    }
}

/// A process that is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub(crate) fn start(command: &mut Command, input: &str) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = command
            .stdin(stdin)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self {
            child: child.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub(crate) fn stderr(&self) -> String {
        text_of(self.stderr.path())
    }

    pub(crate) fn finish_within(mut self, seconds: u64) -> Outcome {
        let status = wait_for(seconds, || self.child.try_wait().unwrap());
        Outcome {
            status: status.code(),
            stdout: text_of(self.stdout.path()),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(path: &Path) -> String {
    let mut text = String::new();
    File::open(path).unwrap().read_to_string(&mut text).unwrap();
    text
}

/// Fails a test that hangs.
#[track_caller]
pub(crate) fn wait_for<T>(seconds: u64, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "still waiting after {seconds} s");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn run(command: &mut Command) -> Outcome {
    Running::start(command, "").finish_within(300)
}

pub(crate) async fn write_shapes(folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    let disk = LocalFileSystem::new_with_prefix(folder).unwrap();
    for (name, batch, levels) in shapes::tables().await {
        files::write_table(&disk, name, &batch, levels).await;
    }
}
