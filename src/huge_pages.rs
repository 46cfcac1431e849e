//! Vectors in huge pages. Page faults on small pages take longer than a light filter.

pub const HUGE_PAGE: usize = 2 << 20;

/// Makes room for `added` more elements, and asks for huge pages where they fill them.
fn reserve<T>(buffer: &mut Vec<T>, added: usize) {
    buffer.reserve_exact(added);
    let start = buffer.spare_capacity_mut().as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let pages = (added * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE;
    if pages > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the pages lie in the vector's allocation, and the advice changes no byte.
        unsafe {
            libc::madvise(start.add(skipped).cast(), pages * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
}

/// Like `Vec::resize`.
pub fn resize<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) {
    reserve(buffer, length.saturating_sub(buffer.len()));
    buffer.resize(length, T::default());
}

/// Like `vec![value; length]`.
pub fn filled<T: Clone>(value: T, length: usize) -> Vec<T> {
    let mut buffer = Vec::new();
    reserve(&mut buffer, length);
    buffer.resize(length, value);
    buffer
}

/// Like `concat`.
pub fn joined<T: Clone>(parts: &[&[T]]) -> Vec<T> {
    let mut buffer = Vec::new();
    reserve(&mut buffer, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
    buffer
}
