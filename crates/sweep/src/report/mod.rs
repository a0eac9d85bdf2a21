//! What a sweep writes: two tables, contact sheets and a page.

mod arrangement;
mod html;
mod layout;
mod lettering;
mod plot;
mod sheet;
mod statistics;
mod summary;
mod tables;
mod thumbnails;

use std::path::{Path, PathBuf};

use animaflow_job::Setting;
use animaflow_job::options::Kind;

use animaflow_batch::outputs::Outputs;
use animaflow_files::counted;
pub use animaflow_job::options::Role;
use animaflow_job::{Job, Value};
use animaflow_models::Observer;
use anyhow::Result;

pub use self::arrangement::{Arrangement, Grid};
use self::layout::Layout;
pub use self::tables::score_cell;
use animaflow_batch::run::{Made, Status};

use crate::score::{Metric, Scores};

pub const PAGE: &str = "report.html";

/// An axis with more than one value.
#[derive(Clone)]
pub struct Dimension {
    pub name: String,
    /// A phrase or a LoRA's strength has none.
    pub setting: Option<Setting>,
    /// What stands before each of its labels.
    pub title: String,
    pub role: Role,
    /// As the user wrote them, but a file goes by its name unless two have the same.
    pub values: Vec<String>,
    /// As short as still tells them apart.
    pub labels: Vec<String>,
}

pub struct Entry<'a> {
    pub job: &'a Job,
    /// Its place along each dimension. A reference that is no cell of the grid has none.
    pub place: Option<Vec<usize>>,
    pub status: Status,
    /// The entry that it is compared with.
    pub reference: Option<usize>,
    pub scores: Scores,
}

pub struct Results<'a> {
    pub folder: &'a Path,
    pub dimensions: Vec<Dimension>,
    pub arrangement: Arrangement,
    /// The entry in each cell of the grid, the last dimension changing fastest. Cells with one job share an entry.
    pub cells: &'a [usize],
    pub entries: Vec<Entry<'a>>,
    pub metrics: Vec<Metric>,
    /// In words.
    pub reference: String,
    /// The one picture that all are compared with, if there is one.
    pub reference_file: Option<PathBuf>,
}

impl Results<'_> {
    /// Writes the tables, the sheets and the page, and tells the user where they are.
    pub fn write(&self, outputs: &mut Outputs, observer: &dyn Observer) -> Result<()> {
        let (panels, layout) = (summary::panels(self), Layout::new(self));
        let results = outputs.write("results.csv", tables::results(self)?.as_bytes())?;
        let summary = outputs.write("summary.csv", tables::summary(self, &panels)?.as_bytes())?;
        let sheets = sheet::write_all(self, &layout, outputs, observer)?;
        let page = outputs.finish(&html::page(self, &panels, &layout)?)?;
        let mut names =
            Vec::from([&results, &summary, &sheets[0], &page].map(|name| outputs.path(name).display().to_string()));
        names.extend((sheets.len() > 1).then(|| counted(sheets.len() - 1, "further sheet")));
        observer.notice(&format!("results: {}", names.join(", ")));
        Ok(())
    }

    fn entry_at(&self, place: &[usize]) -> usize {
        self.cells[self.dimensions.iter().zip(place).fold(0, |cell, (axis, index)| cell * axis.values.len() + index)]
    }

    /// The value at this place of the axis of this setting.
    fn written(&self, setting: Setting, place: &[usize]) -> Option<&str> {
        let (axis, &index) = self.dimensions.iter().zip(place).find(|(axis, _)| axis.setting == Some(setting))?;
        Some(&axis.values[index])
    }

    /// Whether the picture is the same all along the axis, as with a strength of no LoRA or a window of Euler's.
    fn ignores(&self, axis: usize, place: &[usize]) -> bool {
        let (entry, mut other) = (self.entry_at(place), place.to_vec());
        (0..self.dimensions[axis].values.len()).all(|index| {
            other[axis] = index;
            self.entry_at(&other) == entry
        })
    }

    fn has_references(&self) -> bool {
        self.reference_file.is_some() || self.entries.iter().any(|entry| entry.reference.is_some())
    }

    /// The entries that are cells of the grid, with their places.
    fn pictures(&self) -> impl Iterator<Item = (&Entry<'_>, &[usize])> {
        self.entries.iter().filter_map(|entry| Some((entry, entry.place.as_deref()?)))
    }

    fn title(&self) -> String {
        let names: Vec<_> = self.dimensions.iter().map(|dimension| dimension.name.as_str()).collect();
        if names.is_empty() { "Sweep".to_owned() } else { format!("Sweep of {}", names.join(" × ")) }
    }

    /// The settings that every picture has, with the prompts last.
    fn shared_settings(&self) -> Vec<(Setting, String)> {
        let mut each = self.pictures().map(|(entry, _)| entry.settings());
        let mut shared = each.next().unwrap_or_default();
        // Where only phrases vary a text, the first picture has it as it was written.
        let is_axis = |setting| self.dimensions.iter().any(|axis| axis.setting == Some(setting));
        let has_phrases = self.dimensions.iter().any(|axis| axis.name == "phrase");
        let is_one_text = |setting: Setting| {
            setting.kind == Kind::Text && has_phrases && !is_axis(setting) && !is_axis(Setting::From)
        };
        each.for_each(|settings| shared.retain(|setting| is_one_text(setting.0) || settings.contains(setting)));
        shared.retain(|(_, value)| !value.is_empty());
        shared.sort_by_key(|(setting, _)| setting.kind == Kind::Text);
        shared
    }

    /// A sentence on what is not there, if anything.
    fn gaps(&self) -> Option<String> {
        let count = |is: fn(&Status) -> bool| self.entries.iter().filter(|entry| is(&entry.status)).count();
        let missing = count(|status| matches!(status, Status::Missing));
        let failed = count(|status| matches!(status, Status::Failed(_)));
        let total = self.entries.len();
        (missing + failed > 0).then(|| {
            format!("This run is incomplete: of {total} pictures, {missing} not made yet and {failed} failed.")
        })
    }
}

impl Dimension {
    fn label(&self, index: usize) -> String {
        format!("{} {}", self.title, self.labels[index]).trim_start().to_owned()
    }
}

impl Entry<'_> {
    /// Those that the job states.
    fn settings(&self) -> Vec<(Setting, String)> {
        let stated = self.job.facts().into_iter().filter(|fact| !matches!(fact.value, Value::Implied(_)));
        stated.map(|fact| (fact.setting, fact.shown())).collect()
    }

    pub fn made(&self) -> Option<&Made> {
        if let Status::Done(made) = &self.status { Some(made) } else { None }
    }

    /// Sampling and decoding. Loading and reading the prompt fall on whichever picture comes first, so they are left out.
    fn seconds(&self) -> Option<f64> {
        self.made().map(|made| made.timings.sample_s + made.timings.decode_s)
    }
}

/// The place of a cell in a grid whose last side changes fastest.
pub fn place_of(mut cell: usize, sides: &[usize]) -> Vec<usize> {
    let mut place = vec![0; sides.len()];
    for (index, side) in place.iter_mut().zip(sides).rev() {
        *index = cell % side;
        cell /= side;
    }
    place
}

/// A score with as many digits as a reader can use.
fn rounded(metric: Metric, value: f64) -> String {
    match metric {
        _ if value.is_infinite() => "∞".to_owned(),
        Metric::Psnr | Metric::ClipScore => format!("{value:.2}"),
        _ if value != 0.0 && value.abs() < 0.001 => format!("{value:.1e}"),
        _ => format!("{value:.4}"),
    }
}
