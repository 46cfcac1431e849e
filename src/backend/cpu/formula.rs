//! Applies a formula to rows of one or two inputs.

use std::marker::PhantomData;

use super::{
    floats::{Float, RowReader, write_row},
    padded::Padded,
    pointwise::TILE_SHAPE,
    simd::{InstructionSet, dispatch},
    tiles::{StepOutput, Tile, TileKernel, rows},
};
use crate::{
    backend::engine::Counts,
    graph::formula::{Calculation, Constants, Formula},
    volume::{X, Y, Z},
};

pub struct FormulaKernel<F> {
    pub isa: InstructionSet,
    pub calculation: Calculation,
    pub float: PhantomData<F>,
}

impl<F: Float> TileKernel for FormulaKernel<F> {
    /// A row of each input.
    type Scratch = (RowReader, [Vec<F>; 2]);

    fn scratch(&self) -> Self::Scratch {
        (RowReader::new(self.isa, TILE_SHAPE[X]), [(); 2].map(|()| vec![F::zero(); TILE_SHAPE[X]]))
    }

    fn compute(
        &self,
        input: Padded,
        tile: Tile,
        (reader, [values, seconds]): &mut Self::Scratch,
        output: &StepOutput,
    ) -> Counts {
        let (step, width) = (input.step, tile.extent[X]);
        let constants = self.calculation.constants(step.input, input.volume).map(F::cast);
        let columns = input.columns(tile.origin[X], width);
        let second = input.second.map(|&second| (second, second.columns(tile.origin[X], width)));
        let values = &mut values[..width];
        let compute_row = |(y, z)| {
            let (input_y, input_z) = (tile.origin[Y] + y, tile.origin[Z] + z);
            reader.read(input, &columns, input_y, input_z, values);
            if let Some((second, columns)) = &second {
                reader.read(*second, columns, input_y, input_z, seconds);
            }
            dispatch!(self.isa, _ => apply(self.calculation.formula, values, seconds, constants));
            input.set_excluded(&columns, input_y, input_z, constants[5], values);
            output.write(tile, y, z, |row| write_row(self.isa, values, step.output, row))
        };
        Counts { clipped: rows(tile.extent).map(compute_row).sum(), ..Counts::default() }
    }
}

#[inline(always)]
fn apply<F: Float>(formula: Formula, values: &mut [F], seconds: &[F], constants: Constants<F>) {
    // A loop for each formula, so that each is vectorised.
    macro_rules! loops {
        ($($pattern:pat),*) => {
            match formula {
                $($pattern => {
                    for (value, &second) in values.iter_mut().zip(seconds) {
                        *value = formula.apply(*value, second, constants);
                    }
                })*
            }
        };
    }
    use Formula::*;
    loops!(
        Threshold(_),
        Peak,
        Rescale(_),
        Inside(_),
        Otherwise,
        Propagate,
        Square,
        Sum,
        Ratio,
        Hypotenuse,
        Deviation,
        Unsharp(_)
    );
}
