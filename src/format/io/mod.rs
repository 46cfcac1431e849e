//! What the formats share: reading, writing and reordering bytes, and naming finished outputs.

pub mod atomic_file;
pub mod byte_order;
pub mod codec;
pub mod commit;
pub mod compression;
pub mod contiguous;
pub mod fault;
pub mod gzip;
pub mod input_stream;
pub mod limits;
pub mod location;
pub mod lock;
pub mod parallel;
pub mod reorder;
pub mod rights;
pub mod runs;
pub mod scratch;
pub mod temporary;
pub mod unchanged;
