// SPDX-License-Identifier: GPL-2.0

//! Generates the layouts of the card's commands from the kernel's `mlx5_ifc.h`.

use std::{env, fs, path::Path, process::Command};

fn main() {
    let linux = env::var("LINUX_SOURCE").expect("LINUX_SOURCE must name a kernel source tree");
    let headers = format!("{linux}/include/linux/mlx5");
    println!("cargo::rerun-if-env-changed=LINUX_SOURCE");
    println!("cargo::rerun-if-changed={headers}/mlx5_ifc.h");
    println!("cargo::rerun-if-changed=ifc.h");

    let bindgen = Command::new("bindgen")
        .args(["ifc.h", "--no-layout-tests", "--no-derive-debug"])
        .args(["--no-prepend-enum-name", "--formatter=none"])
        .args(["--allowlist-item=mlx5_.*|MLX5_.*", "--", "-I", &headers])
        .output()
        .expect("bindgen must be installed");
    let errors = String::from_utf8_lossy(&bindgen.stderr);
    assert!(bindgen.status.success(), "bindgen failed: {errors}");

    // As in the kernel's own macros, `struct mlx5_ifc_qpc_bits` goes by the name `qpc`.
    let code = String::from_utf8(bindgen.stdout).expect("bindgen writes UTF-8");
    let words = code.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    let shorten = |word: &str| match word.strip_prefix("mlx5_ifc_") {
        Some(name) => name.replace("_bits", ""),
        None => word.to_owned(),
    };
    let out = Path::new(&env::var("OUT_DIR").expect("cargo sets OUT_DIR")).join("ifc.rs");
    fs::write(out, words.map(shorten).collect::<String>()).expect("OUT_DIR is writable");
}
