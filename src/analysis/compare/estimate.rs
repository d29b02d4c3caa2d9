//! The difference between the means of two sets of runs, and how far it can be trusted.

use distrs::StudentsT;

/// Among at least this many runs, the one furthest from their median is left out if it is so many standard deviations
/// away. One run that met a busy machine would otherwise hide any change.
const LEAST_RUNS_FOR_STRAY: usize = 7;
const STRAY: f64 = 5.0;
/// The standard deviation of a normal distribution, in median absolute deviations.
const DEVIATIONS_TO_SIGMA: f64 = 1.4826;

/// A time in one run.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The index of the run on its side.
    pub run: usize,
    pub ms: f64,
    /// What the run itself tells of this time's variance. It stands in for that between runs if there are no others.
    pub own_variance: f64,
    /// Runs that agree more closely than this do so by chance.
    pub least_variance: f64,
}

pub(super) struct Readings {
    /// Those before, and those after.
    sides: [Vec<Reading>; 2],
    /// How many were left out.
    pub strays: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub difference: f64,
    pub standard_error: f64,
    /// Of one run.
    variance: f64,
    /// The degrees of freedom of that. They are infinite if it is taken as known, for lack of several runs.
    freedom: f64,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

impl Readings {
    pub fn new(mut sides: [Vec<Reading>; 2]) -> Self {
        let distances = sides.each_ref().map(|side| {
            let middle = median(side.iter().map(|reading| reading.ms).collect());
            Vec::from_iter(side.iter().map(|reading| (reading.ms - middle).abs()))
        });
        let sigma = DEVIATIONS_TO_SIGMA * median(distances.concat());
        let mut strays = 0;
        for (side, distances) in sides.iter_mut().zip(distances) {
            let furthest = (0..side.len()).max_by(|&a, &b| distances[a].total_cmp(&distances[b]));
            if let Some(run) = furthest.filter(|_| side.len() >= LEAST_RUNS_FOR_STRAY)
                && distances[run] > STRAY * sigma.max(side[run].least_variance.sqrt())
            {
                side.remove(run);
                strays += 1;
            }
        }
        Self { sides, strays }
    }

    pub fn means(&self) -> [f64; 2] {
        self.means_of(|_, reading| reading.ms)
    }

    fn means_of(&self, value: impl Fn(usize, &Reading) -> f64) -> [f64; 2] {
        [0, 1].map(|side| mean(self.sides[side].iter().map(|reading| value(side, reading))))
    }

    fn counts(&self) -> [f64; 2] {
        self.sides.each_ref().map(|side| side.len() as f64)
    }

    pub fn fewest_runs(&self) -> usize {
        self.sides[0].len().min(self.sides[1].len())
    }

    fn least_variance(&self) -> f64 {
        let [before, after] = self.means_of(|_, reading| reading.least_variance);
        before.midpoint(after)
    }

    /// For each side, the sum of the products of two values' distances from their means.
    fn products(&self, x: impl Fn(usize, &Reading) -> f64, y: impl Fn(usize, &Reading) -> f64) -> [f64; 2] {
        let (mean_x, mean_y) = (self.means_of(&x), self.means_of(&y));
        let product = |side: usize, it| (x(side, it) - mean_x[side]) * (y(side, it) - mean_y[side]);
        [0, 1].map(|side| self.sides[side].iter().map(|reading| product(side, reading)).sum())
    }

    /// By Student's t-test.
    pub fn estimate(&self) -> Estimate {
        let [before, after] = self.means();
        if self.counts() == [1.0; 2] {
            let sum = self.sides[0][0].own_variance + self.sides[1][0].own_variance;
            return Estimate {
                difference: after - before,
                standard_error: sum.sqrt(),
                variance: sum / 2.0,
                freedom: f64::INFINITY,
            };
        }
        self.with_residuals(after - before, self.products(|_, it| it.ms, |_, it| it.ms), 0.0)
    }

    /// The difference between runs in which `reference`, a time for each run, is the same. This is an analysis of
    /// covariance. `None` unless the reference varies from run to run, and has not plainly changed itself.
    pub fn estimate_against(&self, reference: &[Vec<f64>; 2]) -> Option<Estimate> {
        let (x, y) = (|side: usize, it: &Reading| reference[side][it.run], |_, it: &Reading| it.ms);
        let ([x_before, x_after], [before, after]) = (self.means_of(x), self.means());
        let [xx, xy, yy] = [self.products(x, x), self.products(x, y), self.products(y, y)];
        let (shift, sum_xx) = (x_after - x_before, xx[0] + xx[1]);
        // What is left of a sum after all its parts are taken away is only rounding.
        let varies = sum_xx > (yy[0] + yy[1]) * 1e-12;
        if self.fewest_runs() < 3 || !varies || shift.abs() > self.with_residuals(shift, xx, 0.0).margin(0.01) {
            return None;
        }
        let slope = (xy[0] + xy[1]) / sum_xx;
        let residuals = [0, 1].map(|side| yy[side] - 2.0 * slope * xy[side] + slope * slope * xx[side]);
        let estimate = self.with_residuals(after - before - slope * shift, residuals, 1.0);
        let error_of_slope = (estimate.variance / sum_xx).sqrt() * shift;
        Some(Estimate { standard_error: estimate.standard_error.hypot(error_of_slope), ..estimate })
    }

    /// `squares` has each side's sum of squared residuals, after so many `slopes` were fitted.
    fn with_residuals(&self, difference: f64, squares: [f64; 2], slopes: f64) -> Estimate {
        let [n, m] = self.counts();
        let variance = ((squares[0] + squares[1]) / (n + m - 2.0 - slopes)).max(self.least_variance());
        // A few noisy runs beside many quiet ones must get their own variance, and no more trust than few runs deserve. A
        // lone run can only be taken to be as noisy as the others.
        let unpooled = squares[0] / (n * (n - 1.0)).max(1.0) + squares[1] / (m * (m - 1.0)).max(1.0);
        let runs = if self.fewest_runs() == 1 { n + m } else { 2.0 * n.min(m) };
        let standard_error = (variance * (1.0 / n + 1.0 / m)).max(unpooled).sqrt();
        Estimate { difference, standard_error, variance, freedom: runs - 2.0 - slopes }
    }
}

/// How many standard errors an interval must reach to each side, to miss the truth with no more than this `risk`.
fn quantile(freedom: f64, risk: f64) -> f64 {
    // A smaller tail would be lost in rounding.
    -StudentsT::ppf((risk / 2.0).max(1e-12), freedom)
}

impl Estimate {
    /// Half the width of the interval.
    pub fn margin(&self, risk: f64) -> f64 {
        quantile(self.freedom, risk) * self.standard_error
    }

    /// How many runs a side would bring the margin down to `wanted`, if they are as noisy as these.
    pub fn runs_for_margin(&self, wanted: f64, risk: f64) -> usize {
        let margin_with = |runs: f64| quantile(2.0 * runs - 2.0, risk) * (2.0 * self.variance / runs).sqrt();
        // With a known variance it would take this many, and a few more make up for having to measure that.
        let least = (2.0 * self.variance * (quantile(f64::INFINITY, risk) / wanted).powi(2)).ceil().max(2.0);
        let more = (0..16).map(f64::from).find(|more| least > 100.0 || margin_with(least + more) <= wanted);
        (least + more.unwrap_or(16.0)) as usize
    }
}
