//! Runs jobs whose ranks are threads.

/// Makes a test of a function of a world, which runs in one job of each size.
macro_rules! across_ranks {
    ($($(#[$attribute:meta])* $name:ident: $sizes:expr;)+) => {
        mod on_threads {$(
            #[test]
            $(#[$attribute])*
            fn $name() {
                $sizes.into_iter().for_each(|size| sunstar::mpi::World::on_threads(size, super::$name));
            }
        )+}
    };
}
pub(crate) use across_ranks;
