//! Layers in 8 bits against comfy-kitchen in f32. scripts/formats/make_int8_files.py ran it.

use std::collections::HashMap;

use animaflow_anima::{Build, Dit, Int8Layers};
use animaflow_ops::{Backend, HostTensor, Linear, Precision, relative_error};
use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::files::{self, Draft, data, lora};
use crate::{EXPECTED, Model, assert_close, f32_backend};

const INT8: Build = Build { int8: Some(Int8Layers::Usual), for_control: false };

fn expected() -> HashMap<String, Tensor> {
    candle_core::safetensors::load(files::path("int8_expected.safetensors"), &Device::Cpu).unwrap()
}

fn backends() -> [Backend; 2] {
    [f32_backend(), Backend::tuned(&Device::Cpu, Precision::F32).0]
}

fn in_8_bits(model: &Model, backend: &Backend) -> Result<Tensor> {
    model.velocity_of(&Dit::load(&model.dit, backend, INT8, None)?)
}

#[test]
fn a_layer_is_quantised_and_run_as_comfy_kitchen_does() -> Result<()> {
    let expected = expected();
    for backend in backends() {
        let layer = Linear::quantised(&backend, &[HostTensor::from_tensor(&expected["weight"])?], None)?;
        assert_close(&layer.forward(&expected["x"])?, &expected["product"], "the layer");
    }
    Ok(())
}

#[test]
fn an_int8_file_runs_on_its_own_integers() -> Result<()> {
    for (name, backend) in
        ["int8", "int8_convrot"].into_iter().flat_map(|name| backends().map(|backend| (name, backend)))
    {
        let model = Model::with_dit(&data(&format!("{name}.safetensors")))?;
        assert!(model.dit.has_int8() && relative_error(&expected()[name], &EXPECTED[name])? > 1e-3);
        assert_close(&in_8_bits(&model, &backend)?, &expected()[name], name);
    }
    Ok(())
}

#[test]
fn a_lora_on_an_int8_file_is_kept_and_gives_the_same_result_each_time() -> Result<()> {
    let mut model = Model::with_dit(&data("int8_convrot.safetensors"))?;
    model.apply(&lora("on_int8"), 0.7)?;
    let velocity = in_8_bits(&model, &f32_backend())?;
    let (with, without) =
        (relative_error(&velocity, &EXPECTED["on_int8"])?, relative_error(&velocity, &EXPECTED["int8_convrot"])?);
    assert!(with < 0.02 && without > 5.0 * with, "{with} and {without}");
    assert_eq!(relative_error(&in_8_bits(&model, &f32_backend())?, &velocity)?, 0.0);
    Ok(())
}

#[test]
fn the_first_and_last_blocks_of_a_float_file_stay_as_they_are() -> Result<()> {
    let error = |blocks| {
        let model = Model::with_dit(&Draft::dit_of_blocks(blocks).source())?;
        anyhow::Ok(relative_error(&in_8_bits(&model, &f32_backend())?, &model.velocity()?)?)
    };
    assert_eq!(error(2)?, 0.0);
    assert!((1e-4..0.03).contains(&error(6)?));
    Ok(())
}

#[test]
fn layers_that_are_taken_over_from_an_earlier_dit_bring_none_of_its_loras() -> Result<()> {
    let mut earlier = None;
    for (name, for_control) in [("kohya", false), ("plain", false), ("diff", true), ("plain", true), ("loha", false)] {
        let mut model = Model::plain();
        if name != "plain" {
            model.apply(&lora(name), 0.7)?;
        }
        let dit = Dit::load(&model.dit, &f32_backend(), Build { int8: None, for_control }, earlier)?;
        assert_close(&model.velocity_of(&dit)?, &EXPECTED[name], name);
        earlier = Some(dit);
    }
    Ok(())
}
