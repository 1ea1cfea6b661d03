//! Vector arithmetic, compiled for several instruction sets and chosen at run time.
//!
//! The order of additions is fixed, so every processor gives the same bits.

use multiversion::multiversion;

/// Sums that are kept apart, so that the compiler can put them side by side in vector registers.
const LANES: usize = 32;
/// This many rows of 8-bit values cannot overflow 16 bits, and narrow sums go twice as fast.
const ROWS_A_BATCH: usize = 256;
/// The direction of a shorter vector is mostly rounding error.
const LEAST_LENGTH: f32 = 1e-4;

/// The sum of `term` over the two vectors' values, position by position.
#[inline(always)]
fn sum_of_terms(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (a_blocks, a_rest) = a.as_chunks::<LANES>();
    let (b_blocks, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let halves: [f32; LANES / 2] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + LANES / 2]);
    let quarters: [f32; LANES / 4] = std::array::from_fn(|lane| halves[lane] + halves[lane + LANES / 4]);
    let of_blocks: f32 = quarters.iter().sum();
    let of_rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| term(*a, *b)).sum();
    of_blocks + of_rest
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_of_terms(a, b, |a, b| a * b)
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    sum_of_terms(a, b, |a, b| (a - b) * (a - b))
}

/// The dot product of `vector` with each row of a matrix.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn dot_rows(rows: &[f32], vector: &[f32]) -> Vec<f32> {
    let mut products = vec![0.0; rows.len() / vector.len()];
    for (product, row) in products.iter_mut().zip(rows.chunks_exact(vector.len())) {
        *product = sum_of_terms(row, vector, |a, b| a * b);
    }
    products
}

/// The same for whole numbers, which take a quarter of the memory and of the time.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn dot_rows_of_bytes(rows: &[i8], vector: &[i16]) -> Vec<i32> {
    let mut products = vec![0; rows.len() / vector.len()];
    for (product, row) in products.iter_mut().zip(rows.chunks_exact(vector.len())) {
        for (a, b) in row.iter().zip(vector) {
            *product += i32::from(i16::from(*a)) * i32::from(*b);
        }
    }
    products
}

/// The mean of the chosen rows of a table.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn mean_of_rows(table: &[i8], width: usize, rows: &[u32]) -> Vec<f32> {
    let mut mean = vec![0.0; width];
    let mut batch_sum = vec![0_i16; width];
    let share = 1.0 / rows.len() as f32;
    for batch in rows.chunks(ROWS_A_BATCH) {
        for row in batch {
            let start = *row as usize * width;
            for (sum, value) in batch_sum.iter_mut().zip(&table[start..][..width]) {
                *sum += i16::from(*value);
            }
        }
        for (mean, sum) in mean.iter_mut().zip(&mut batch_sum) {
            *mean += f32::from(*sum) * share;
            *sum = 0;
        }
    }
    mean
}

/// Scales to length 1. A vector with next to no length becomes zero.
pub fn normalise(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    let scale = if length > LEAST_LENGTH { 1.0 / length } else { 0.0 };
    for value in vector {
        *value *= scale;
    }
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
