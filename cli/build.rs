//! Builds the PETSc shim when the `petsc` feature is on.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    #[cfg(feature = "petsc")]
    link_petsc();
}

#[cfg(feature = "petsc")]
fn link_petsc() {
    use std::{env, path::PathBuf};

    const SHIM: &str = "src/peers/petsc.c";
    println!("cargo:rerun-if-changed={SHIM}");
    let setting = |name: &str| {
        println!("cargo:rerun-if-env-changed={name}");
        env::var_os(name)
    };
    let Some(root) = setting("PETSC_DIR").map(PathBuf::from) else {
        println!("cargo::error=the petsc feature needs PETSC_DIR, the folder of PETSc's include/");
        return;
    };
    let built = root.join(setting("PETSC_ARCH").unwrap_or_default());
    cc::Build::new()
        .compiler(setting("MPICC").unwrap_or_else(|| "mpicc".into()))
        .includes([root.join("include"), built.join("include")])
        .file(SHIM)
        .compile("ndhalo_petsc");
    let libraries = built.join("lib");
    println!("cargo:rustc-link-search=native={}", libraries.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    println!("cargo:rustc-link-lib=petsc");
}
