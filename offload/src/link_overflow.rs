//! Explains a link that failed because its output outgrew what a relocation can reach.
//!
//! The linker blames some innocent symbol. In a GPU library the cause is nearly always the device
//! code of too many targets, which lies between the host's code and its data.

use hbuild_core::nested::{Caller, Finished};
use hbuild_core::{Result, Store};

const LONGEST_MESSAGE: u64 = 16 << 20;

/// Adds the remedies to a failed step's messages if it is such a link. `sizes` are the bytes of
/// device code for each target, where the call linked them itself.
pub async fn explain(
    caller: &Caller,
    finished: &mut Finished,
    sizes: Vec<(String, u64)>,
) -> Result<()> {
    let Some(printed) =
        finished.stderr.filter(|printed| finished.status != 0 && printed.size < LONGEST_MESSAGE)
    else {
        return Ok(());
    };
    let explain = move |store: &Store| {
        let printed = store.read(printed)?;
        let is_overflow = |line: &str| {
            line.contains("relocation")
                && (line.contains("truncated to fit") || line.contains("out of range"))
        };
        if !String::from_utf8_lossy(&printed).lines().any(is_overflow) {
            return store.put_bytes(&printed);
        }
        let mut note = "hbuild: error: the output is too large to link: its code and data span more than 2 GiB\n".to_owned();
        for (target, size) in sizes {
            let mebibytes = size as f64 / f64::from(1 << 20);
            note += &format!("  device code for {target}: {mebibytes:.1} MiB\n");
        }
        note += "  build for fewer targets with `--gfx` or `--sm`, use generic targets, or compile with `--offload-compress`\n";
        store.put_bytes(&[note.as_bytes(), &printed].concat())
    };
    finished.stderr = Some(caller.with_store(explain).await?);
    Ok(())
}
