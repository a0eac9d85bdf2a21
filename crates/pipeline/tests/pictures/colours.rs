//! Photographs with a colour profile.

use animaflow_files::codec::{self, Encoding, Extras};
use image::RgbImage;
use moxcms::ColorProfile;

use crate::studio::*;

/// One colour, in sRGB and in Display P3. The second follows from the two spaces' published primaries.
const IN_SRGB: [u8; 3] = [255, 0, 0];
const IN_P3: [u8; 3] = [234, 51, 35];

#[test]
fn the_model_sees_srgb_and_a_repainted_picture_keeps_its_profile() {
    let mut studio = Studio::new();
    let profile = ColorProfile::new_display_p3().encode().unwrap();
    let photograph = codec::encode(
        &RgbImage::from_pixel(32, 32, IN_P3.into()).into(),
        Encoding::default(),
        Extras { profile: Some(&profile), texts: &[] },
    );
    let (photograph, plain) = (
        studio.write("p3.png", &photograph.unwrap()),
        studio.put("srgb.png", RgbImage::from_pixel(32, 32, IN_SRGB.into())),
    );
    let [seen, expected] =
        [&photograph, &plain].map(|image| studio.render(&[("image", image), ("denoise", "0")]).pixels[(16, 16)].0);
    assert!(seen.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 4), "{seen:?} and {expected:?}");

    let mask = studio.put("mask.png", mask(32, 32, |x, _| x > 8));
    let result =
        codec::read(studio.save("result.png", &[("image", &photograph), ("mask", &mask), ("denoise", "0")]).as_ref())
            .unwrap();
    let pixels = result.pixels.into_rgb8();
    assert_eq!((result.profile, pixels[(3, 16)].0), (Some(profile), IN_P3));
    // The painted part is in the picture's colours too, so it is less saturated in numbers than what the model gave.
    assert!(pixels[(16, 16)][0] < seen[0] && pixels[(16, 16)][1] > seen[1], "{:?}", pixels[(16, 16)]);
}

#[test]
fn a_masked_picture_keeps_its_depth_and_values_under_a_grey_profile() {
    let mut studio = Studio::new();
    let profile = ColorProfile::new_gray_with_gamma(1.0).encode().unwrap();
    let scan = image::ImageBuffer::from_pixel(32, 32, image::Luma([0x3456_u16]));
    let scan = codec::encode(&scan.into(), Encoding::default(), Extras { profile: Some(&profile), texts: &[] });
    let (scan, mask) = (studio.write("scan.png", &scan.unwrap()), studio.put("mask.png", mask(32, 32, |x, _| x > 8)));
    let result = codec::read(studio.save("result.png", &[("image", &scan), ("mask", &mask)]).as_ref()).unwrap();
    assert_eq!(result.pixels.as_rgb16().unwrap()[(3, 16)].0, [0x3456; 3]);
    // By sRGB's formula, the linear level 52 of 255 is 124.6.
    let colours = animaflow_files::colour::Colours::of(&result.profile.unwrap()).unwrap();
    let shown = colours.for_the_model(result.pixels.into_rgb8()).unwrap()[(3, 16)].0;
    assert!(shown.iter().all(|level| level.abs_diff(125) <= 1), "{shown:?}");
}
