//! Elementwise operators.

use super::kind::Kind;
use super::operand::Operand;
use super::operand::sealed::Operand as _;
use super::value::Value;
use crate::ir::{Binary, Op, Unary};
use std::ops;

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident $op:ident)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident $op:ident $swapped:literal)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, other: impl Operand<'t>) -> Self {
            let other = other.beside(self);
            Self::combine(Op::Binary(Binary::$op), if $swapped { [other, self] } else { [self, other] }, Kind::Bool)
        }
    )*};
}

impl<'t> Value<'t> {
    unary! {
        /// The absolute value, with gradient 0 at 0.
        abs Abs
        /// -1, 0 or 1.
        sign Sign
        /// The greatest whole number that is not larger.
        floor Floor
        /// The square root.
        sqrt Sqrt
        /// `e^x`.
        exp Exp
        /// `e^x - 1`, accurate near 0.
        exp_m1 Expm1
        /// The natural logarithm.
        ln Ln
        /// `ln(1 + x)`, accurate near 0.
        ln_1p Ln1p
        /// The sine.
        sin Sin
        /// The cosine.
        cos Cos
        /// The angle, from 0 to pi, that has this cosine.
        acos Acos
        /// The hyperbolic tangent.
        tanh Tanh
        /// `1 / (1 + e^-x)`.
        sigmoid Sigmoid
        /// The error function.
        erf Erf
        /// `max(x, 0)`, with gradient 0 at 0.
        relu Relu
        /// `ln(1 + e^x)`, without overflow.
        softplus Softplus
    }

    comparisons! {
        /// Whether `self < other`.
        lt Lt false
        /// Whether `self <= other`.
        le Le false
        /// Whether `self > other`.
        gt Lt true
        /// Whether `self >= other`.
        ge Le true
        /// Whether `self == other`.
        eq Eq false
        /// Whether `self != other`.
        ne Ne false
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(self) -> Self {
        self * self
    }

    /// `self` to the power `exponent`.
    #[track_caller]
    pub fn pow(self, exponent: impl Operand<'t>) -> Self {
        self.binary(Binary::Pow, exponent)
    }

    /// The angle, from -pi to pi, of the point `(x, self)`. The gradient is 0 at the origin.
    #[track_caller]
    pub fn atan2(self, x: impl Operand<'t>) -> Self {
        self.binary(Binary::Atan2, x)
    }

    /// The smaller of two. A tie shares the gradient, and NaN propagates.
    #[track_caller]
    pub fn minimum(self, other: impl Operand<'t>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// The larger of two. A tie shares the gradient, and NaN propagates.
    #[track_caller]
    pub fn maximum(self, other: impl Operand<'t>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The nearest number from `low` to `high`. The gradient passes at the ends too.
    #[track_caller]
    pub fn clamp(self, low: impl Operand<'t>, high: impl Operand<'t>) -> Self {
        let raised = self.lt(low).select(low, self);
        raised.gt(high).select(high, raised)
    }

    /// `x` where it is positive, else `slope * x`.
    #[track_caller]
    pub fn leaky_relu(self, slope: impl Operand<'t>) -> Self {
        // As a product, its derivative is the same factor again.
        self * self.gt(0.0).select(1.0, slope)
    }

    /// `x` where it is positive, else `e^x - 1`.
    #[track_caller]
    pub fn elu(self) -> Self {
        // The inner `select` keeps a large `x` from overflowing on the side that is not taken.
        let positive = self.gt(0.0);
        positive.select(self, positive.select(0.0, self).exp_m1())
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(self) -> Self {
        self * self.sigmoid()
    }

    /// `x` times the normal distribution's probability of less than `x`.
    #[track_caller]
    pub fn gelu(self) -> Self {
        self * ((self * std::f64::consts::FRAC_1_SQRT_2).erf() * 0.5 + 0.5)
    }

    /// `if_true` where `self` is not 0, else `if_false`.
    #[track_caller]
    pub fn select(self, if_true: impl Operand<'t>, if_false: impl Operand<'t>) -> Self {
        let (a, b) = (if_true.beside(self), if_false.beside(self));
        Self::combine(Op::Select, [self, a, b], a.joint_kind(b))
    }

    /// In a step, zeroes each element with probability `rate` and scales up the rest. In a run, does nothing.
    ///
    /// The draws follow from the seed and the step alone, are the same on every device, and are never stored.
    /// In a closure they are made for each vertex or edge that it works on, whatever is read, even a parameter. For
    /// one mask that all of them share, drop before the closure.
    #[track_caller]
    pub fn dropout(self, rate: f64) -> Self {
        if !(0.0..=1.0).contains(&rate) {
            self.trace.fail(format!("the dropout rate is {rate}"), "a rate is from 0 to 1");
        }
        if rate == 0.0 {
            return self;
        }
        let site = self.trace.tape(|tape| {
            tape.sites += 1;
            tape.sites
        });
        let threshold = (rate * f64::from(1 << 24)).round() as u32;
        let training = Self::table(self.trace, self.trace.push(Op::Training, &[], None), Kind::Bool);
        let scale = if rate < 1.0 { 1.0 / (1.0 - rate) } else { 1.0 };
        let dropped = |x: Self| {
            let keep = self.trace.push(Op::Keep { site, threshold }, &[], Some(x.ty()));
            x * training.select(Self { node: keep, kind: Kind::Loose, ..x }, 1.0) * training.select(scale, 1.0)
        };
        self.trace.here();
        let (result, shared) = (dropped(self.in_closure().map_or(self, |(row, _)| row)), self.for_table());
        if shared.is_free() && !result.is_free() {
            let form = dropped(shared).node;
            self.trace.tape(|tape| tape.shared_forms.insert(result.node, form));
        }
        result
    }

    /// The square root, with gradient 0 at 0.
    #[track_caller]
    pub(super) fn safe_sqrt(self) -> Self {
        let zero = self.le(0.0);
        zero.select(0.0, zero.select(1.0, self).sqrt())
    }

    #[track_caller]
    fn unary(self, f: Unary) -> Self {
        self.apply(Op::Unary(f), None).with_kind(self.kind.real())
    }

    #[track_caller]
    fn binary(self, f: Binary, other: impl Operand<'t>) -> Self {
        let other = other.beside(self);
        Self::combine(Op::Binary(f), [self, other], self.joint_kind(other).real())
    }
}

macro_rules! arithmetic {
    ($($op:ident $method:ident $assign:ident $assign_method:ident;)*) => {$(
        impl<'t, O: Operand<'t>> ops::$op<O> for Value<'t> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: O) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'t, O: Operand<'t>> ops::$assign<O> for Value<'t> {
            #[track_caller]
            fn $assign_method(&mut self, other: O) {
                *self = self.binary(Binary::$op, other);
            }
        }

        impl<'t> ops::$op<Value<'t>> for f64 {
            type Output = Value<'t>;

            #[track_caller]
            fn $method(self, other: Value<'t>) -> Value<'t> {
                self.beside(other).binary(Binary::$op, other)
            }
        }
    )*};
}

arithmetic! {
    Add add AddAssign add_assign;
    Sub sub SubAssign sub_assign;
    Mul mul MulAssign mul_assign;
    Div div DivAssign div_assign;
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
