//! How two values combine in a reduce.
//!
//! Any closure `|current, incoming| combined` is an op too. Values combine in a fixed order,
//! so an op need not be commutative. A halo reduce needs no associativity either.

use std::ops::{Add, Mul};

/// Combines the value that is there with one that arrives.
pub trait Op<T>: Sync {
    /// Which op this is, so that ranks can check that they use the same one.
    const KIND: OpKind = OpKind::Custom;

    /// [`KIND`](Self::KIND), unless the op is chosen at run time.
    #[inline(always)]
    fn kind(&self) -> OpKind {
        Self::KIND
    }

    /// The value to keep.
    fn combine(&self, current: T, incoming: T) -> T;
}

/// Tells the built-in ops apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
#[repr(u8)]
pub enum OpKind {
    /// [`Plus`].
    Plus = 1,
    /// [`Max`].
    Max,
    /// [`Min`].
    Min,
    /// [`Multiplies`].
    Multiplies,
    /// [`Second`].
    Second,
    /// A closure, or a program's own [`Op`].
    Custom,
}

impl OpKind {
    /// Names an op from the byte that another rank sent.
    pub(crate) fn name_of(code: u8) -> String {
        match bytemuck::Contiguous::from_integer(code) {
            Some(Self::Custom) | None => "a custom op".into(),
            Some(kind) => format!("{kind:?}"),
        }
    }
}

impl<T, F: Fn(T, T) -> T + Sync> Op<T> for F {
    #[inline(always)]
    fn combine(&self, current: T, incoming: T) -> T {
        self(current, incoming)
    }
}

macro_rules! built_in {
    ($(#[$doc:meta])* $name:ident, [$($bound:tt)*], |$current:pat_param, $incoming:ident| $body:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl<T: $($bound)*> Op<T> for $name {
            const KIND: OpKind = OpKind::$name;

            #[inline(always)]
            fn combine(&self, $current: T, $incoming: T) -> T {
                $body
            }
        }
    };
}

built_in! {
    /// The sum. Integers overflow as Rust's `+` does.
    Plus, [Add<Output = T>], |current, incoming| current + incoming
}

built_in! {
    /// The product. Integers overflow as Rust's `*` does.
    Multiplies, [Mul<Output = T>], |current, incoming| current * incoming
}

built_in! {
    /// The larger value. NaN wins, as in `numpy.maximum`; of equal values, such as `0.0` and
    /// `-0.0`, the current one stays.
    Max, [PartialOrd], |current, incoming| {
        if incoming > current || is_nan(&incoming) { incoming } else { current }
    }
}

built_in! {
    /// The smaller value. NaN wins, as in `numpy.minimum`; of equal values, such as `0.0` and
    /// `-0.0`, the current one stays.
    Min, [PartialOrd], |current, incoming| {
        if incoming < current || is_nan(&incoming) { incoming } else { current }
    }
}

built_in! {
    /// The value that arrives. Of several, the last in the reduce's order stays.
    Second, [], |_, incoming| incoming
}

#[inline(always)]
pub(crate) fn is_nan<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}
