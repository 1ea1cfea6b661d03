//! What the plots share: the SVG surface, colours, fonts, axis ranges and labels. Sizes are in pixels.

use anyhow::Result;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use std::ops::Range;

/// The same for every plot, so that they line up on the page.
const WIDTH: u32 = 900;
/// For captions, legends and the main plot's axes.
pub(super) const FONT: (&str, u32) = ("sans-serif", 16);
/// For labels and the axes of small panels.
pub(super) const SMALL_FONT: (&str, u32) = ("sans-serif", 14);
/// For axes and baselines, which should not compete with the results.
pub(super) const GREY: RGBColor = RGBColor(120, 128, 140);
/// For grid lines.
pub(super) const FAINT: RGBColor = RGBColor(232, 235, 239);

/// A blue, as a share of the colour wheel.
const FIRST_HUE: f64 = 0.58;
/// Hues this share of the wheel apart stay distinct, however many there are.
const GOLDEN_ANGLE: f64 = 0.382;
/// The same for every colour, so that none stands out.
const SATURATION: f64 = 0.62;
/// Taken in turn, to tell close hues apart.
const LIGHTNESSES: [f64; 3] = [0.42, 0.5, 0.36];

/// Gives an axis some length where all values are equal.
const LEAST_MARGIN: f64 = 1e-4;
/// For `SMALL_FONT` in a wide typeface, since that is the reader's choice.
const HALF_CHARACTER_WIDTH: i32 = 4;
/// Labels whose centres are further apart than this in height do not touch.
const LABEL_HEIGHT: i32 = 14;

pub(super) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) fn colour(index: usize) -> RGBColor {
    let hue = (FIRST_HUE + GOLDEN_ANGLE * index as f64).fract();
    let lightness = LIGHTNESSES[index % LIGHTNESSES.len()];
    let (red, green, blue) = HSLColor(hue, SATURATION, lightness).rgb();
    RGBColor(red, green, blue)
}

pub(super) fn svg(height: u32, draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    {
        let canvas = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        canvas.fill(&WHITE)?;
        draw(&canvas)?;
        canvas.present()?;
    }
    Ok(text)
}

/// The extent of the finite values, with `margin` of it added on each side.
pub(super) fn extent(values: impl Iterator<Item = f64>, margin: f64) -> Range<f64> {
    let mut low = f64::MAX;
    let mut high = f64::MIN;
    for value in values.filter(|value| value.is_finite()) {
        low = low.min(value);
        high = high.max(value);
    }
    if low > high {
        return 0.0..1.0;
    }
    let margin = ((high - low) * margin).max(LEAST_MARGIN);
    low - margin..high + margin
}

/// Texts that keep clear of one another.
pub(super) struct Labels {
    /// To leave between two, beyond what they need.
    room: i32,
    drawn: Vec<Label>,
}

/// Where a text is, by its centre.
struct Label {
    x: i32,
    y: i32,
    half_width: i32,
}

impl Labels {
    pub fn with_room(room: i32) -> Self {
        Self { room, drawn: Vec::new() }
    }

    pub fn half_width(text: &str) -> i32 {
        HALF_CHARACTER_WIDTH * text.chars().count() as i32
    }

    /// Keeps later texts off a mark.
    pub fn avoid(&mut self, (x, y): (i32, i32), half_width: i32) {
        self.drawn.push(Label { x, y, half_width });
    }

    /// Draws `text` at the first of `spots` that is clear, and says whether any was.
    pub fn draw(&mut self, canvas: &Canvas, text: &str, spots: &[(i32, i32)]) -> Result<bool> {
        let half_width = Self::half_width(text);
        for &(x, y) in spots {
            let x = x.clamp(half_width, WIDTH as i32 - half_width);
            let label = Label { x, y, half_width };
            if self.drawn.iter().all(|other| label.is_clear_of(other, self.room)) {
                let centred = TextStyle::from(SMALL_FONT).pos(Pos::new(HPos::Center, VPos::Center));
                canvas.draw_text(text, &centred, (x, y))?;
                self.drawn.push(label);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Label {
    fn is_clear_of(&self, other: &Self, room: i32) -> bool {
        let is_beside = (self.x - other.x).abs() > self.half_width + other.half_width + room;
        let is_above_or_below = (self.y - other.y).abs() > LABEL_HEIGHT + room;
        is_beside || is_above_or_below
    }
}
