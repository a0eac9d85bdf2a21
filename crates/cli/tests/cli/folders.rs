//! Where models are, and which one: the config's folder, and the names that `models` lists.

use crate::support::{Sandbox, objects, words};

const QUICK: &str = "--size 16x16 --steps 1 --seed 1 --cfg 1";

fn with_a_folder(more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.install_demo("comfy");
    sandbox.configure(&format!("model = '{}'\n{more}", sandbox.path("comfy").display()));
    sandbox
}

#[test]
fn the_configs_folder_stays_in_force_whatever_model_is_named() {
    let sandbox = with_a_folder("");
    sandbox.write_lora("comfy/loras/ink.safetensors", 0.5);
    sandbox.write_upscaler("comfy/upscale_models/soft.pth");
    sandbox.run(&words(&format!("generate star --model demo --lora ink {QUICK} -o a.png")));
    sandbox.run(&words("generate --from a.png --model demo -o b.png"));
    assert_eq!(sandbox.pixels("a.png"), sandbox.pixels("b.png"));
    sandbox.run(&words("upscale a.png --model turbo --upscaler soft"));
    assert!(sandbox.run(&words("models pull dit")).0.contains("text_encoder.safetensors"));
}
