//! Small copies of large pictures. Where one is missing, the page shows the picture itself.

use std::fs;
use std::path::Path;

use animaflow_files::codec::{self, Encoding, Extras, Format, Quality};
use animaflow_files::disk;
use animaflow_models::Observer;
use anyhow::Result;

use super::STATE;
use crate::viewer::Card;

/// A picture with no longer side is its own thumbnail.
pub const LONGEST_SIDE: u32 = 448;
const JPEG_QUALITY: u8 = 85;

/// Within the pictures' folder. A thumbnail is named `ID.jpg`.
pub fn folder() -> String {
    format!("{STATE}/thumbnails")
}

/// The file to show in a grid, within the pictures' folder.
pub fn of(card: &Card) -> String {
    if card.size.0.max(card.size.1) > LONGEST_SIDE { file(&card.id) } else { card.file.clone() }
}

/// Makes the card's thumbnail, if it needs one and has none.
pub fn provide(root: &Path, card: &Card, observer: &dyn Observer) {
    let (picture, small) = (root.join(&card.file), root.join(of(card)));
    if !small.exists()
        && picture.exists()
        && let Err(error) = reduced(&picture).and_then(|jpeg| disk::replace(&small, &jpeg))
    {
        observer.notice(&format!("{} has no thumbnail: {error:#}", picture.display()));
    }
}

pub fn remove(root: &Path, id: &str) {
    let _ = fs::remove_file(root.join(file(id)));
}

fn file(id: &str) -> String {
    format!("{}/{id}.jpg", folder())
}

fn reduced(picture: &Path) -> Result<Vec<u8>> {
    let small = codec::read(picture)?.pixels.thumbnail(LONGEST_SIDE, LONGEST_SIDE);
    codec::encode(&small, Encoding { format: Format::Jpeg, quality: Quality(JPEG_QUALITY) }, Extras::default())
}
