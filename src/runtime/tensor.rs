//! Arrays on a device.

use super::{Device, Element};
use crate::backend::{Block, Memory};
use crate::base::fork::{Lock, Once};
use crate::base::{DType, Error, Result};
use crate::graph::IndexMap;
use std::fmt;
use std::sync::Arc;

/// A row-major array on a device. It never changes, and a clone is cheap.
///
/// The first axis of a table counts its rows.
///
/// ```
/// # use sunstar::*;
/// let x = Tensor::new(&Device::cpu(), [3, 2], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// assert_eq!(x.take_rows(&[2, 0])?.to_vec::<f32>()?, [5.0, 6.0, 1.0, 2.0]);
/// assert_eq!(x.to_string(), "[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    device: Device,
    shape: Vec<usize>,
    dtype: DType,
    memory: Memory,
    /// What has been learnt of the elements, so that it is copied from a GPU only once.
    number: Once<f64>,
    /// A bound that all elements are known to be below, and none negative.
    ids_below: Lock<Option<usize>>,
    maps: Lock<Vec<Arc<IndexMap>>>,
}

impl Tensor {
    /// Copies `elements`, in row-major order, to a device.
    pub fn new<T: Element>(device: &Device, shape: impl AsRef<[usize]>, elements: &[T]) -> Result<Self> {
        check_length(shape.as_ref(), elements.len())?;
        let (size, mut misfit, mut ids_below) = (T::DTYPE.size(), None, None);
        let memory = device.0.upload(elements.len() * size, &mut |bytes| {
            match T::IS_NATIVE {
                true => bytes.copy_from_slice(bytemuck::cast_slice(elements)),
                false => {
                    misfit =
                        elements.iter().zip(bytes.chunks_mut(size)).position(|(x, bytes)| x.encode(bytes).is_none())
                }
            }
            ids_below = (T::DTYPE == DType::I64).then(|| least_bound(bytes)).flatten();
        })?;
        if let Some(at) = misfit {
            return Err(Error::input(format!("element {at} is {:?}, which is too large for an i64", elements[at])));
        }
        let tensor = Self::of(device, shape.as_ref().to_vec(), T::DTYPE, memory);
        *tensor.0.ids_below.lock() = ids_below;
        Ok(tensor)
    }

    /// As [`new`](Self::new), but on the CPU the tensor keeps `owner`, such as a `Vec` or a mapped file, and reads
    /// its elements in place. They are read only within this call, the tensor's own methods, and calls that are given
    /// the tensor, of which [`Pullback::backward`](crate::Pullback::backward) is one.
    pub fn from_owner<T: Element>(
        device: &Device,
        shape: impl AsRef<[usize]>,
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !device.is_host() || !T::IS_NATIVE {
            return Self::new(device, shape, owner.as_ref());
        }
        let memory = Memory::borrowed(owner, |owner| bytemuck::cast_slice(owner.as_ref()));
        check_length(shape.as_ref(), memory.len() / T::DTYPE.size())?;
        Ok(Self::of(device, shape.as_ref().to_vec(), T::DTYPE, memory))
    }

    /// A table of the caller's, read where it lies. For a binding; not part of the API.
    #[doc(hidden)]
    pub fn lent(device: &Device, shape: impl AsRef<[usize]>, dtype: DType, block: Block) -> Result<Self> {
        let (memory, size) = (block.into_memory(device.0.pool()), dtype.size());
        if !(memory.address() as usize | memory.len()).is_multiple_of(size) {
            let (bytes, address) = (memory.len(), memory.address());
            return Err(Error::input(format!("{bytes} bytes at {address:#x} are not aligned elements of {dtype}")));
        }
        check_length(shape.as_ref(), memory.len() / size)?;
        Ok(Self::of(device, shape.as_ref().to_vec(), dtype, memory))
    }

    /// Where the first element is on the device, while the tensor lives. For a binding; not part of the API.
    #[doc(hidden)]
    pub fn address(&self) -> u64 {
        self.0.memory.address()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the elements are.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The elements in row-major order, converted to `T`. An integer type or `bool` must hold each exactly.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let dtype = self.dtype();
        self.read(|bytes| {
            if let Some(elements) = (dtype == T::DTYPE).then(|| T::view(bytes)).flatten() {
                return Ok(elements.to_vec());
            }
            let mut elements = Vec::with_capacity(bytes.len() / dtype.size());
            for (at, bytes) in bytes.chunks_exact(dtype.size()).enumerate() {
                elements.push(T::decode(dtype, bytes).ok_or_else(|| {
                    Error::input(format!(
                        "element {at} is {}, which is no {}",
                        dtype.read(bytes),
                        std::any::type_name::<T>()
                    ))
                })?);
            }
            Ok(elements)
        })?
    }

    /// The one element of a tensor that has just one.
    pub fn scalar(&self) -> Result<f64> {
        if self.0.memory.len() != self.dtype().size() {
            return Err(
                Error::input(format!("a tensor of shape {:?} is not one number", self.shape())).help("use `to_vec`")
            );
        }
        match self.0.number.get() {
            Some(&number) => Ok(number),
            None => self.read(|bytes| *self.0.number.get_or_init(|| self.dtype().read(bytes))),
        }
    }

    /// These rows, in this order, on the same device.
    pub fn take_rows(&self, rows: &[usize]) -> Result<Self> {
        let Some((&count, row_shape)) = self.shape().split_first() else {
            return Err(Error::input("a tensor with no axes has no rows to take"));
        };
        if let Some(at) = rows.iter().position(|&row| row >= count) {
            return Err(Error::input(format!("entry {at} asks for row {}, but the tensor has {count}", rows[at])));
        }
        let memory = self.device().0.take_rows(&self.0.memory, self.0.memory.len() / count.max(1), rows)?;
        let taken = Self::of(self.device(), [&[rows.len()], row_shape].concat(), self.dtype(), memory);
        *taken.0.ids_below.lock() = *self.0.ids_below.lock();
        Ok(taken)
    }

    /// The same tensor on another device. Nothing is copied if the two share their memory.
    pub fn to(&self, device: &Device) -> Result<Self> {
        let memory = match device.shares_memory_with(self.device()) {
            _ if device.is(self.device()) => return Ok(self.clone()),
            true => self.0.memory.clone(),
            false => self.read(|bytes| device.0.upload(bytes.len(), &mut |copy| copy.copy_from_slice(bytes)))??,
        };
        let moved = Self::of(device, self.shape().to_vec(), self.dtype(), memory);
        *moved.0.ids_below.lock() = *self.0.ids_below.lock();
        Ok(moved)
    }

    /// The elements converted as Rust's `as` does. To `Bool`, whatever is not 0 is true.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let from = self.dtype();
        if dtype == from {
            return Ok(self.clone());
        }
        self.read(|bytes| {
            Self::from_numbers(
                self.device(),
                self.shape(),
                dtype,
                bytes.chunks_exact(from.size()).map(|bytes| from.read(bytes)),
            )
        })?
    }

    pub(super) fn of(device: &Device, shape: Vec<usize>, dtype: DType, memory: Memory) -> Self {
        let (number, ids_below, maps) = Default::default();
        Self(Arc::new(Inner { device: device.clone(), shape, dtype, memory, number, ids_below, maps }))
    }

    pub(super) fn from_bytes(device: &Device, shape: &[usize], dtype: DType, bytes: &[u8]) -> Result<Self> {
        check_length(shape, bytes.len() / dtype.size())?;
        let memory = device.0.upload(bytes.len(), &mut |copy| copy.copy_from_slice(bytes))?;
        Ok(Self::of(device, shape.to_vec(), dtype, memory))
    }

    /// `numbers` must have an entry for each element.
    pub(super) fn from_numbers(
        device: &Device,
        shape: &[usize],
        dtype: DType,
        mut numbers: impl Iterator<Item = f64>,
    ) -> Result<Self> {
        let memory = device.0.upload(shape.iter().product::<usize>() * dtype.size(), &mut |bytes| {
            bytes
                .chunks_exact_mut(dtype.size())
                .zip(&mut numbers)
                .for_each(|(bytes, number)| dtype.write(number, bytes));
        })?;
        Ok(Self::of(device, shape.to_vec(), dtype, memory))
    }

    /// Makes this the only tensor that has its memory, by a copy if need be.
    pub(super) fn unshare(&mut self) -> Result<()> {
        if !Arc::get_mut(&mut self.0).is_some_and(|inner| inner.memory.is_own()) {
            *self = self.take_rows(&Vec::from_iter(0..self.shape()[0]))?;
        }
        Ok(())
    }

    /// Overwrites some distinct rows of a tensor that has been [unshared](Self::unshare).
    pub(super) fn put_rows(&mut self, rows: &[usize], from: &Self) -> Result<()> {
        let inner = Arc::get_mut(&mut self.0).ok_or_else(|| Error::internal("a shared table was written"))?;
        (inner.number, inner.ids_below, inner.maps) = Default::default();
        inner.device.0.put_rows(&mut inner.memory, rows, from.memory())
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// Whether all of `tables` are finite. The same wait brings each of `wanted` that is one number, for `scalar`.
    pub(super) fn inspect<'a>(
        device: &Device,
        wanted: impl Iterator<Item = &'a Self>,
        tables: &[&Self],
    ) -> Result<bool> {
        fn typed<'a>(all: &[&'a Tensor]) -> Vec<(&'a Memory, DType)> {
            all.iter().map(|tensor| (tensor.memory(), tensor.dtype())).collect()
        }
        let numbers: Vec<&Self> = wanted.filter(|tensor| tensor.0.memory.len() == tensor.dtype().size()).collect();
        let found = device.0.inspect(&typed(&numbers), &typed(tables))?;
        numbers.iter().zip(found.numbers).for_each(|(tensor, number)| _ = tensor.0.number.get_or_init(|| number));
        Ok(found.is_finite)
    }

    /// Shows `read` the bytes, on the host.
    pub(super) fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (mut read, mut result) = (Some(read), None);
        self.device().0.download(&self.0.memory, &mut |bytes| result = read.take().map(|read| read(bytes)))?;
        result.ok_or_else(|| Error::internal("a download showed nothing"))
    }

    /// Checks that an `I64` tensor holds only ids below `bound`.
    pub(super) fn check_ids(&self, bound: usize) -> Result<()> {
        if self.0.ids_below.lock().is_some_and(|known| known <= bound) {
            return Ok(());
        }
        self.read(|bytes| match ids(bytes).enumerate().find(|(_, id)| !(0..bound as i64).contains(id)) {
            Some((row, id)) => {
                let error = Error::input(format!("row {row} has the id {id}, but ids are from 0 to {}", bound - 1));
                Err(if id < 0 { error.help("give a row that has none any valid id, and mask it out") } else { error })
            }
            None => {
                *self.0.ids_below.lock() = least_bound(bytes);
                Ok(())
            }
        })?
    }

    /// Checked ids as an index map.
    pub(super) fn as_map(&self, bound: usize) -> Result<Arc<IndexMap>> {
        let mut maps = self.0.maps.lock();
        if let Some(map) = maps.iter().find(|map| map.bound() == bound) {
            return Ok(map.clone());
        }
        maps.push(IndexMap::new(self.read(|bytes| ids(bytes).map(|id| id as u32).collect())?, bound));
        Ok(maps[maps.len() - 1].clone())
    }
}

fn ids(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned)
}

fn least_bound(bytes: &[u8]) -> Option<usize> {
    ids(bytes).try_fold(0, |bound: usize, id| Some(bound.max(usize::try_from(id).ok()?.checked_add(1)?)))
}

fn check_length(shape: &[usize], length: usize) -> Result<()> {
    if shape.iter().try_fold(1usize, |size, &dim| size.checked_mul(dim)) != Some(length) {
        return Err(Error::input(format!("{length} elements do not fill a tensor of shape {shape:?}")));
    }
    Ok(())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} on {})", self.dtype(), self.shape(), self.device())
    }
}

/// The elements in nested lists, of which a long one shows only its ends. `{:.3}` sets the precision.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read(|bytes| show(f, self.dtype(), self.shape(), bytes)).unwrap_or_else(|error| write!(f, "({error})"))
    }
}

fn show(f: &mut fmt::Formatter<'_>, dtype: DType, shape: &[usize], bytes: &[u8]) -> fmt::Result {
    const ENDS: usize = 4;
    let Some((&length, inner)) = shape.split_first() else {
        return match dtype {
            DType::Bool => fmt::Display::fmt(&(bytes[0] != 0), f),
            DType::I64 => fmt::Display::fmt(&bytemuck::pod_read_unaligned::<i64>(bytes), f),
            DType::F64 => fmt::Debug::fmt(&dtype.read(bytes), f),
            _ => fmt::Debug::fmt(&(dtype.read(bytes) as f32), f),
        };
    };
    let (size, rest) = (bytes.len() / length.max(1), length.saturating_sub(ENDS).max(ENDS));
    f.write_str("[")?;
    for at in (0..length.min(ENDS)).chain(rest..length) {
        f.write_str(match at {
            0 => "",
            _ if at == rest && rest > ENDS => ", .., ",
            _ => ", ",
        })?;
        show(f, dtype, inner, &bytes[at * size..][..size])?;
    }
    f.write_str("]")
}
