//! A caller's standard input, which is looked at without taking anything from it. So a call that turns
//! out to be uncacheable still finds all of it in place. All of this blocks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::{Duration, Instant};

use hbuild_store::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, makedev};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, tee};

/// The most bytes of a file that become a job's input.
const LARGEST_FILE: u64 = 16 << 20;
/// The largest pipe that Linux gives a user by default.
const LARGEST_PIPE: usize = 1 << 20;
/// For how long the writer of a pipe may keep it open. It may be waiting for the call's answer.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// All that is left to read of `stream`, if it is `/dev/null`, a file, or a pipe that is soon closed.
pub fn peek(stream: &OwnedFd) -> Result<Option<Vec<u8>>> {
    let mut file = File::from(stream.try_clone()?);
    let about = file.metadata()?;
    if about.file_type().is_fifo() {
        return peek_pipe(stream);
    } else if !about.is_file() {
        return Ok(is_null(stream).then(Vec::new));
    }
    let start = file.stream_position()?;
    let size = about.len().saturating_sub(start);
    if size > LARGEST_FILE {
        return Ok(None);
    }
    let mut rest = vec![0; size as usize];
    // It may not be open for reading, or may have been cut meanwhile.
    Ok(file.read_exact_at(&mut rest, start).ok().map(|()| rest))
}

/// Whether `stream` is `/dev/null`.
pub fn is_null(stream: &OwnedFd) -> bool {
    rustix::fs::fstat(stream).is_ok_and(|about| {
        FileType::from_raw_mode(about.st_mode).is_char_device() && about.st_rdev == makedev(1, 3)
    })
}

fn peek_pipe(pipe: &OwnedFd) -> Result<Option<Vec<u8>>> {
    let deadline = Instant::now() + PATIENCE;
    let mut wait = Timespec::default();
    loop {
        // A hang-up is reported without being asked for.
        let mut polls = [PollFd::new(pipe, PollFlags::empty())];
        rustix::io::retry_on_intr(|| poll(&mut polls, Some(&wait)))?;
        if polls[0].revents().contains(PollFlags::HUP) {
            break;
        }
        // A writer may block well before the pipe is full, since each of its pages can be half empty.
        let is_filling = rustix::io::ioctl_fionread(pipe)? as usize > fcntl_getpipe_size(pipe)? / 2;
        let is_stuck = || {
            fcntl_getpipe_size(pipe) == Ok(LARGEST_PIPE)
                || fcntl_setpipe_size(pipe, LARGEST_PIPE).is_err()
        };
        if Instant::now() > deadline || is_filling && is_stuck() {
            return Ok(None);
        }
        wait = POLL;
    }
    let size = rustix::io::ioctl_fionread(pipe)? as usize;
    let mut rest = Vec::new();
    if size > 0 {
        let (mut copy, feed) = io::pipe()?;
        // With a smaller pipe, the copy is short, and the call runs in place.
        let _ = fcntl_setpipe_size(&feed, fcntl_getpipe_size(pipe)?);
        let _ = tee(pipe, &feed, size, SpliceFlags::NONBLOCK);
        drop(feed);
        copy.read_to_end(&mut rest)?;
    }
    Ok((rest.len() == size).then_some(rest))
}

/// Takes the `count` bytes from `stream` that a job has read of its copy.
pub fn consume(stream: &OwnedFd, count: u64) -> Result<()> {
    if count > 0 {
        let mut file = File::from(stream.try_clone()?);
        if file.seek(SeekFrom::Current(count as i64)).is_err() {
            io::copy(&mut file.take(count), &mut io::sink())?;
        }
    }
    Ok(())
}
