//! Paired comparisons, with 95% intervals from Student's t.

/// A method against a baseline, over the cases that both have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub value: f64,
    /// One pair gives none.
    pub interval: Option<[f64; 2]>,
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The mean of the first of each pair less the second.
pub fn difference(pairs: &[(f64, f64)]) -> Option<Comparison> {
    let differences: Vec<_> = pairs.iter().map(|(a, b)| a - b).collect();
    let value = mean(differences.iter().copied()).filter(|value| value.is_finite())?;
    Some(Comparison { value, interval: margin(&differences).map(|margin| [value - margin, value + margin]) })
}

/// The ratio of the two means. Its interval is that of its logarithm, linearised (the delta method).
pub fn ratio(pairs: &[(f64, f64)]) -> Option<Comparison> {
    let (top, bottom) = (mean(pairs.iter().map(|pair| pair.0))?, mean(pairs.iter().map(|pair| pair.1))?);
    let value = Some(top / bottom).filter(|value| value.is_normal())?;
    let shares: Vec<_> = pairs.iter().map(|(a, b)| a / top - b / bottom).collect();
    Some(Comparison { value, interval: margin(&shares).map(|margin| [value / margin.exp(), value * margin.exp()]) })
}

/// Half the width of the interval of the mean.
fn margin(values: &[f64]) -> Option<f64> {
    let (count, centre) = (values.len() as f64, mean(values.iter().copied())?);
    let freedom = Some(count - 1.0).filter(|&freedom| freedom > 0.0)?;
    let variance = values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / freedom;
    // P(|T| > t) is the incomplete beta function of ν / (ν + t²). Past a thousand pairs, t no longer changes.
    let freedom = freedom.min(1000.0);
    let t = (freedom * (1.0 / puruspe::invbetai(0.05, freedom / 2.0, 0.5) - 1.0)).sqrt();
    Some(t * (variance / count).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Student's sleep data of 1908. R's `t.test(paired = TRUE)` gives 1.58, from 0.7001142 to 2.4598858.
    #[test]
    fn a_difference_has_the_paired_t_interval() {
        let second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4];
        let first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0];
        let found = difference(&second.into_iter().zip(first).collect::<Vec<_>>()).unwrap();
        let [low, high] = found.interval.unwrap();
        assert!(
            (found.value - 1.58).abs() < 1e-12 && (low - 0.7001142).abs() < 1e-6 && (high - 2.4598858).abs() < 1e-6
        );
    }

    #[test]
    fn two_pairs_have_the_widest_t_and_one_has_no_interval() {
        let [_, high] = difference(&[(1.0, 0.0), (-1.0, 0.0)]).unwrap().interval.unwrap();
        assert!((high - 12.7062).abs() < 1e-3, "{high}");
        assert_eq!(ratio(&[(1.0, 4.0)]), Some(Comparison { value: 0.25, interval: None }));
        assert_eq!(ratio(&[(1.0, 0.0)]), None);
        assert_eq!(difference(&[(f64::INFINITY, 30.0), (20.0, 30.0)]), None);
    }

    #[test]
    fn a_ratios_interval_covers_the_truth_in_95_of_100_trials() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut trial = || {
            let pair = |_| {
                let difficulty = 0.1 + random.f64() * 2.0;
                (0.4 * difficulty * (0.5 + random.f64()), difficulty * (0.5 + random.f64()))
            };
            ratio(&(0..24).map(pair).collect::<Vec<_>>()).unwrap().interval.unwrap()
        };
        let covered = (0..2000).map(|_| trial()).filter(|[low, high]| (*low..*high).contains(&0.4)).count();
        assert!((1860..=1940).contains(&covered), "{covered}");
    }
}
