//! Reading one object as a stream, which resumes after the connection is cut.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;

use super::Link;
use super::retry::{Purpose, Retry};
use crate::objects::storage::{Download, Failure, Key};

pub struct Reading<'a> {
    link: &'a Arc<Link>,
    key: Key,
    retry: Retry<'a>,
    /// How much the caller has been given.
    position: u64,
    /// The current attempt. Its `start` is that of its next piece.
    download: Option<Download>,
}

impl<'a> Reading<'a> {
    pub fn new(link: &'a Arc<Link>, key: Key) -> Self {
        Self { link, key, retry: Retry::new(link, Purpose::Read), position: 0, download: None }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next piece, or `None` at the end. Errs if the object is not there, or cannot be had.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ()> {
        loop {
            let link = self.link;
            let watch = link.watch();
            let step = async {
                let download = match &mut self.download {
                    Some(download) => download,
                    none => match link.storage.get(self.key, self.position).await? {
                        Some(download) => none.insert(download),
                        None => return Ok::<_, Failure>(Err(())),
                    },
                };
                while let Some(mut piece) = download.pieces.try_next().await? {
                    let size = piece.len() as u64;
                    watch.moved(size);
                    link.listener.downloaded(size);
                    // A server that knows no ranges begins again, and repeats what has arrived.
                    piece.advance(size.min(self.position - download.start) as usize);
                    download.start += size;
                    if !piece.is_empty() {
                        self.position = download.start;
                        return Ok(Ok(Some(piece)));
                    }
                }
                Ok(Ok(None))
            };
            match link.attempt(&watch, link.idle_timeout, step).await {
                Ok(piece) => {
                    self.retry.progressed();
                    return piece;
                }
                Err(failure) => {
                    self.download = None;
                    self.retry.after(failure).await?;
                }
            }
        }
    }
}
