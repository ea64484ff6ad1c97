//! `hbuild key`: makes a signing key, and shows its public half. The secret half is never shown.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result, SecretKey};

use crate::settings::keys;
use crate::ui;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Write a new secret key to FILE, and print its public key
    Generate { file: PathBuf },
    /// Print the public key of the secret key in FILE
    Show {
        #[arg(allow_hyphen_values = true)]
        file: PathBuf,
    },
}

pub fn run(command: &Command) -> Result<()> {
    let key = match command {
        Command::Generate { file } => generate(file)?,
        Command::Show { file } if keys::is_pem(&file.to_string_lossy()) => {
            return Err(Error::input("other users can read a command line, so it takes no key")
                .with_hint("name the key's file; `/dev/stdin` reads it from a pipe"));
        }
        Command::Show { file } => {
            keys::secret_from_file(file).map_err(|error| error.context(file.display()))?
        }
    };
    ui::data(&key.public().to_string());
    Ok(())
}

fn generate(path: &Path) -> Result<SecretKey> {
    let key = SecretKey::generate()?;
    let name = path.display();
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut file = created.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::input(format!("{name} exists, and is left as it is"))
            .with_hint("choose another name, or see its public key with `hbuild key show`"),
        _ => Error::input(format!("cannot create {name}: {cause}"))
            .with_hint("name a file in a folder that exists and can be written"),
    })?;
    file.write_all(key.to_pem().as_bytes()).and_then(|()| file.sync_all()).map_err(|cause| {
        let _ = std::fs::remove_file(path);
        Error::host(format!("cannot write {name}: {cause}"))
    })?;
    Ok(key)
}
