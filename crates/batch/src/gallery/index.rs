//! The cards of a folder's pictures, and the writing of its two files from them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use animaflow_files::{Blame, disk, naming, text};
use animaflow_models::Observer;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{STATE, pages, thumbnail};
use crate::run::digest;
use crate::viewer::{Card, Packed};

/// Raised when a later release can no longer read the file as it stands.
const FORMAT: u32 = 1;
const FILE: &str = "cards.json";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    plan: Option<u32>,
    ours: BTreeMap<String, Vec<String>>,
    pictures: Packed,
}

/// One process has it at a time, so shards lose none of each other's cards.
pub struct GalleryIndex<'a> {
    root: &'a Path,
    pub cards: Vec<Card>,
    /// That of the latest batch.
    pub plan: Option<u32>,
    /// By file name, digests of what we wrote. A file that has none of them is the user's, or was edited.
    ours: BTreeMap<String, Vec<String>>,
    _lock: File,
}

impl<'a> GalleryIndex<'a> {
    pub fn open(root: &'a Path) -> Result<Self> {
        let state = root.join(STATE);
        let lock = fs::create_dir_all(&state)
            .and_then(|()| File::options().append(true).read(true).create(true).open(state.join("lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", root.display())).blame_input()?;
        // Where the file system has no locks, the next run adds the cards that were lost.
        let _ = lock.lock();
        let Stored { plan, ours, pictures, .. } = Stored::read(&state.join(FILE))?;
        let mut cards = pictures.unpack();
        // The folder may be anyone's, and these two become paths.
        cards.retain(|card| {
            card.id.bytes().all(|digit| digit.is_ascii_hexdigit())
                && Path::new(&card.file).components().all(|part| matches!(part, Component::Normal(_)))
        });
        Ok(Self { root, cards, plan, ours, _lock: lock })
    }

    pub fn close(self) -> Vec<Card> {
        self.cards
    }

    /// Adds cards or replaces those of their files, and follows pictures that were deleted or changed.
    pub fn update(&mut self, new: Vec<Card>) {
        let root = self.root;
        let mut new: HashMap<_, _> = new.into_iter().map(|card| (card.file.clone(), card)).collect();
        let follow = |old: Card| {
            let id = old.id.clone();
            let now =
                new.remove(&old.file).or_else(|| match root.join(&old.file).metadata().ok()?.len() == old.bytes {
                    true => Some(old),
                    false => Card::read(root, &old.file).ok(),
                });
            if now.as_ref().is_none_or(|now| now.id != id) {
                thumbnail::remove(root, &id);
            }
            now
        };
        self.cards = std::mem::take(&mut self.cards).into_iter().filter_map(follow).collect();
        self.cards.extend(new.into_values());

        // The latest batch in its file's order, then earlier ones as they stood, then other pictures by name.
        let rank = |card: &Card| match card.place {
            Some(place) if Some(place.plan) == self.plan => (0, place.line, place.position),
            Some(_) => (1, 0, 0),
            None => (2, 0, 0),
        };
        self.cards.sort_by(|a, b| match a.place.or(b.place) {
            Some(_) => rank(a).cmp(&rank(b)),
            None => alphanumeric_sort::compare_str(&a.file, &b.file),
        });
    }

    /// Writes the page and the index, and gives their paths.
    pub fn publish(&mut self, observer: &dyn Observer) -> Result<Vec<PathBuf>> {
        let pictures = Packed::new(&self.cards);
        let (index_name, old_index) = self.name_for("index.csv", observer);
        let (page_name, old_page) = self.name_for("gallery.html", observer);
        let page = pages::gallery(self.root, &self.cards, &pictures, &index_name)?;
        let outputs = [(page_name, old_page, page), (index_name, old_index, pages::index(&self.cards, self.plan)?)];
        // Both versions are noted first, so that whichever a kill leaves is known as ours.
        for (name, old, bytes) in &outputs {
            self.ours.insert(name.clone(), old.iter().cloned().chain([stamp(bytes)]).collect());
        }
        let (state, ours) = (self.root.join(STATE), self.ours.clone());
        let stored = Stored { format: FORMAT, plan: self.plan, ours, pictures };
        disk::replace(&state.join(FILE), &serde_json::to_vec(&stored)?)?;
        let put = |(name, _, bytes): (String, _, Vec<u8>)| {
            // By way of the hidden folder, so that a kill leaves nothing among the pictures.
            let (staged, path) = (state.join(&name), self.root.join(&name));
            disk::replace(&staged, &bytes)?;
            fs::rename(staged, &path).with_context(|| format!("cannot write {}", path.display()))?;
            Ok(disk::with_own_separators(path))
        };
        outputs.into_iter().map(put).collect()
    }

    /// The first name that is free or ours, and the digest of our file there.
    fn name_for(&self, wanted: &str, observer: &dyn Observer) -> (String, Option<String>) {
        let (mut name, mut number) = (wanted.to_owned(), 1);
        loop {
            let path = self.root.join(&name);
            let is_ours = |found: &String| self.ours.get(&name).is_some_and(|ours| ours.contains(found));
            let ours =
                path.is_file().then(|| fs::read(&path).ok()).flatten().map(|bytes| stamp(&bytes)).filter(is_ours);
            if ours.is_some() || path.symlink_metadata().is_err() {
                if number > 1 {
                    let theirs = self.root.join(wanted);
                    observer.notice(&format!("{} is yours or was edited, so ours is {name}", theirs.display()));
                }
                return (name, ours);
            }
            number += 1;
            name = naming::numbered(Path::new(wanted), number).display().to_string();
        }
    }
}

impl Stored {
    /// A damaged file only means that the cards are made again.
    fn read(path: &Path) -> Result<Self> {
        Ok(text::read_stored(path, FORMAT)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }
}

fn stamp(bytes: &[u8]) -> String {
    format!("{:032x}", digest([bytes]))
}
