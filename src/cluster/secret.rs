//! The secret that a cluster's processes share.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use datafusion::common::{Result, config_datafusion_err, config_err};
use uuid::Uuid;

const SHORTEST: usize = 16;
const DEFAULT_FILE: &str = ".dpp_worker_secret";

pub(super) fn checked(secret: &str) -> Result<&str> {
    let secret = secret.trim();
    match secret.len() >= SHORTEST && secret.bytes().all(|c| c.is_ascii_graphic()) {
        true => Ok(secret),
        false => config_err!(
            "A worker's secret must be at least {SHORTEST} letters, digits or signs, without spaces"
        ),
    }
}

/// The secret in the user's own file, which the first process to need it makes.
pub(super) fn of_this_user() -> Result<String> {
    let homeless = || {
        config_datafusion_err!(
            "There is no home folder for the workers' secret. Set DPP_WORKER_SECRET"
        )
    };
    let path = std::env::home_dir()
        .ok_or_else(homeless)?
        .join(DEFAULT_FILE);
    if !path.exists() {
        create(&path).map_err(|error| {
            config_datafusion_err!(
                "Cannot make {}: {error}. Set DPP_WORKER_SECRET instead",
                path.display()
            )
        })?;
    }
    read(&path, 0o077)
}

/// A container's secret is often mounted for a group, so only the rest of the world must be kept out.
pub(super) fn in_file(path: &Path) -> Result<String> {
    read(path, 0o007)
}

fn read(
    path: &Path,
    #[cfg_attr(not(unix), expect(unused_variables))] forbidden_mode: u32,
) -> Result<String> {
    let unreadable = |error| {
        config_datafusion_err!(
            "Cannot read the workers' secret in {}: {error}",
            path.display()
        )
    };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).map_err(unreadable)?)
        & forbidden_mode
        != 0
    {
        return config_err!(
            "Other users have access to the secret in {0}. Run: chmod 600 {0}",
            path.display()
        );
    }
    fs::read_to_string(path).map_err(unreadable)
}

/// Several workers may start at once. A link appears whole, and only if nothing has its name.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_extension(Uuid::new_v4().to_string());
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(&draft)?;
    let written = writeln!(
        file,
        "{}{}",
        Uuid::new_v4().simple(),
        Uuid::new_v4().simple()
    );
    let linked = written.and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    linked.or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists {
            Ok(())
        } else {
            Err(error)
        }
    })
}
