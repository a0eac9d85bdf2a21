//! Keeping the gallery current during a batch, on a thread of its own.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use animaflow_models::Observer;
use anyhow::Result;

use super::index::GalleryIndex;
use super::thumbnail;
use crate::run::{Made, Origin, Run, RunFolder, Saved, Task, digest};
use crate::viewer::{Card, Place};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the rewrite before it, so the rewrites' share of a run does not grow with it.
const PAUSE_FACTOR: u32 = 200;

/// Does `work` with a run whose pictures also go into the folder's gallery. `tasks` are those of all shards, and none
/// for a stream. Trouble with the gallery is told to the observer, and does not stop the run.
pub fn with_live_gallery<T>(folder: &RunFolder, tasks: &[Task], run: &Run, work: impl FnOnce(&Run) -> T) -> T {
    let (sender, receiver) = mpsc::channel();
    let (observer, no_metadata) = (&*run.observer, run.save.no_metadata);
    let result = thread::scope(|scope| {
        // `scripts/measure-gallery` finds it by its name.
        let keeper = thread::Builder::new().name("gallery".to_owned());
        if let Err(error) = keeper.spawn_scoped(scope, move || keep(folder, tasks, &receiver, no_metadata, observer)) {
            complain(observer, &error.into());
        }
        let passed_on = run.answer;
        let answer = move |origin: &Origin, saved: &Result<Saved>| {
            if let Ok(saved) = saved {
                let _ = sender.send((saved.task.clone(), saved.made.clone()));
            }
            passed_on(origin, saved)
        };
        work(&Run { answer: &answer, ..run.clone() })
    });
    run.name_earlier_prompts(folder, tasks);
    result
}

fn keep(
    folder: &RunFolder,
    tasks: &[Task],
    pictures: &Receiver<(Task, Made)>,
    no_metadata: bool,
    observer: &dyn Observer,
) {
    let root = folder.root();
    let keys: Vec<_> = tasks.iter().map(Task::key).collect();
    // Shards agree on this. Each stream is a plan of its own.
    let plan =
        if tasks.is_empty() { fastrand::u32(..) } else { digest(keys.iter().map(|key| key.to_le_bytes())) as u32 };
    let positions: HashMap<_, _> = keys.into_iter().zip(0..).collect();
    let mut arrivals = 0..;
    let mut card = |(task, made): (Task, Made)| {
        let position = positions.get(&task.key()).copied().or_else(|| arrivals.next())?;
        let place = Some(Place { plan, line: task.origin.line?, position });
        // Its file may have been deleted already.
        let mut card = Card::of_job(&task.job).with_picture(root, &made).ok()?;
        if no_metadata {
            card.drop_prompts();
        }
        Some(Card { place, ..card })
    };

    let (mut waiting, mut due) = (Vec::new(), Instant::now() + SHORTEST_PAUSE);
    let write = |waiting: &mut Vec<Card>| {
        let start = Instant::now();
        let written = GalleryIndex::open(root, observer).and_then(|mut index| {
            index.plan = Some(plan);
            index.update(waiting.clone());
            // Earlier pictures that have prompts are left out, since their names would show them too.
            index.cards.retain(|card| !(no_metadata && card.has_prompts()));
            index.publish()
        });
        let due = Instant::now() + SHORTEST_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        match written {
            Ok(_) => waiting.drain(..).for_each(|card| thumbnail::provide(root, &card, observer)),
            Err(error) => complain(observer, &error),
        }
        due
    };
    while let Ok(first) = pictures.recv() {
        let more = std::iter::from_fn(|| pictures.recv_timeout(due.saturating_duration_since(Instant::now())).ok());
        waiting.extend([first].into_iter().chain(more).filter_map(&mut card));
        // Writing would bring back a folder that was moved. The run itself reports that.
        if folder.ensure_in_place().is_ok() {
            due = write(&mut waiting);
        }
    }
}

fn complain(observer: &dyn Observer, error: &anyhow::Error) {
    observer.notice(&format!("the gallery is not current ({error:#}); `animaflow gallery` makes it again"));
}
