//! Conversions between tensors and `ndarray`'s arrays.

use super::{Device, Element, Tensor};
use crate::base::{Error, Result};
use ndarray::{Array, ArrayD, ArrayRef, Dimension};

impl Tensor {
    /// Copies an array, of any strides, to a device.
    pub fn from_array<T: Element, D: Dimension>(device: &Device, array: &ArrayRef<T, D>) -> Result<Self> {
        match array.as_slice() {
            Some(elements) => Self::new(device, array.shape(), elements),
            None => Self::new(device, array.shape(), &array.iter().copied().collect::<Vec<T>>()),
        }
    }

    /// The elements as an array, converted as by [`to_vec`](Self::to_vec).
    pub fn to_array<T: Element, D: Dimension>(&self) -> Result<Array<T, D>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?).and_then(ArrayD::into_dimensionality).map_err(|_| {
            Error::input(format!(
                "a tensor of shape {:?} is not an array of {} axes",
                self.shape(),
                D::NDIM.unwrap_or(0)
            ))
        })
    }
}
