//! The processes of a sandbox, by their ids on the host.

pub struct Process {
    pub id: u32,
    pub name: String,
    /// In clock ticks.
    pub start: u64,
    parent: u32,
}

/// The process `id`, its parent and so on, as far as the sandbox's first. It ends early at one that
/// has gone.
pub fn ancestry(id: u32) -> impl Iterator<Item = Process> {
    std::iter::successors(Process::read(id), |child| Process::read(child.parent))
        .take_while(|it| it.id != std::process::id())
}

/// The umask of the process `id`, unless it has gone.
pub fn umask(id: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

impl Process {
    fn read(id: u32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The kernel cuts a name after 15 bytes, even inside a character.
        let status = String::from_utf8_lossy(&status);
        let (name, fields) = status.split_once('(')?.1.rsplit_once(") ")?;
        let field = |number: usize| fields.split(' ').nth(number - 3);
        let (parent, start) = (field(4)?.parse().ok()?, field(22)?.parse().ok()?);
        Some(Self { id, name: name.to_owned(), start, parent })
    }
}
