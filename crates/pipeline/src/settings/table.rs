//! Every setting of a job. Flags, the keys of files, a sweep's axes and the columns of tables all come from here.
//!
//! A row has the help text, the type, the function that reads a value, and the name, group, kind and role. A row that
//! ends in `=> field = default` needs nothing more: it is `job.field`, and part of the record and of the identity. The
//! planner combines the others into the fields of [`Job`](crate::Job), which `job/facts.rs` describes.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use animaflow_sampler::{DEFAULT_SHIFT, Sampler, Scheduler};

use super::Stated::{Always, Nowhere, Within};
use super::spec::settings;
use super::values::{self, Area, Attention, Dtype, Enlargement, StepNoise};
use super::{Group, Kind, Role, Setting, Settings, Spec};
use crate::Fact;

settings! {
    /// What to draw; (word:1.3) gives a word more weight
    PROMPT: String = values::prompt, ("prompt", Picture, Text, Repeat);
    /// What to avoid [default: the model's own]
    NEGATIVE: String = values::prompt, ("negative", Picture, Text, Question).short('n').also(&["negative-prompt"])
        .stated(Always) => negative = String::new();
    /// Sides from 16 to 4096, rounded to multiples of 8 [default: 1024x1024]
    SIZE: (u32, u32) = values::size, ("size", Picture, Size, Question);
    /// One side of --size
    WIDTH: u32 = values::side, ("width", Picture, Whole, Question).stated(Within("size"));
    /// The other side of --size
    HEIGHT: u32 = values::side, ("height", Picture, Whole, Question).stated(Within("size"));
    /// The same seed gives the same picture [default: drawn and shown]
    SEED: Option<u64> = values::seed, ("seed", Picture, Whole, Repeat);
    /// Make N pictures, with seeds S, S+1, ...
    COUNT: u64 = values::count, ("count", Picture, Whole, Repeat).also(&["n-iter"]).stated(Nowhere);
    /// A set of settings: paper, fast, stock, or one from your config file
    PRESET: String = values::path, ("preset", Picture, Name, Method).stated(Nowhere);
    /// Take the settings of a picture by animaflow, A1111 or ComfyUI; any flag overrides
    FROM: Option<PathBuf> = values::picture, ("from", Picture, Path, Repeat).stated(Nowhere);
    /// Start from this PNG, JPEG or WebP, and take its size
    IMAGE: Option<PathBuf> = values::picture, ("image", Picture, Path, Repeat).also(&["init-image"]);
    /// How far to move from --image, from 0 to 1 [default: 0.6; 1 with --mask; 0.4 with --detail]
    DENOISE: f64 = values::share, ("denoise", Picture, Number, Question).also(&["denoising-strength"])
        .hides(&["sigmas"]).serves(&["image"]);
    /// Repaint only where this picture is white or transparent
    MASK: Option<PathBuf> = values::picture, ("mask", Picture, Path, Question);
    /// Fade the repainting in over this many pixels inside its edge [default: 0; more with --detail]
    MASK_BLUR: u32 = values::blur, ("mask-blur", Picture, Whole, Question).serves(&["mask", "detail"]);
    /// Redraw this rectangle of --image or --from, or each patch of --mask, enlarged to --size
    DETAIL: Option<Area> = values::detail, ("detail", Picture, Numbers, Question).placeholder("X,Y,W,H|mask");
    /// Enlarge by this factor or to this size, and refine
    HIRES: Enlargement = values::hires, ("hires", Picture, FactorOrSize, Question);
    /// How far that pass moves [default: 0.35]
    HIRES_DENOISE: f64 = values::share, ("hires-denoise", Picture, Number, Question).serves(&["hires"]);
    /// That pass's steps [default: half of --steps]
    HIRES_STEPS: usize = values::steps, ("hires-steps", Picture, Whole, Method).serves(&["hires"]);
    /// That pass's guidance [default: that of --cfg]
    HIRES_CFG: f64 = values::cfg, ("hires-cfg", Picture, Number, Question).serves(&["hires"]);
    /// An ESRGAN-type model that enlarges for that pass, by its path or name [default: Lanczos]
    UPSCALER: String = values::path, ("upscaler", Picture, Path, Question).also(&["hires-upscaler"]).serves(&["hires"]);
    /// An LLLite model, by its path or name; repeat for several, which take the next three options in order
    CONTROL: Option<(String, f64)> = values::control, ("control", Picture, PathAndStrength, Question).repeated();
    /// Its picture [default: --image]
    CONTROL_IMAGE: Option<PathBuf> = values::picture, ("control-image", Picture, Path, Repeat).repeated().serves(&["control"]);
    /// The mask of an inpainting model, or none [default: --mask]
    CONTROL_MASK: Option<PathBuf> = values::picture, ("control-mask", Picture, Path, Question).repeated().serves(&["control"]);
    /// The part of sampling in which it is on [default: 0..1]
    CONTROL_RANGE: RangeInclusive<f64> = values::range, ("control-range", Picture, Name, Question).repeated()
        .serves(&["control"]).placeholder("START..END");

    /// [default: 24]
    STEPS: usize = values::steps, ("steps", Sampling, Whole, Method).hides(&["sigmas"]);
    /// Guidance, from 0 to 100; at 1 a step takes half the time [default: 4]
    CFG: f64 = values::cfg, ("cfg", Sampling, Number, Question).also(&["cfg-scale"]).stated(Always) => cfg = 4.0;
    /// `animaflow samplers` lists them [default: flow_wls_3; below 16 steps, flow_wls_2]
    SAMPLER: Sampler = values::sampler, ("sampler", Sampling, Name, Method).also(&["sampler-name"]);
    /// Where the noise levels lie [default: simple; guided_wls has its own]
    SCHEDULER: Scheduler = values::scheduler, ("scheduler", Sampling, Name, Method).hides(&["sigmas"]);
    /// Higher values put more of the steps at high noise [default: 3]
    SHIFT: f64 = values::shift, ("shift", Sampling, Number, Method).stated(Always) => shift = DEFAULT_SHIFT;
    /// Explicit noise levels, as in 1,0.9,0.5,0, in place of --steps and --scheduler
    SIGMAS: Vec<f64> = values::sigmas, ("sigmas", Sampling, Numbers, Method).hides(&["steps", "scheduler", "denoise"]);
    /// How many velocities Flow-WLS fits [default: the number in its name]
    WINDOW: usize = values::window, ("window", Sampling, Whole, Method).stated(Within("sampler"));
    /// The degree of Flow-WLS's polynomial [default: 2]
    DEGREE: usize = values::degree, ("degree", Sampling, Whole, Method).stated(Within("sampler"));
    /// What each older velocity counts for in Flow-WLS [default: 0.85]
    GAMMA: f64 = values::gamma, ("gamma", Sampling, Number, Method).stated(Within("sampler"));
    /// How finely guided_wls steps near σ = 1; less is finer [default: 0.01]
    OFFSET: f64 = values::margin, ("offset", Sampling, Number, Method).stated(Within("sampler"));
    /// The same near σ = 0 [default: 0.25]
    FLOOR: f64 = values::margin, ("floor", Sampling, Number, Method).stated(Within("sampler"));
    /// How much of the guidance's slope guided_wls follows, from 0 to 1 [default: 0.5]
    TRUST: f64 = values::share, ("trust", Sampling, Number, Method).stated(Within("sampler"));
    /// Whose noise er_sde and the like add: cpu, or cuda for ComfyUI's on this machine's card [default: cpu]
    STEP_NOISE: StepNoise = values::step_noise, ("step-noise", Sampling, Name, Question).placeholder("cpu|cuda[:CAPACITY]");
    /// Lossy: int8 runs self-attention in 8 bits [default: auto]
    ATTENTION: Attention = values::attention, ("attention", Sampling, Name, Method).placeholder("auto|int8")
        => attention = Attention::Auto;
    /// Lossy: after N steps, forecast every other one instead of running the model [default: 0, off]
    STEP_CACHE: usize = values::step_cache, ("step-cache", Sampling, Whole, Method) => step_cache = 0;

    /// A name from `animaflow models`, or a ComfyUI models folder [default: Anima Aesthetic]
    MODEL: String = values::path, ("model", Model, Path, Question).placeholder("NAME|DIR");
    /// A LoRA, by its path or its name in the model folder's loras/; repeat for several
    LORA: () = values::lora, ("lora", Model, PathAndStrength, Question).also(&["loras"]).repeated();
    /// The diffusion model, such as a fine-tune
    DIT: String = values::path, ("dit", Model, Path, Question);
    /// The Qwen3 text encoder
    TEXT_ENCODER: String = values::path, ("text-encoder", Model, Path, Question);
    /// The VAE
    VAE: String = values::path, ("vae", Model, Path, Question);
    /// A folder with qwen.json and t5.json
    TOKENIZERS: String = values::path, ("tokenizers", Model, Path, Question).placeholder("DIR");
    /// auto, f32, bf16, f16 or int8 [default: auto, the device's 16 bits, or int8 for an INT8 file]
    DTYPE: Option<Dtype> = values::dtype, ("dtype", Model, Name, Question).placeholder("TYPE");
}
