//! Devices, tensors, programs and their state.
//!
//! Invariant: whatever a caller gives is checked here, before any kernel runs, and a call that fails changes nothing.

#[cfg(feature = "ndarray")]
mod arrays;
mod call;
mod device;
mod element;
mod export;
mod finite;
mod guards;
mod inputs;
mod names;
mod plan;
mod profile;
mod program;
mod program_file;
mod ranks;
mod request;
#[cfg(feature = "safetensors")]
mod saved;
mod state;
mod tables;
mod tensor;
mod tune;
mod vjp;
mod wanted;
#[cfg(feature = "safetensors")]
mod weights;

pub use device::Device;
pub use element::Element;
pub use export::Export;
pub use inputs::Inputs;
pub use names::Names;
pub use plan::Plan;
pub use profile::{Profile, Span};
pub use program::Program;
#[cfg(feature = "safetensors")]
pub use saved::Saved;
pub use state::State;
pub use tensor::Tensor;
pub use tune::Tuning;
pub use vjp::{Mode, Pullback, Vjp};
#[cfg(feature = "safetensors")]
pub use weights::Unmatched;
