//! Gives a caller the files and messages of a job. All of this blocks.

use std::io::Write;
use std::sync::Mutex;

use hbuild_exec::Call;
use hbuild_exec::observed::View;
use hbuild_store::tree::Mode;
use hbuild_store::{Digest, Entry, Result, Store, lock};
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::{Aliases, Finished, input};

/// Aliases are restored in text up to this size. Messages and dependency files are far shorter.
const LONGEST_TEXT: u64 = 4 << 20;
/// The umask of every job.
const USUAL_UMASK: u32 = 0o022;

/// Returns the status that the caller should see.
pub fn deliver(call: &Call, view: &View, finished: Finished, aliases: &Aliases) -> Result<u8> {
    print(call, &view.store, &finished, aliases)?;
    Ok(if place(call, view, &finished, aliases, None)? { finished.status } else { 1 })
}

/// Does the same for a generator, unless its caller has a file by now that it took for new.
///
/// All its files get one time, so that make and ninja take none of them for older than another.
pub fn deliver_generated(call: &Call, view: &View, finished: Finished) -> Result<bool> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let alone = lock(&ONE_AT_A_TIME);
    for (at, entry) in &finished.outputs {
        let is_new = !matches!(entry, Entry::Dir(_)) && !finished.present.contains(at);
        if is_new && view.metadata(at)?.is_some() {
            return Ok(false);
        }
    }
    // The kernel dates files by this clock. The exact one could be ahead of the next file's time.
    let now = clock_gettime(ClockId::RealtimeCoarse);
    let is_placed = place(call, view, &finished, &Aliases::default(), Some(now))?;
    drop(alone);
    if is_placed {
        print(call, &view.store, &finished, &Aliases::default())?;
    }
    Ok(is_placed)
}

fn print(call: &Call, store: &Store, finished: &Finished, aliases: &Aliases) -> Result<()> {
    input::consume(&call.streams[0], finished.input_read)?;
    if let Some(printed) = finished.stdout {
        store.copy_to(restore(store, printed, aliases)?, &mut call.stdout())?;
    }
    if let Some(printed) = finished.stderr {
        store.copy_to(restore(store, printed, aliases)?, &mut call.stderr())?;
    }
    Ok(())
}

/// Returns false, and tells the caller why, if a file cannot be written.
fn place(
    call: &Call,
    view: &View,
    finished: &Finished,
    aliases: &Aliases,
    time: Option<Timespec>,
) -> Result<bool> {
    for (at, entry) in &finished.outputs {
        let mut entry = entry.clone();
        if let Entry::File { digest, executable, mode, .. } = entry {
            let bits = match call.umask {
                USUAL_UMASK => Mode::file_bits(mode, executable),
                umask => mode.map_or(if executable { 0o777 } else { 0o666 }, Mode::bits) & !umask,
            };
            let is_restored = aliases.are_restored_in(at);
            let content = if is_restored { restore(&view.store, digest, aliases)? } else { digest };
            entry = Entry::file_with_mode(content, bits);
        }
        let at = aliases.restore(at);
        if let Err(cause) = view.place(&at, &entry, time)? {
            writeln!(call.stderr(), "hbuild: cannot write {at}: {cause}")?;
            return Ok(false);
        }
        if matches!(entry, Entry::File { executable: true, .. }) {
            hbuild_sandbox::wait_for_spawns();
        }
    }
    Ok(true)
}

/// Puts the caller's own names back into a blob, if it is text.
fn restore(store: &Store, blob: Digest, aliases: &Aliases) -> Result<Digest> {
    if aliases.is_empty() || blob.size > LONGEST_TEXT {
        return Ok(blob);
    }
    match String::from_utf8(store.read(blob)?) {
        Ok(text) if !text.contains('\0') => store.put_bytes(aliases.restore(&text).as_bytes()),
        _ => Ok(blob),
    }
}
