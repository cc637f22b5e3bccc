//! Stops a build that needs the bridge and lacks it, with the lines to add. See `bridge/README.md`.

use std::env::var_os;

const PATCHED: [&str; 6] = [
    "arrow-flight",
    "arrow-ipc",
    "arrow-select",
    "datafusion",
    "datafusion-proto",
    "object_store",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_on = |feature| var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    if !(is_on("DISTRIBUTED") || is_on("EVERYDAY")) || var_os("DEP_DPP_BRIDGE_PRESENT").is_some() {
        return;
    }
    let say = |line: &str| println!("cargo::error={line}");
    say("The features `distributed` and `everyday` need a bridge from DataFusion 55 to 56.");
    say("Add these lines to your workspace's root Cargo.toml, and then run `cargo update`:");
    say("[patch.crates-io]");
    for name in PATCHED {
        say(&format!(
            "{name} = {{ git = \"<the URL of datafusion-dpp>\" }}"
        ));
    }
}
