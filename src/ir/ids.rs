//! Typed indices.

/// Declares a typed `u32` index.
macro_rules! entity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub(crate) struct $name(pub u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use entity;

entity!(
    /// A node of an `Ir`.
    NodeId
);
entity!(
    /// An entry of `Declarations::leaves`.
    LeafId
);
entity!(
    /// An entry of `Declarations::lines`.
    LineId
);
