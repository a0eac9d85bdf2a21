//! What every command starts with: the user's config, and the terminal.

use std::sync::Arc;

use animaflow_job::{Config, DeviceChoice, Planner, Preference, Preferences};
use animaflow_models::Observer;

use crate::progress::Progress;

pub struct Setup {
    pub config: Arc<Config>,
    pub progress: Arc<Progress>,
}

impl Setup {
    pub fn planner(&self, device: DeviceChoice) -> Planner {
        Planner::with_config(self.config.clone(), device, self.progress.clone())
    }

    /// The flag's value or else the config's, which the user is then told of.
    pub fn or_config<T: Clone>(&self, flag: Option<T>, pick: fn(&Preferences) -> &Preference<T>) -> Option<T> {
        flag.or_else(|| {
            let (value, text) = pick(&self.config.preferences).clone()?;
            self.progress.notice(&format!("from {}: {text}", self.config.path.display()));
            Some(value)
        })
    }
}
