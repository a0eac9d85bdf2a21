//! Telling the user's mistakes from other failures.

/// An error in what the user gave: an argument, a setting or a file. The command exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Returns a [`BadInput`] with a formatted message.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => {
        return Err($crate::BadInput(format!($($message)*)).into())
    };
}

pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<BadInput>())
}

/// The error and its causes as users should read them. Under `RUST_BACKTRACE` candle puts a backtrace in its text.
pub fn message(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    text.split("\n   0: ").next().unwrap_or_default().trim_end().to_owned()
}

pub trait Blame<T> {
    /// Marks an error as the input's fault, keeping its whole message.
    fn blame_input(self) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> Blame<T> for Result<T, E> {
    fn blame_input(self) -> anyhow::Result<T> {
        self.map_err(|error| BadInput(message(&error.into())).into())
    }
}
