//! The life of one operation: `Execute`, `WaitExecution` after each cut, and `CancelOperation` if
//! nobody waits for it any more.

use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bazel_remote_apis::google::longrunning::{self, operation};
use hbuild_core::remote_api::Operation;
use hbuild_core::{Digest, Result};
use prost::Message;
use reapi::execution_stage::Value as Stage;
use tokio::sync::{mpsc, watch};
use tonic::Code;

use super::session::{LanePermit, Session};
use crate::connection::{Failure, Purpose, Request, Retry, is_denial};
use crate::messages::{self, LARGEST_MESSAGE, method};

/// The pause after a stream that ended early, which doubles while nothing new is heard.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How many streams in a row may fail, or end without any update.
const FAILURES: usize = 8;
/// How much of what a failed worker printed is fetched.
const MOST_PRINTED: u64 = 64 << 10;

pub enum Progress {
    Started(String),
    Ended(Result<Operation>),
}

/// What the server knows of the operation.
#[derive(Clone, PartialEq)]
enum Known {
    Nothing,
    /// It may have the request, and has not named it yet.
    Asked,
    Named(String),
}

struct Follower {
    permit: LanePermit,
    action: Digest,
    known: watch::Sender<Known>,
    progress: mpsc::UnboundedSender<Progress>,
}

/// Follows an operation to its end, and cancels it if the receiver of `progress` is dropped first.
pub async fn run(permit: LanePermit, action: Digest, progress: mpsc::UnboundedSender<Progress>) {
    let (known, mut watched) = watch::channel(Known::Nothing);
    let follower = Follower { permit, action, known, progress };
    let unwanted = async {
        follower.progress.closed().await;
        // Without its name, an operation cannot be cancelled.
        let _ = watched.wait_for(|known| *known != Known::Asked).await;
    };
    tokio::select! {
        ended = follower.follow() => drop(follower.progress.send(Progress::Ended(ended))),
        () = unwanted => {}
    }
    let Known::Named(name) = follower.known.borrow().clone() else { return };
    let connection = &follower.permit.session.connection;
    tracing::debug!(%action, "cancelling an operation");
    let request = connection.request(method::CANCEL, &longrunning::CancelOperationRequest { name });
    // A server that cannot cancel runs the step to its end.
    let _ = connection.ask(Request { purpose: Purpose::Optional, ..request }).await;
}

impl Follower {
    async fn follow(&self) -> Result<Operation> {
        let session = &self.permit.session;
        let mut failures = 0;
        let mut pause = FIRST_PAUSE;
        let mut retry = Retry::new(&session.connection, Purpose::Query, None);
        loop {
            session.up().await?;
            let mut has_heard = false;
            let ended = tokio::select! {
                ended = self.listen(&mut has_heard) => ended,
                () = session.outage() => Err(Failure::Off),
            };
            // An operation that was never named cannot be rejoined, and is asked for again.
            self.known.send_if_modified(|known| {
                *known == Known::Asked && std::mem::replace(known, Known::Nothing) == Known::Asked
            });
            if has_heard {
                failures = 0;
                pause = FIRST_PAUSE;
                retry.progressed();
            }
            let cause = match ended {
                Ok(Some(response)) => {
                    self.known.send_replace(Known::Nothing);
                    return Ok(conclude(session, response).await);
                }
                Ok(None) => "its stream ends without a result".to_owned(),
                Err(Failure::Refused(status)) => match status.code() {
                    code if is_denial(code) => {
                        session.connection.refused(&status, Purpose::Read);
                        return Err(session.latest_error());
                    }
                    // It has too many streams or too long a queue, which passes.
                    Code::ResourceExhausted => {
                        let cause = quote(session, status.code(), status.message());
                        let name = &session.connection.settings.address;
                        session.connection.listener.warn(&format!(
                            "the executor {name} is full ({cause}); steps wait, \
                             and a lower `--remote-jobs` would spare it"
                        ));
                        failures = 0;
                        cause
                    }
                    code @ (Code::Unknown
                    | Code::Internal
                    | Code::Cancelled
                    | Code::DeadlineExceeded)
                        if *self.known.borrow() != Known::Nothing =>
                    {
                        quote(session, code, status.message())
                    }
                    code => return Ok(Operation::Lost(quote(session, code, status.message()))),
                },
                Err(failure) => {
                    // If this gives up, an outage has begun, which the next round waits for.
                    if retry.after(failure).await.is_ok() {
                        continue;
                    }
                    retry.progressed();
                    "its stream is cut again and again".to_owned()
                }
            };
            tracing::debug!(action = %self.action, cause, "an operation's stream failed");
            failures += 1;
            if failures > FAILURES {
                return Ok(Operation::Lost(cause));
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Follows one stream to its end.
    async fn listen(
        &self,
        has_heard: &mut bool,
    ) -> Result<Option<reapi::ExecuteResponse>, Failure> {
        let connection = &self.permit.session.connection;
        let call = connection.call(self.permit.lane())?;
        let known = self.known.borrow().clone();
        let (method, request) = match known {
            Known::Named(name) => {
                (method::WAIT, reapi::WaitExecutionRequest { name }.encode_to_vec())
            }
            _ => {
                self.known.send_replace(Known::Asked);
                let request = reapi::ExecuteRequest {
                    instance_name: connection.instance(),
                    skip_cache_lookup: true,
                    action_digest: Some(messages::from_digest(self.action)),
                    digest_function: messages::from_function(connection.function()),
                    ..Default::default()
                };
                (method::EXECUTE, request.encode_to_vec())
            }
        };
        tracing::debug!(method, action = %self.action, "following an operation");
        let request = futures_util::stream::iter([request.into()]);
        let mut updates = call.open(method, request, LARGEST_MESSAGE).await?;
        while let Some(update) = updates.message().await? {
            let update =
                longrunning::Operation::decode(update).map_err(|_| Failure::malformed())?;
            *has_heard = true;
            if update.done {
                return Ok(Some(match update.result {
                    Some(operation::Result::Response(response)) => {
                        Message::decode(&response.value[..]).map_err(|_| Failure::malformed())?
                    }
                    Some(operation::Result::Error(status)) => {
                        reapi::ExecuteResponse { status: Some(status), ..Default::default() }
                    }
                    None => return Err(Failure::malformed()),
                }));
            }
            self.known.send_replace(Known::Named(update.name));
            let metadata = update.metadata.unwrap_or_default().value;
            let metadata =
                reapi::ExecuteOperationMetadata::decode(&metadata[..]).unwrap_or_default();
            if !matches!(metadata.stage(), Stage::CacheCheck | Stage::Queued) {
                let worker = metadata.partial_execution_metadata.unwrap_or_default().worker;
                let _ = self.progress.send(Progress::Started(connection.warnings.quote(&worker)));
            }
        }
        Ok(None)
    }
}

async fn conclude(session: &Session, response: reapi::ExecuteResponse) -> Operation {
    if let Some(status) = response.status.filter(|status| status.code != 0) {
        return Operation::Lost(quote(session, status.code.into(), &status.message));
    }
    let result = response.result.unwrap_or_default();
    let warnings = &session.connection.warnings;
    let worker = warnings.quote(&result.execution_metadata.unwrap_or_default().worker);
    let output = result.output_files.into_iter().find_map(|file| messages::digest(file.digest));
    if let (0, Some(output)) = (result.exit_code, output) {
        return Operation::Done { worker, output };
    }
    let printed = match messages::digest(result.stderr_digest) {
        Some(blob) if blob.size <= MOST_PRINTED => {
            session.blobs.clone().read_small(blob).await.unwrap_or_default()
        }
        _ => result.stderr_raw.into(),
    };
    let printed = String::from_utf8_lossy(&printed);
    let lines: Vec<_> = printed.lines().take(4).map(|line| warnings.quote(line.trim())).collect();
    let worker = if worker.is_empty() { "a worker" } else { &worker };
    let cause = format!("hbuild ended with status {} on {worker}", result.exit_code);
    Operation::Lost([cause].into_iter().chain(lines).collect::<Vec<_>>().join("\n"))
}

fn quote(session: &Session, code: Code, message: &str) -> String {
    format!("{code:?}: {}", session.connection.warnings.quote(message))
}
