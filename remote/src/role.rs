//! The two uses of a server, which have their own credentials and their own ways to fail.

/// What a build uses a server for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The remote cache.
    Cache,
    /// Remote execution.
    Executor,
}

impl Role {
    /// The environment variables that hold its token, its login and its headers.
    pub fn variables(self) -> [&'static str; 3] {
        match self {
            Self::Cache => ["HBUILD_TOKEN", "HBUILD_REMOTE_LOGIN", "HBUILD_REMOTE_HEADERS"],
            Self::Executor => {
                ["HBUILD_EXECUTOR_TOKEN", "HBUILD_EXECUTOR_LOGIN", "HBUILD_EXECUTOR_HEADERS"]
            }
        }
    }
}
