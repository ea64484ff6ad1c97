//! Lets the binary find a shared RocksDB where it was linked against one.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR")
        && !cfg!(feature = "static-rocksdb")
    {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
