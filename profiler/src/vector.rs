//! Vector arithmetic, compiled for several instruction sets and chosen at run time.
//!
//! The order of additions is fixed, so every processor gives the same bits.

use multiversion::multiversion;

const LANES: usize = 32;

#[inline(always)]
fn fold(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let halves: [f32; 16] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 16]);
    let quarters: [f32; 8] = std::array::from_fn(|lane| halves[lane] + halves[lane + 8]);
    quarters.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| term(*a, *b)).sum::<f32>()
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    fold(a, b, |a, b| a * b)
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    fold(a, b, |a, b| (a - b) * (a - b))
}

/// The dot product of `vector` with each row of a matrix.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn dot_rows(rows: &[f32], vector: &[f32]) -> Vec<f32> {
    let mut products = vec![0.0; rows.len() / vector.len()];
    for (product, row) in products.iter_mut().zip(rows.chunks_exact(vector.len())) {
        *product = fold(row, vector, |a, b| a * b);
    }
    products
}

/// The mean of the chosen rows of a table.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn mean_of_rows(table: &[i8], width: usize, rows: &[u32]) -> Vec<f32> {
    let (mut mean, mut sum) = (vec![0.0; width], vec![0_i16; width]);
    // 256 rows cannot overflow 16 bits, and narrow sums go twice as fast.
    for batch in rows.chunks(256) {
        for row in batch {
            let row = &table[*row as usize * width..][..width];
            sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += i16::from(*value));
        }
        let share = 1.0 / rows.len() as f32;
        mean.iter_mut().zip(&mut sum).for_each(|(mean, sum)| *mean += f32::from(std::mem::take(sum)) * share);
    }
    mean
}

/// Scales to length 1. A vector with next to no length becomes zero.
pub fn normalise(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    let scale = if length > 1e-4 { 1.0 / length } else { 0.0 };
    vector.iter_mut().for_each(|value| *value *= scale);
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn products_match_the_plain_sums(pairs in vec((-1f32..1.0, -1f32..1.0), 1..200)) {
            let (a, b): (Vec<f32>, Vec<f32>) = pairs.iter().copied().unzip();
            prop_assert!((dot(&a, &b) - pairs.iter().map(|(a, b)| a * b).sum::<f32>()).abs() < 1e-3);
            prop_assert!((squared_distance(&a, &b) - pairs.iter().map(|(a, b)| (a - b).powi(2)).sum::<f32>()).abs() < 1e-3);
            prop_assert_eq!(dot_rows(&[a.clone(), b.clone()].concat(), &b), [dot(&a, &b), dot(&b, &b)]);
        }

        #[test]
        fn pooling_matches_the_plain_mean(table in vec(prop_oneof![any::<i8>(), Just(-128)], 140), rows in vec(0..2u32, 1..600)) {
            for (column, mean) in mean_of_rows(&table, 70, &rows).iter().enumerate() {
                let sum: f32 = rows.iter().map(|row| f32::from(table[*row as usize * 70 + column])).sum();
                prop_assert!((mean - sum / rows.len() as f32).abs() < 1e-3);
            }
        }
    }
}
