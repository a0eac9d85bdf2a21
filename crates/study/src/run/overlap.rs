//! Saving one picture while the next is sampled.

use std::sync::mpsc;

use anyhow::Result;

/// Draws `items` on this thread and has `finish` take each on a second, in order. The first error of either ends both,
/// once the items before it are finished.
pub fn overlapped<T: Send>(
    items: impl Iterator<Item = Result<T>>,
    finish: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    // No buffer: one picture is being saved and one sampled, however slow the disk is.
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        let finisher = scope.spawn(|| receiver.into_iter().try_for_each(finish));
        let drawn = items.map_while(move |item| item.map(|item| sender.send(item).ok()).transpose()).collect();
        finisher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(drawn)
    })
}
