//! From a job to its record.

use animaflow_models::RecordedFile;

use super::{Base, Job};
use crate::options::Setting;
use crate::options::values::{Attention, Dtype};
use crate::record::{EARLIER_PASSES, PassKind, Record, RecordedControl, RecordedLora, RecordedRegion};

impl Job {
    /// `model_files` are by their roles, and `additions` in the order of [`Job::additions`]. `earlier` is the record of
    /// the [earlier job](Self::earlier).
    pub fn record(
        &self,
        model_files: Vec<(&str, RecordedFile)>,
        additions: Vec<RecordedFile>,
        earlier: Option<&Record>,
        device: &str,
    ) -> Record {
        let mut additions = additions.into_iter();
        let loras =
            self.loras.iter().zip(&mut additions).map(|(lora, file)| RecordedLora { file, strength: lora.strength });
        let loras: Vec<_> = loras.collect();
        let controls = self.controls.iter().zip(&mut additions).map(|(control, file)| RecordedControl {
            file,
            strength: control.strength,
            image: recorded(&control.image),
            mask: control.mask.as_ref().map(|mask| mask.file.clone()),
            start: *control.range.start(),
            end: *control.range.end(),
        });
        let controls: Vec<_> = controls.collect();
        let regions = self.regions.iter().map(|region| RecordedRegion {
            rectangle: region.mask().is_none().then(|| region.written_shape(None)),
            mask: region.mask().map(|mask| mask.file.clone()),
            prompt: region.prompt.clone(),
            weight: region.weight,
        });
        let start = self.start.as_ref();
        let others = [
            (
                Setting::Upscaler,
                self.hires.as_ref().and_then(|hires| hires.upscaler.as_ref()).and_then(|_| additions.next()),
            ),
            (Setting::Image, start.map(|start| recorded(&start.base))),
            (Setting::Mask, start.and_then(|start| Some(start.mask.as_ref()?.file.clone()))),
        ];
        let files =
            model_files.into_iter().chain(others.into_iter().filter_map(|(setting, file)| Some((setting.name, file?))));
        let earlier =
            earlier.or(self.history().map(|history| &*history.record)).map(Record::stages).unwrap_or_default();
        let pass = start.map_or(PassKind::Draw, |start| start.pass);
        let has_a_new_shortcut = self.coarse_until.is_some()
            || self.cfg_range != (0.0..=1.0)
            || self.dtype == Dtype::Int8All
            || self.dtype == Dtype::Int8 && self.attention == Attention::Auto;
        let needs_format_3 = !earlier.is_empty()
            || has_a_new_shortcut
            || self.sampler.fixed_sigmas().is_some()
            || !self.upscales.is_empty()
            || self.is_steered()
            || matches!(pass, PassKind::Outpaint | PassKind::Hires)
            || self.hires.as_ref().is_some_and(|hires| hires.tile.is_some() || pass != PassKind::Draw);
        let needs_format_2 =
            !controls.is_empty() || loras.iter().any(|lora| lora.strength.text() != lora.strength.model);
        Record {
            format: if needs_format_3 { 3 } else { 1 + u32::from(needs_format_2) },
            program: concat!("animaflow ", env!("CARGO_PKG_VERSION")).to_owned(),
            settings: self.portable_settings().into_iter().map(|(setting, text)| (setting.name.into(), text)).collect(),
            model: self.model.name().to_owned(),
            files: files.map(|(role, file)| (role.to_owned(), file)).collect(),
            tagged_loras: (!loras.is_empty()).then_some(self.tagged_loras),
            loras,
            controls,
            regions: regions.collect(),
            device: device.to_owned(),
            libraries: Vec::new(),
            pass: needs_format_3.then_some(pass),
            upscales: additions.collect(),
            earlier,
            needs_image: self.history().is_some_and(|history| !history.is_exact),
            pixels_sha256: None,
        }
    }
}

fn recorded(base: &Base) -> RecordedFile {
    base.picture().map_or_else(|| RecordedFile::new(EARLIER_PASSES, None), |picture| picture.file.clone())
}
