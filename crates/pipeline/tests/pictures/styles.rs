//! Presets that put text around the prompt, and that stack.

use crate::studio::{Pairs, Studio, assert_says, refusal};

const CONFIG: &str = r#"
model = "demo"
preset = "dusk"
[presets.dusk]
prompt = "{prompt} at dusk"
negative = "red, {negative}"
cfg = 3
[presets.hills]
prompt = "hills, {prompt}, far"
cfg = 5
steps = 7
"#;

#[test]
fn styles_nest_and_the_later_preset_wins() {
    let studio = Studio::new();
    let job = |pairs: Pairs| studio.plan_with(CONFIG, &[&[("prompt", "a star")], pairs].concat()).unwrap();
    for (pairs, prompt, negative, cfg) in [
        (&[][..], "a star at dusk", "red", 3.0),
        (&[("negative", "blue"), ("preset", "fast")], "a star at dusk", "red, blue", 3.0),
        (&[("preset", "dusk+hills")], "hills, a star at dusk, far", "red", 5.0),
        (&[("preset", "Hills + dusk")], "hills, a star, far at dusk", "red", 3.0),
        (&[("preset", "none")], "a star", "", 3.0),
    ] {
        let job = job(pairs);
        assert_eq!((&*job.prompt, &*job.negative, job.cfg), (prompt, negative, cfg), "{pairs:?}");
    }
    let stacked = job(&[("preset", "hills+dusk")]);
    assert_eq!((stacked.steps(), stacked.subject()), (7, "a star, far at dusk"));
    assert_says(&refusal(studio.plan_with(CONFIG, &[("preset", "dusk+dawn")])), &["\"dawn\" is not one of"]);
    assert_says(&refusal(studio.plan_with("[presets.a]\nprompt = 'ink'", &[])), &["line 2", "put {prompt} in it"]);
}

#[test]
fn quality_has_each_models_own_tags() {
    let studio = Studio::new();
    let texts = |model, more: Pairs| {
        let job =
            studio.plan(&[&[("prompt", "1girl"), ("preset", "quality"), ("model", model)], more].concat()).unwrap();
        [job.prompt.clone(), job.negative.clone()]
    };
    let (scores, flaws) = ("score_1, score_2, score_3", "artist name, blurry, jpeg artifacts, chromatic aberration");
    assert_eq!(
        texts("base", &[]),
        [
            "masterpiece, best quality, score_7, safe, 1girl".into(),
            format!("worst quality, low quality, {scores}, {flaws}")
        ]
    );
    for model in ["aesthetic", "turbo"] {
        assert_eq!(
            texts(model, &[("negative", "hat")]),
            ["masterpiece, best quality, safe, 1girl".into(), format!("worst quality, low quality, {flaws}, hat")]
        );
    }
    assert_eq!(texts("demo", &[]), ["1girl", ""]);
}

#[test]
fn from_adds_a_style_only_to_a_new_text() {
    let mut studio = Studio::new();
    let [plain, styled] = [("plain.png", "a star"), ("styled.png", "a star at dusk")]
        .map(|(name, prompt)| studio.save(name, &[("prompt", prompt), ("size", "16x16"), ("steps", "1")]));
    for (pairs, prompt, negative) in [
        (&[("from", &*plain)][..], "a star", ""),
        (&[("from", &plain), ("prompt", "a heart")], "a heart at dusk", ""),
        (&[("from", &plain), ("preset", "dusk")], "a star at dusk", "red"),
        (&[("from", &styled), ("preset", "dusk")], "a star at dusk", "red"),
    ] {
        let job = studio.plan_with(CONFIG, pairs).unwrap();
        assert_eq!([&job.prompt, &job.negative], [prompt, negative], "{pairs:?}");
    }
}
