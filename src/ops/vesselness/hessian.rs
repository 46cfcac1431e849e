//! The second derivatives of a volume at one scale, and their eigenvalues as expressions.

use super::*;

/// Each entry is multiplied by the sigmas of its two axes, so that scales and axes compare.
pub struct Hessian {
    /// The entries xx, yy and zz, and then yz, xz and xy. In two dimensions they are xx, yy and xy.
    entries: Vec<Expression>,
}

impl Hessian {
    pub fn new(builder: &mut Builder, input: Value, scale: &GaussianKernel) -> Result<Self> {
        let axes = scale.axes();
        let mixed =
            [[1, 2], [0, 2], [0, 1]].into_iter().filter(|it| it.iter().all(|it| axes.contains(it)));
        let entry = |pair: [usize; 2]| {
            let orders = [0, 1, 2].map(|axis| pair.iter().filter(|&&it| it == axis).count());
            scale.derivative_per_sigma(builder, input, orders).map(|it| builder.voxel(it))
        };
        let entries = axes.iter().map(|&axis| [axis; 2]).chain(mixed).map(entry);
        Ok(Self { entries: entries.collect::<Result<_>>()? })
    }

    pub fn is_flat(&self) -> bool {
        self.entries.len() == 3
    }

    pub fn times(&self, factor: &Expression) -> Self {
        Self { entries: self.entries.iter().map(|it| it * factor).collect() }
    }

    /// The sum of the squared eigenvalues.
    pub fn squared_norm(&self) -> Expression {
        let (diagonal, mixed) = self.entries.split_at(if self.is_flat() { 2 } else { 3 });
        squares(mixed).multiply_add(2.0, squares(diagonal))
    }

    /// The eigenvalues in ascending order. In two dimensions the first is given twice.
    pub fn eigenvalues(&self) -> (Expression, Expression, Expression) {
        let root = |it: Expression| it.map(Operation::Sqrt);
        let [xx, yy, zz, yz, xz, xy] = match &self.entries[..] {
            [xx, yy, xy] => {
                let (mean, spread) =
                    ((xx + yy) * 0.5, root(squares(&[(xx - yy) * 0.5, xy.clone()])));
                return (&mean - &spread, &mean - &spread, mean + spread);
            }
            entries => std::array::from_fn(|index| &entries[index]),
        };
        // They are `mean + spread * x` for the three roots of x³ - 3x = 2r, with r from -1 to 1.
        let mean = (xx + yy + zz) * (1.0 / 3.0);
        let [a, b, c] = [xx, yy, zz].map(|it| it - &mean);
        let rest = Self { entries: [&a, &b, &c, yz, xz, xy].map(Expression::clone).into() };
        let square = rest.squared_norm() * (1.0 / 6.0);
        let spread = root(square.clone());
        // r is half the determinant over the cubed spread. It is divided early, as a product of
        // three entries could overflow.
        let [p, q, s] = [&a, xy, xz].map(|it| it * (Expression::from(0.5) / &spread));
        let r = (p * (&b * &c - yz * yz) + q * (xz * yz * 2.0 - xy * &c) - s * xz * &b) / square;

        // One root lies apart from the others, at ±2 cos(acos|r| / 3). With u = 1 - |r|, that cosine is
        // 1 - u p(u), and this polynomial p is within 2e-5. Unlike the cosine, it stays precise where
        // the other two roots meet, as they do in a tube.
        const P: [f64; 5] =
            [0.001_557_417, 0.000_156_21, 0.004_750_927, 0.016_395_766, 0.111_112_484];
        let u = (Expression::from(1.0) - r.map(Operation::Abs)).max(0.0);
        let gap =
            P[1..].iter().fold(Expression::from(P[0]), |sum, &it| sum.multiply_add(&u, it)) * &u;
        let signed =
            r.apply(Operation::Less, [0.0.into()]).choose(spread.map(Operation::Negate), &spread);
        let centre = (&gap - 1.0).multiply_add(&signed, &mean);
        let apart = (&centre - &mean).multiply_add(-2.0, &mean);
        let half = root(gap.clone().multiply_add(-3.0, 6.0) * gap) * spread;
        let (low, high) = (&centre - &half, centre + half);
        (low.clone().min(&apart), apart.clone().clamp(low, &high), high.max(apart))
    }
}

fn squares(terms: &[Expression]) -> Expression {
    terms[1..].iter().fold(&terms[0] * &terms[0], |sum, it| it.clone().multiply_add(it, sum))
}
