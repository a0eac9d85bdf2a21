//! Reading our own record.

use animaflow_models::RecordedFile;

use super::Metadata;
use crate::migrate;
use crate::record::Record;

impl Metadata {
    pub(super) fn adopt(&mut self, record: Record) {
        record.settings.iter().for_each(|(name, value)| self.set_named(name, value));
        self.tagged_loras = migrate::tagged_loras(&record);
        (self.files, self.loras, self.controls) = (record.files, record.loras, record.controls);
        (self.program, self.model, self.device) = (Some(record.program), Some(record.model), Some(record.device));
        let of_controls =
            self.controls.iter_mut().flat_map(|it| [&mut it.file, &mut it.image].into_iter().chain(&mut it.mask));
        for file in self.files.values_mut().chain(self.loras.iter_mut().map(|lora| &mut lora.file)).chain(of_controls) {
            *file =
                RecordedFile::new(&file.name, file.sha256.as_deref()).with_tensors_hash(file.tensors_sha256.as_deref());
        }
    }
}
