//! Compiles the C++ shim against the libtorch that `LIBTORCH` names.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch_directory = env::var_os("LIBTORCH").expect("LIBTORCH must name the torch package; run `make setup`");
    let torch_directory = fs::canonicalize(torch_directory).expect("LIBTORCH does not exist; run `make setup`");
    // Lets this crate's tests and examples find libtorch without `LD_LIBRARY_PATH`.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", torch_directory.join("lib").display());

    configure_compiler(&torch_directory)
        .include("shim/include")
        .define("USE_C10D_GLOO", None)
        .file("shim/all.cpp")
        .compile("stemloop_shim");

    let cuda_shim_path = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("cuda_shim.so");
    if torch_directory.join("lib/libtorch_cuda.so").exists() {
        compile_cuda_shim(&torch_directory, &cuda_shim_path);
    } else {
        fs::write(&cuda_shim_path, []).expect("OUT_DIR is writable");
    }
}

fn configure_compiler(torch_directory: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").pic(true).opt_level(1).debug(false).warnings(false);
    // As in libtorch's own build, so that the inline functions of its headers have one definition.
    build.define("NDEBUG", None).define("USE_DISTRIBUTED", None);
    build.includes(["include", "include/torch/csrc/api/include"].map(|directory| torch_directory.join(directory)));
    build
}

/// The CUDA part becomes a shared object that the crate embeds, and loads only for a GPU.
fn compile_cuda_shim(torch_directory: &Path, output_path: &Path) {
    let nvidia_directory = torch_directory.join("../nvidia");
    let mut build = configure_compiler(torch_directory);
    build.define("USE_C10D_NCCL", None).define("USE_CUDA", None).define("USE_NCCL", None);
    let include_directories = ["cu13/include", "cu13/include/cccl", "nccl/include"];
    build.includes(include_directories.map(|directory| nvidia_directory.join(directory)));
    let mut command = build.get_compiler().to_command();
    command.args(["-shared", "-s", "shim/cuda.cpp", "-o"]).arg(output_path);
    command.arg("-L").arg(torch_directory.join("lib")).args(["-ltorch_cuda", "-lc10_cuda", "-ltorch_cpu", "-lc10"]);
    let status = command.status().expect("a C++ compiler is installed");
    assert!(
        status.success(),
        "the CUDA shim needs the headers of nvidia-cuda-cccl and nvidia-cuda-crt; run `make setup`"
    );
}
