//! The pictures that jobs name, each read once however many name it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use animaflow_files::colour::Colours;
use animaflow_files::{Blame, bad_input};
use animaflow_models::{Observer, Stamps};
use anyhow::{Context, Result};

use crate::input::InputPicture;
use crate::input::mask::Mask;
use crate::job::{Detail, Start};
use crate::options::values::Area;
use crate::options::{Options, Written};
use crate::patches::{self, Rectangle};

/// A mask's hash, and the picture's size.
type MaskAtSize = (Option<String>, (u32, u32));

#[derive(Default)]
pub struct Inputs {
    /// By the file, and whether it is a mask.
    pictures: HashMap<(Stamps, bool), Arc<InputPicture>>,
    patches: HashMap<MaskAtSize, Arc<[Rectangle]>>,
}

impl Inputs {
    pub fn start(&mut self, options: &Options, observer: &dyn Observer) -> Result<Option<Start>> {
        let (image, mask, area) =
            (options.image.clone().flatten(), options.mask.clone().flatten(), options.detail.flatten());
        let Some(image) = image else {
            return match (mask, area) {
                (Some(_), _) => bad_input!("a mask needs the picture to repaint; give --image"),
                (_, Some(_)) => bad_input!("detail needs the picture to redraw; give --image or --from"),
                _ => Ok(None),
            };
        };
        let image = self.open(&image, false, observer)?;
        let mask = mask.map(|mask| self.open(&mask, true, observer)).transpose()?;
        let shown =
            |picture: &InputPicture| format!("{} is {}x{}", picture.path.display(), picture.size.0, picture.size.1);
        if let Some(mask) = mask.as_ref().filter(|mask| !same_shape(mask.size, image.size)) {
            bad_input!("the mask {}, but {}; draw the mask over that picture", shown(mask), shown(&image));
        }
        let patches = match (area, &mask) {
            (None, _) => None,
            (Some(Area::Mask), None) => bad_input!("detail mask needs --mask; give one, or a rectangle as X,Y,W,H"),
            (Some(Area::Mask), Some(mask)) => Some(self.patches(mask, image.size)?),
            (Some(area @ Area::Rectangle(part)), _) if part.right() > image.size.0 || part.bottom() > image.size.1 => {
                bad_input!(
                    "detail {} reaches beyond the picture: {}; give the left, top, width and height",
                    area.text(),
                    shown(&image)
                )
            }
            (Some(Area::Rectangle(part)), _) => Some([part].into()),
        };
        let detail = area.zip(patches).map(|(area, patches)| Detail { area, patches });
        let mask_blur = options.mask_blur.filter(|&pixels| detail.is_some() || (mask.is_some() && pixels > 0));
        Ok(Some(Start { image, mask, mask_blur, detail }))
    }

    pub fn open(&mut self, path: &Path, as_mask: bool, observer: &dyn Observer) -> Result<Arc<InputPicture>> {
        let version = (Stamps::of([path]), as_mask);
        if let Some(picture) = self.pictures.get(&version) {
            return Ok(picture.clone());
        }
        let (picture, decoded) = InputPicture::open(path)?;
        if as_mask {
            let mask = Mask::new(decoded);
            let (part, percent) = (mask.marked_by, 100.0 * mask.share());
            observer.notice(&format!("repainting the {part} part of {}: {percent:.1}% of the picture", path.display()));
        } else if decoded.profile.as_deref().is_some_and(|profile| Colours::of(profile).is_none()) {
            observer.notice(&format!(
                "the colour profile of {} cannot be used, so its colours are taken as sRGB",
                path.display()
            ));
        }
        Ok(self.pictures.entry(version).or_insert(Arc::new(picture)).clone())
    }

    fn patches(&mut self, mask: &InputPicture, size: (u32, u32)) -> Result<Arc<[Rectangle]>> {
        let key = (mask.file.sha256.clone(), size);
        if !self.patches.contains_key(&key) {
            let found =
                patches::of(&mask.mask_levels(size)?).with_context(|| mask.path.display().to_string()).blame_input()?;
            self.patches.insert(key.clone(), found.into());
        }
        Ok(self.patches[&key].clone())
    }
}

/// Whether one is the other scaled, to within a pixel of the smaller.
fn same_shape(a: (u32, u32), b: (u32, u32)) -> bool {
    (a.0 * b.1).abs_diff(a.1 * b.0) <= a.0.max(a.1).max(b.0).max(b.1)
}
