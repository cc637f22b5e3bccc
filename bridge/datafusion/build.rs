//! Tells the build script of datafusion-dpp that the bridge is in use.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=present=1");
}
