//! How samplers are spelled.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::sampler::{Family, Fit, Form, Guided};
use crate::{Error, Sampler};

/// A name in lower case with underscores, from the likes of `ER SDE` and `sgm-uniform`.
pub(crate) fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

impl Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Sde => "sde",
            Self::Heun => "heun",
            Self::Ancestral => "ancestral",
        })
    }
}

impl Display for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self.0 {
            Family::FlowWls(Fit { window, degree, gamma }) => {
                let degree = unless_usual("degree", degree, Fit::DEFAULT.degree);
                format!("flow_wls_{window}{degree}{}", unless_usual("gamma", gamma, Fit::DEFAULT.gamma))
            }
            Family::GuidedWls(Guided { snr, trust }) => {
                let offset = unless_usual("offset", snr.offset, Guided::DEFAULT.snr.offset);
                let floor = unless_usual("floor", snr.floor, Guided::DEFAULT.snr.floor);
                format!("guided_wls{offset}{floor}{}", unless_usual("trust", trust, Guided::DEFAULT.trust))
            }
            Family::Written(ref file) => file.name.clone(),
            Family::Euler => "euler".into(),
            Family::EulerAncestral => "euler_ancestral".into(),
            Family::Heun => "heun".into(),
            Family::ErSde => "er_sde".into(),
            Family::Dpmpp2m => "dpmpp_2m".into(),
            Family::ResMultistep => "res_multistep".into(),
            Family::UniPc => "uni_pc".into(),
            Family::AdamsBashforth(order) => format!("ab_{order}"),
            Family::Cab(order) => format!("cab_{order}"),
            Family::FlowUniPc(order) => format!("flow_unipc_{order}"),
            Family::DpmMultistep(order, form) => format!("dpmpp_{order}m_{form}"),
            Family::DpmAdaptive(form) => format!("dpmpp_adaptive_{form}"),
            Family::DpmSinglestep(stages, form) => format!("dpmpp_{stages}s_{form}"),
        })
    }
}

fn unless_usual<T: Display + PartialEq>(parameter: &str, value: T, usual: T) -> String {
    if value == usual { String::new() } else { format!(":{parameter}={value}") }
}

impl FromStr for Sampler {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.split(':');
        let mut sampler = named(parts.next().unwrap_or_default())?;
        let mut seen = Vec::new();
        for part in parts {
            let pair = part.split_once('=').map(|(key, value)| (plain(key), value.trim()));
            let Some((key, value)) = pair.filter(|(key, _)| !seen.contains(key)) else {
                return Err(Error::Parameter(part.into()));
            };
            sampler = sampler.with(&key, value)?;
            seen.push(key);
        }
        Ok(sampler)
    }
}

fn named(text: &str) -> Result<Sampler, Error> {
    // AUTOMATIC1111 writes "DPM++ 2M" and stable-diffusion.cpp "dpm++2m".
    let name = plain(text).replace("dpm++_", "dpmpp_").replace("dpm++", "dpmpp_");
    // sd-scripts writes "k_euler_a".
    let name = match name.strip_prefix("k_").unwrap_or(&name) {
        "flow_wls" => return Ok(Sampler::default()),
        "euler_a" => "euler_ancestral",
        "unipc" => "uni_pc",
        // In ComfyUI the ending says where the noise is drawn. Here that never changes the picture.
        name if name.starts_with("dpmpp_") => name.strip_suffix("_gpu").unwrap_or(name),
        name => name,
    };
    if let Some(Ok(window)) = name.strip_prefix("flow_wls_").map(str::parse::<usize>) {
        return Sampler::default().with("window", window);
    }
    let found = Sampler::all().into_iter().find(|sampler| sampler.to_string() == name);
    found.ok_or_else(|| Error::unknown("sampler", text, Sampler::all().iter()))
}
