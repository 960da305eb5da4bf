//! A forward call and its backward calls, on candle's memory in place.
//!
//! Candle keeps each storage behind a lock, and `Var::set` writes to it while the loss, and so this call, is still
//! alive. The locks therefore cannot be held from the forward call to the backward one.
//!
//! Invariant: what points into candle's memory never leaves this file, and is read only while that memory is locked
//! and known to be where it was.

use crate::convert::{self, Elements};
use candle_core::{CpuStorage, Error, Result, Storage, Tensor, bail};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use sunstar::{Device, Element, Inputs, Mode, Pullback, State, Vjp};

/// A tensor that is given to a program.
pub struct Argument<'a> {
    pub name: &'a str,
    pub tensor: &'a Tensor,
    /// Whether it is a parameter or buffer, and not an input.
    pub is_state: bool,
}

/// What a forward call keeps for its backward calls.
pub struct Call {
    pullback: Pullback,
    device: Device,
    /// The tensors that `pullback` reads in place, and where their elements were.
    lent: Vec<Tensor>,
    places: Vec<Place>,
}

/// The address of some elements, and their size in bytes.
type Place = (usize, usize);

impl Call {
    /// Computes the outputs, with `arguments` put into `state` and `inputs`.
    pub fn forward(
        vjp: &Vjp,
        state: &State,
        inputs: &Inputs,
        arguments: &[Argument],
        mode: Mode,
    ) -> Result<(Vec<Elements>, Self)> {
        let device = state.device().clone();
        let (floats, others): (Vec<_>, Vec<_>) = arguments.iter().partition(|each| each.tensor.dtype().is_float());
        let copies = others.iter().map(|each| convert::whole_numbers(&device, each.tensor));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let lent = contiguous(floats.iter().map(|each| each.tensor))?;
        let (outputs, pullback, places) = lend(&device, &lent, |views, places| {
            let (mut state, mut inputs) = (state.clone(), inputs.clone());
            for (argument, tensor) in floats.iter().zip(views).chain(others.iter().zip(&copies)) {
                match argument.is_state {
                    true => state.set(argument.name, tensor).map_err(Error::wrap)?,
                    false => inputs = inputs.tensor(argument.name, tensor),
                }
            }
            let (outputs, pullback) = vjp.forward(&state, &inputs, mode).map_err(Error::wrap)?;
            Ok((outputs.iter().map(convert::elements).collect::<Result<_>>()?, pullback, places.to_vec()))
        })?;
        Ok((outputs, Self { pullback, device, lent, places }))
    }

    /// The gradients, from a cotangent of any strides for each floating-point output.
    pub fn backward(&self, cotangents: &[Tensor]) -> Result<Vec<Elements>> {
        let (tensors, inputs) = (contiguous(self.lent.iter().chain(cotangents))?, self.lent.len());
        lend(&self.device, &tensors, |views, places| {
            // `Var::set` writes in place, but a custom in-place operation can swap a whole storage.
            if places[..inputs] != self.places {
                bail!("the storage of an input of a Sunstar layer was replaced between its forward and backward pass");
            }
            self.pullback.backward(&views[inputs..]).map_err(Error::wrap)?.iter().map(convert::elements).collect()
        })
    }
}

/// The tensors themselves, or copies of those that are strided.
fn contiguous<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Result<Vec<Tensor>> {
    tensors.map(|tensor| tensor.detach().contiguous()).collect()
}

/// Locks contiguous floating-point tensors for reading, and shows them to `work` as Sunstar's.
fn lend<R>(
    device: &Device,
    tensors: &[Tensor],
    work: impl FnOnce(&[sunstar::Tensor], &[Place]) -> Result<R>,
) -> Result<R> {
    // Each storage is locked once: a second read lock would wait for ever behind a writer that waits for the first.
    let keys: Vec<usize> =
        tensors.iter().map(|each| std::ptr::from_ref(&*each.storage_and_layout().0).addr()).collect();
    let distinct: BTreeMap<_, _> = keys.iter().zip(tensors).collect();
    let locks: BTreeMap<_, _> = distinct.into_iter().map(|(key, each)| (key, each.storage_and_layout().0)).collect();
    let views = keys.iter().zip(tensors).map(|(key, tensor)| match &*locks[key] {
        Storage::Cpu(CpuStorage::F16(storage)) => view(device, tensor, storage),
        Storage::Cpu(CpuStorage::BF16(storage)) => view(device, tensor, storage),
        Storage::Cpu(CpuStorage::F32(storage)) => view(device, tensor, storage),
        Storage::Cpu(CpuStorage::F64(storage)) => view(device, tensor, storage),
        _ => bail!("a tensor given to a Sunstar layer does not hold floating-point numbers on the CPU"),
    });
    let (views, places): (Vec<_>, Vec<_>) = views.collect::<Result<_>>()?;
    work(&views, &places)
}

fn view<T: Element + 'static>(device: &Device, tensor: &Tensor, storage: &[T]) -> Result<(sunstar::Tensor, Place)> {
    let start = tensor.layout().start_offset().min(storage.len());
    let Some(elements) = storage[start..].get(..tensor.elem_count()) else {
        bail!("a tensor of shape {:?} has a storage of only {} elements", tensor.dims(), storage.len());
    };
    let address = elements.as_ptr().expose_provenance();
    let lent = Lent::<T> { address, length: elements.len(), element: PhantomData };
    let view = sunstar::Tensor::from_owner(device, tensor.dims(), lent).map_err(Error::wrap)?;
    Ok((view, (address, size_of_val(elements))))
}

/// Elements that belong to candle. It holds no reference to them, since it outlives their lock.
struct Lent<T> {
    address: usize,
    length: usize,
    element: PhantomData<T>,
}

impl<T> AsRef<[T]> for Lent<T> {
    fn as_ref(&self) -> &[T] {
        // SAFETY: `view` took the address and length from a slice of `T`. Sunstar reads them only in `from_owner` and
        // `Vjp::forward`, under the lock that the slice came from, and in `Pullback::backward`, under a later lock and
        // after `Call::backward` has found as many floating-point bytes at the same address.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use candle_core::Device::Cpu;

    // Candle adds most gradients to zeros on their way, so `Tensor::backward` cannot be made to pass a strided one.
    #[test]
    fn cotangents_may_be_transposed_broadcast_or_offset() -> Result<()> {
        let program = sunstar::Program::trace(|t| t.output("y", t.vertices("rows").input("x", [2]) * 3.0)).unwrap();
        let (vjp, state) = (program.vjp(&["y"], &["x"]).unwrap(), program.init(&Device::cpu(), 0).unwrap());
        let x = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &Cpu)?;
        let arguments = [Argument { name: "x", tensor: &x, is_state: false }];
        let (_, call) = Call::forward(&vjp, &state, &Inputs::new(), &arguments, Mode::Eval)?;
        for (cotangent, expected) in [
            (x.t()?, [[3f32, 9.0], [6.0, 12.0]]),
            (x.get(1)?.broadcast_as((2, 2))?, [[9.0, 12.0], [9.0, 12.0]]),
            (Tensor::cat(&[&x, &x], 0)?.narrow(0, 1, 2)?, [[9.0, 12.0], [3.0, 6.0]]),
        ] {
            assert_eq!(convert::constant(call.backward(&[cotangent])?.remove(0)).to_vec2::<f32>()?, expected);
        }
        Ok(())
    }
}
