//! Compiles the `.proto` files without `protoc`.

/// The files that define services. They import all others.
const SERVICE_FILES: [&str; 5] = ["auth", "registry", "run", "store", "worker"];

/// The messages whose map fields are `BTreeMap`s, as in the domain types that they mirror.
const MESSAGES_WITH_SORTED_MAPS: [&str; 7] =
    ["FinalizeResult", "History", "Metrics", "RegisteredModel", "SettingMap", "StageStatus", "TrialStatus"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=stemloop");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(SERVICE_FILES.map(|name| format!("stemloop/v1/{name}.proto")))?;
    std::fs::write(format!("{}/descriptors.bin", std::env::var("OUT_DIR")?), compiler.encode_file_descriptor_set())?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".stemloop.v1.GetObjectResponse.chunk")
        .bytes(".stemloop.v1.PutObjectRequest.chunk");
    for name in MESSAGES_WITH_SORTED_MAPS {
        builder = builder.btree_map(format!(".stemloop.v1.{name}"));
    }
    builder.compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
