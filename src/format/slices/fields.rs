//! Which numbers in the names of one sequence count z, channels and time.

use std::collections::HashMap;

use super::{
    labels::{self, POSITION},
    names::{Name, distinct, gap},
};
use crate::format::header::axes::Axis;

/// One of the numbers in a name, as it varies through the files of a sequence.
pub struct Field {
    /// Which of a name's numbers it is.
    pub number: usize,
    /// The distinct values, in ascending order.
    pub values: Vec<i128>,
    /// For each file, which of the values it has.
    pub indices: Vec<usize>,
    /// The axis that the word before the number claims, and the rank of that claim.
    label: Option<(Axis, usize)>,
}

impl Field {
    fn new(names: &[Name], number: usize) -> Option<Self> {
        let all = || names.iter().map(|name| name.numbers[number].value);
        let values = Some(distinct(all())).filter(|values| values.len() > 1)?;
        let indices = all().map(|value| values.partition_point(|&it| it < value)).collect();
        let label = labels::of(&names[0], number, values.len() == names.len());
        Some(Self { number, values, indices, label })
    }

    fn claims(&self, axis: Axis) -> bool {
        self.label.is_some_and(|(claimed, _)| claimed == axis)
    }

    /// Divides groups of files by this number, and says whether any group fell apart.
    fn divides(&self, groups: &mut [usize]) -> bool {
        let (before, mut parts) = (groups.iter().max().map_or(0, |last| last + 1), HashMap::new());
        for (group, &index) in groups.iter_mut().zip(&self.indices) {
            let next = parts.len();
            *group = *parts.entry((*group, index)).or_insert(next);
        }
        parts.len() > before
    }
}

/// The numbers that tell the files apart. Numbers that add nothing, such as time stamps, are left
/// out.
pub struct Fields {
    pub z: Option<Field>,
    pub channel: Option<Field>,
    pub time: Option<Field>,
    /// These numbers tell files apart too, but their labels do not say along which axis.
    pub unclear: Vec<Field>,
}

/// Takes out the field with the best claim to the axis.
fn take(fields: &mut Vec<Field>, axis: Axis) -> Option<Field> {
    let claims = (0..fields.len()).filter(|&place| fields[place].claims(axis));
    let best = claims.min_by_key(|&place| fields[place].label.map(|(_, rank)| rank))?;
    Some(fields.remove(best))
}

impl Fields {
    pub fn new(names: &[Name]) -> Self {
        let numbers = 0..names[0].numbers.len();
        let mut others: Vec<_> = numbers.filter_map(|number| Field::new(names, number)).collect();
        let (channel, mut z) = (take(&mut others, Axis::Channel), take(&mut others, Axis::Z));
        if let Some(z) = &mut z {
            // In `0007_z-1520.4`, the counter gives the order, and z is a reading of the stage.
            let counts_z = |field: &&mut Field| {
                (field.number < z.number && field.label.is_none() && gap(&field.values).is_none())
                    && field.values.len() == z.values.len()
                    && !field.divides(&mut z.indices.clone())
            };
            if let Some(counter) = others.iter_mut().find(counts_z) {
                std::mem::swap(z, counter);
            }
            others.sort_by_key(|field| !field.claims(Axis::Time));
        }
        let mut groups = vec![0; names.len()];
        for field in channel.iter().chain(&z) {
            field.divides(&mut groups);
        }
        others.retain(|field| field.divides(&mut groups));
        let time = take(&mut others, Axis::Time);
        if let (None, [only]) = (&z, &others[..])
            && (!only.claims(POSITION) || channel.is_none() && time.is_none())
        {
            z = others.pop();
        }
        Self { z, channel, time, unclear: others }
    }

    /// Gives each unclear number its likeliest free axis. Returns whether every number got one.
    pub fn guess(&mut self) -> bool {
        self.unclear.sort_by_key(|field| (!field.claims(POSITION), field.values.len()));
        self.z = self.z.take().or_else(|| self.unclear.pop_if(|field| !field.claims(POSITION)));
        self.unclear.reverse();
        for free in [&mut self.channel, &mut self.time] {
            *free = free.take().or_else(|| self.unclear.pop());
        }
        self.unclear.is_empty()
    }
}
