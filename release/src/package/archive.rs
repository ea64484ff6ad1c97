//! Tar archives and their compression, as all formats share them.
//!
//! Root owns every member, and all bear the sandbox's fixed time. Files are streamed.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;

use flate2::write::GzEncoder;
use hbuild_core::tree::Mode;
use hbuild_core::{Digest, DigestFunction, Entry, Error, Result, Store, TreeEditor, text};
use hbuild_starlark_rules::package::{PACKAGES, WARNINGS};
use tar::{EntryType, Header};

/// The time of everything in a package.
pub const TIME: u64 = hbuild_sandbox::EPOCH as u64;

const BLOCK: u64 = 512;
/// What a tar header holds of a name or a link's target.
const SHORT: usize = 100;
pub const ZSTD_LEVEL: i32 = 9;
/// Window sizes, as powers of two. Decoders refuse one over 128 MiB unless they are told to take it.
const MIN_WINDOW: u32 = 20;
const MAX_WINDOW: u32 = 27;
const GZIP_PIECE: usize = 128 * 1024;

/// Something in a package.
pub struct Member {
    /// From the package's root, without a leading slash.
    pub path: String,
    pub entry: Entry,
    pub mode: u32,
}

impl Member {
    pub fn new(store: &Store, path: &str, entry: Entry) -> Result<Self> {
        let mode = match entry {
            Entry::Dir(tree) => match store.directory(tree)?.mode {
                // A toolchain has only the usual modes, and an image needs a `/tmp` that all can write.
                None if matches!(path, "tmp" | "var/tmp") => 0o1777,
                mode => Mode::folder_bits(mode),
            },
            Entry::File { mode, executable, .. } => Mode::file_bits(mode, executable),
            Entry::Symlink(_) => 0o777,
        };
        Ok(Self { path: path.to_owned(), entry, mode })
    }

    /// Its content, if it is a file.
    pub fn content(&self) -> Option<Digest> {
        if let Entry::File { digest, .. } = self.entry { Some(digest) } else { None }
    }

    pub fn size(&self) -> u64 {
        self.content().map_or(0, |content| content.size)
    }

    /// Whether it is a file that the user may edit, and an upgrade must then keep.
    pub fn is_configuration(&self) -> bool {
        self.content().is_some()
            && self.path.starts_with("etc/")
            && !self.path.ends_with(char::is_whitespace)
    }

    /// Whether its name and a link's target are UTF-8 without control characters.
    pub fn is_plain_text(&self) -> bool {
        let target = if let Entry::Symlink(target) = &self.entry { target } else { "" };
        let is_plain =
            |name: &str| bytes(name) == name.as_bytes() && !name.contains(char::is_control);
        is_plain(&self.path) && is_plain(target)
    }

    /// The error for a name that a format cannot hold.
    pub fn refused(&self, reason: &str) -> Error {
        Error::input(format!("it cannot hold {:?}: {reason}", format!("/{}", self.path)))
            .with_hint("rename or remove that, or use the format tar.zst")
    }
}

/// The bytes that a name in a tree stands for.
pub fn bytes(name: &str) -> Vec<u8> {
    text::decode(name).into_vec()
}

/// Reads trees from a store, and writes archives to it.
pub struct Packer<'a> {
    pub store: &'a Store,
    pub check_stopped: &'a dyn Fn() -> Result<()>,
}

impl Packer<'_> {
    /// All of `tree` in name order, each folder before its content.
    pub fn members(&self, tree: Digest) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        self.store.walk(tree, &mut |path, entry| {
            members.push(Member::new(self.store, path, entry.clone())?);
            (self.check_stopped)()
        })?;
        Ok(members)
    }

    /// A member that the packer makes itself.
    pub fn member(&self, path: &str, content: &[u8]) -> Result<Member> {
        let entry = Entry::file(self.store.put_bytes(content)?, false);
        Member::new(self.store, path, entry)
    }

    /// What a `package` task yields: the package `name`, and `warnings` about it.
    pub fn result(&self, name: &str, package: Entry, warnings: &[String]) -> Result<Entry> {
        let lines: String = warnings.iter().map(|warning| format!("{warning}\n")).collect();
        let mut result = TreeEditor::new(self.store);
        result.insert(&format!("{PACKAGES}/{name}"), package)?;
        result.insert(WARNINGS, Entry::file(self.store.put_bytes(lines.as_bytes())?, false))?;
        result.finish().map(Entry::Dir)
    }

    /// Streams a blob until the build stops.
    pub fn reader(&self, blob: Digest) -> Result<impl Read> {
        Ok(Stoppable { inner: self.store.reader(blob)?, check_stopped: self.check_stopped })
    }

    pub fn sha256(&self, blob: Digest) -> Result<Digest> {
        Ok(DigestFunction::Sha256.hash_reader(self.reader(blob)?)?)
    }

    /// Stores what `fill` writes.
    pub fn blob(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("package");
        let mut file = BufWriter::new(fs_err::File::create(&path)?);
        fill(&mut file)?;
        file.flush()?;
        let inner = fs_err::File::open(&path)?;
        self.store.put_reader(Stoppable { inner, check_stopped: self.check_stopped })
    }

    /// Stores a tar archive, compressed by one thread.
    pub fn tar_zst<'m>(
        &self,
        members: impl IntoIterator<Item = &'m Member> + Clone,
        prefix: &str,
    ) -> Result<Digest> {
        let size: u64 = members.clone().into_iter().map(|member| member.size() + BLOCK).sum();
        let window = (size.max(1).ilog2() + 1).clamp(MIN_WINDOW, MAX_WINDOW);
        self.blob(|file| {
            let mut encoder = zstd::Encoder::new(file, ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            // The code for one GPU is much like that for the next, many megabytes on.
            encoder.long_distance_matching(true)?;
            encoder.window_log(window)?;
            self.tar(members, prefix, &mut encoder)?;
            encoder.finish()?;
            Ok(())
        })
    }

    /// Writes an archive in GNU's dialect, the only one that dpkg takes long names in.
    pub fn tar<'m>(
        &self,
        members: impl IntoIterator<Item = &'m Member>,
        prefix: &str,
        output: &mut dyn Write,
    ) -> Result<()> {
        let mut archive = tar::Builder::new(output);
        for member in members {
            (self.check_stopped)()?;
            let mut name = bytes(&format!("{prefix}{}", member.path));
            let (kind, link) = match &member.entry {
                Entry::File { .. } => (EntryType::Regular, Vec::new()),
                Entry::Symlink(target) => (EntryType::Symlink, bytes(target)),
                Entry::Dir(_) => (EntryType::Directory, Vec::new()),
            };
            if kind.is_dir() && !name.ends_with(b"/") {
                name.push(b'/');
            }
            for (kind, text) in [(EntryType::GNULongLink, &link), (EntryType::GNULongName, &name)] {
                if text.len() > SHORT {
                    let header = header(kind, b"././@LongLink", b"", 0o644, text.len() as u64 + 1)?;
                    archive.append(&header, text.chain(&[0][..]))?;
                }
            }
            let header = header(kind, &name, &link, member.mode, member.size())?;
            match member.content() {
                Some(content) => archive.append(&header, self.reader(content)?)?,
                None => archive.append(&header, io::empty())?,
            }
        }
        Ok(archive.finish()?)
    }
}

/// Names are set as bytes, since the library would tidy `./` and a link's `//` away.
fn header(kind: EntryType, name: &[u8], link: &[u8], mode: u32, size: u64) -> Result<Header> {
    let mut header = Header::new_gnu();
    let old = header.as_old_mut();
    for (field, text) in [(&mut old.name, name), (&mut old.linkname, link)] {
        let length = text.len().min(SHORT);
        field[..length].copy_from_slice(&text[..length]);
    }
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(TIME);
    header.set_uid(0);
    header.set_gid(0);
    header.set_username("root")?;
    header.set_groupname("root")?;
    header.set_cksum();
    Ok(header)
}

/// Compresses in pieces of one size, as deflate's output depends on how its input arrives.
pub struct Gzip<W: Write> {
    encoder: GzEncoder<W>,
    piece: Vec<u8>,
}

impl<W: Write> Gzip<W> {
    pub fn new(output: W) -> Self {
        Self { encoder: GzEncoder::new(output, flate2::Compression::new(6)), piece: Vec::new() }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.encoder.write_all(&self.piece)?;
        self.encoder.finish()
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let taken = data.len().min(GZIP_PIECE - self.piece.len());
        self.piece.extend_from_slice(&data[..taken]);
        if self.piece.len() == GZIP_PIECE {
            self.encoder.write_all(&self.piece)?;
            self.piece.clear();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Stoppable<'a, R> {
    inner: R,
    check_stopped: &'a dyn Fn() -> Result<()>,
}

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.check_stopped)()?;
        self.inner.read(buffer)
    }
}
