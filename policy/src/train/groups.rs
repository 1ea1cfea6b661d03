//! Groups of clusters, each of which stands for a kind of query that the others know nothing of.

/// Embeddings are centred, so groups that are less alike than this have nothing in common.
const UNRELATED: f32 = 0.0;
/// Each group costs a profile of its own.
const MOST_GROUPS: usize = 8;
/// One to hold out, and one to learn from.
const FEWEST_GROUPS: usize = 2;

/// Joins the most alike, by average linkage, until those left are unrelated. `sizes` are the clusters' queries.
pub(super) fn of_clusters(similarities: &[Vec<f32>], sizes: &[usize]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> =
        (0..sizes.len()).filter(|at| sizes[*at] > 0).map(|cluster| vec![cluster]).collect();
    let linkage = |first: &[usize], second: &[usize]| {
        let mut sum = 0.0;
        let mut total_weight = 0.0;
        for a in first {
            for b in second {
                let weight = (sizes[*a] * sizes[*b]) as f32;
                sum += weight * similarities[*a][*b];
                total_weight += weight;
            }
        }
        sum / total_weight
    };
    while groups.len() > FEWEST_GROUPS {
        let mut closest = (f32::MIN, 0, 1);
        for second in 1..groups.len() {
            for first in 0..second {
                let similarity = linkage(&groups[first], &groups[second]);
                if similarity > closest.0 {
                    closest = (similarity, first, second);
                }
            }
        }
        let (similarity, first, second) = closest;
        if similarity < UNRELATED && groups.len() <= MOST_GROUPS {
            break;
        }
        let joined = groups.remove(second);
        groups[first].extend(joined);
    }
    if groups.len() < FEWEST_GROUPS { Vec::new() } else { groups }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn related_clusters_are_held_out_together() {
        let kinds = [0, 1, 0, 2, 1];
        let similarities = kinds.map(|a| kinds.map(|b| if a == b { 0.6 } else { -0.2 }).to_vec());
        assert_eq!(of_clusters(&similarities, &[5; 5]), [vec![0, 2], vec![1, 4], vec![3]]);
        assert!(of_clusters(&similarities, &[5, 0, 0, 0, 0]).is_empty());
    }
}
