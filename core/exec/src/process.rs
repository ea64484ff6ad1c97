//! The processes of a sandbox, by their ids on the host.

/// The process `id`, its parent and so on, as far as the sandbox's first. It ends early at one that
/// has gone.
pub fn ancestry(id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(id), |child| parent(*child))
        .take_while(|id| *id != std::process::id())
}

/// The name of the process `id` and its start in clock ticks, unless it has gone.
pub fn name_and_start(id: u32) -> Option<(String, u64)> {
    let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    // proc(5) counts the name as field 2, and the start as field 22.
    Some((name.to_owned(), fields.split(' ').nth(19)?.parse().ok()?))
}

fn parent(id: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
    // The kernel cuts a program's name after 15 bytes, even inside a character.
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// The file name of the program that `thread` runs.
pub fn program_name(thread: u32) -> Option<String> {
    hbuild_sandbox::program_of(thread)?.file_name().map(hbuild_store::text::encode)
}

/// Its arguments, starting with its name.
pub fn arguments(thread: u32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{thread}/cmdline")).unwrap_or_default();
    line.split(|byte| *byte == 0).map(hbuild_store::text::from_bytes).collect()
}
