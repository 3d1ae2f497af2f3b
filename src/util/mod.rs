//! Small parts that several folders share.

pub mod atomic_file;
pub mod digest;
pub mod dir;
pub mod lexical;
pub mod mailbox;
pub mod memory_file;
pub mod poller;
pub mod remove_tree;
pub mod seqpacket;
pub mod small_file;
pub mod sync;
pub mod text;
