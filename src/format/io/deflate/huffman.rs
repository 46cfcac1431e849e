//! Huffman codes as deflate wants them: canonical, complete, and of a limited length.

/// Bits in the order in which they are written, from the lowest.
#[derive(Clone, Copy, Default)]
pub struct Code {
    pub bits: u32,
    pub length: u32,
}

impl Code {
    pub fn followed_by(self, bits: u32, length: u32) -> Self {
        Self { bits: self.bits | bits << self.length, length: self.length + length }
    }
}

/// A code for each symbol that occurs, and for two at least.
pub fn codes<const N: usize>(counts: &[u32; N], longest: u32) -> [Code; N] {
    let mut leaves: Vec<_> = counts.iter().copied().zip(0..N).filter(|it| it.0 > 0).collect();
    let unused = (0..N).filter(|&symbol| counts[symbol] == 0).map(|symbol| (1, symbol));
    leaves.extend(unused.take(2usize.saturating_sub(leaves.len())));
    leaves.sort_unstable();
    // Raising the rarest counts flattens the tree.
    let mut least = 1;
    let depths = loop {
        let depths = depths(leaves.iter().map(|leaf| leaf.0.max(least)).collect());
        if depths.iter().all(|&depth| depth <= longest) {
            break depths;
        }
        least *= 2;
    };
    let mut codes = [Code::default(); N];
    leaves.iter().zip(depths).for_each(|(leaf, depth)| codes[leaf.1].length = depth);
    assign_bits(&mut codes);
    codes
}

/// Gives codes the bits that follow from their lengths. Says whether they leave no bits unused.
pub fn assign_bits(codes: &mut [Code]) -> bool {
    let (mut counts, mut next) = ([0u32; 16], [0u32; 17]);
    codes.iter().for_each(|code| counts[code.length as usize] += 1);
    (1..16).for_each(|length| next[length + 1] = 2 * (next[length] + counts[length]));
    for code in codes.iter_mut().filter(|code| code.length > 0) {
        code.bits = next[code.length as usize].reverse_bits() >> (32 - code.length);
        next[code.length as usize] += 1;
    }
    next[16] == 1 << 16
}

/// The depth of each leaf in the tree of these rising weights.
fn depths(mut weights: Vec<u32>) -> Vec<u32> {
    let leaves = weights.len();
    let mut parents = vec![0; 2 * leaves - 1];
    // Inner nodes are made in rising order too, so the lightest node heads one of two queues.
    let (mut leaf, mut inner) = (0, leaves);
    for node in leaves..parents.len() {
        let mut sum = 0;
        for _ in 0..2 {
            let takes_leaf = leaf < leaves && (inner == node || weights[leaf] <= weights[inner]);
            let child = if takes_leaf { &mut leaf } else { &mut inner };
            (parents[*child], sum) = (node, sum + weights[*child]);
            *child += 1;
        }
        weights.push(sum);
    }
    let mut depths = vec![0; parents.len()];
    for node in (0..parents.len() - 1).rev() {
        depths[node] = depths[parents[node]] + 1;
    }
    depths.truncate(leaves);
    depths
}
