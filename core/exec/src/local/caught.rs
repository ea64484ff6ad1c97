//! Which programs of a sandbox are caught, and the call that the shim's message stands for.

use std::sync::Arc;

use hbuild_store::action::Command;
use hbuild_store::tree::path;
use hbuild_store::{Result, text};

use crate::capture::Catches;
use crate::observed::{ObservedInputs, View};
use crate::{Call, CallHandler};

/// A handler, as the one that says which programs are caught.
pub struct Caught {
    pub handler: Arc<dyn CallHandler>,
}

impl Caught {
    /// Gives nothing if there is nothing to catch.
    pub async fn of(handler: Option<&Arc<dyn CallHandler>>) -> Result<Option<Self>> {
        let Some(handler) = handler.cloned() else { return Ok(None) };
        Ok(handler.catches_any().await?.then_some(Self { handler }))
    }

    pub fn catches(&self) -> Catches {
        let handler = self.handler.clone();
        Box::new(move |start| {
            let real_path = text::encode(start.real_path);
            let args = || Vec::from_iter(start.args.iter().map(text::encode));
            // An error comes up again when the call is read, and then fails the action.
            handler.is_compiler(&real_path).unwrap_or(true)
                || handler.generator(&text::encode(start.path), &real_path, &args()).is_some()
        })
    }

    /// The call that the shim has sent, as its caller made it. This blocks.
    pub fn call(&self, sent: hbuild_sandbox::Call, view: &Arc<View>) -> Result<Call> {
        let cwd = text::encode(&sent.cwd);
        let started_by = text::encode(&sent.program);
        let program = path::join(&cwd, &started_by);
        let mut args: Vec<_> = sent.args.iter().map(text::encode).collect();
        let mut inputs = ObservedInputs::new(view.clone(), Arc::default(), &Command::default())?;
        let real_path = inputs.find(&program)?.found.map_or(program.clone(), |(at, _)| at);
        let mut generator = None;
        if !self.handler.is_compiler(&real_path)? {
            // For a script, the kernel has put its interpreter before the arguments.
            let own = args.iter().skip(1).position(|arg| *arg == started_by);
            if let Some(position) = own.filter(|_| view.is_script(&real_path)) {
                args.drain(..=position);
            }
            let name = self.handler.generator(&program, &real_path, &args);
            generator = Some(name.unwrap_or_else(|| path::split(&program).1.to_owned()));
        }
        let variable = |(name, value): &(_, _)| (text::encode(name), text::encode(value));
        Ok(Call {
            program,
            args,
            generator,
            env: sent.env.iter().map(variable).collect(),
            cwd,
            process: sent.process,
            umask: sent.process.and_then(hbuild_sandbox::umask_of).unwrap_or(0o022),
            streams: Arc::new(sent.streams),
        })
    }
}
