//! Copies between candle's tensors and Sunstar's.

use candle_core::{CpuStorage, DType, Error, Result, Shape, Tensor, bail};
use sunstar::Graph;

/// A graph on `vertices` vertices from PyG's `edge_index`: a `[2, edges]` tensor of whole numbers, sources first.
///
/// A graph keeps its sorted adjacency, so make it once and use it in every call.
pub fn graph(vertices: usize, edge_index: &Tensor) -> Result<Graph> {
    let (shape, dtype) = (edge_index.dims(), edge_index.dtype());
    if !matches!(shape, [2, _]) || !dtype.is_int() {
        bail!("an `edge_index` is [2, edges] whole numbers, but this is {} {shape:?}", dtype.as_str());
    }
    let ends = edge_index.flatten_all()?.to_dtype(DType::I64)?.to_vec1::<i64>()?;
    let (sources, destinations) = ends.split_at(shape[1]);
    if let Some(at) = ends.iter().position(|&end| end < 0) {
        bail!("edge {} has the vertex {}, but vertices are numbered from 0", at % shape[1], ends[at]);
    }
    Graph::new(vertices, sources.iter().zip(destinations).map(|(&u, &v)| (u as usize, v as usize))).map_err(Error::wrap)
}

/// Refuses a tensor that Sunstar cannot read.
pub fn check(name: &str, tensor: &Tensor) -> Result<()> {
    if !tensor.device().is_cpu() {
        bail!(
            "{name:?} is on {:?}, but sunstar-candle takes only CPU tensors\n\
             help: use `to_device(&Device::Cpu)`, which gradients pass through",
            tensor.device().location()
        );
    }
    match tensor.dtype() {
        DType::F16 | DType::BF16 | DType::F32 | DType::F64 => Ok(()),
        dtype if dtype.is_int() => Ok(()),
        dtype => bail!("{name:?} is {}, which Sunstar has no type for\nhelp: use `to_dtype`", dtype.as_str()),
    }
}

/// A copy of a mask (`u8`) or of ids. Kernels trust ids once they are checked, so candle must not be able to change them.
pub fn whole_numbers(device: &sunstar::Device, tensor: &Tensor) -> Result<sunstar::Tensor> {
    let flat = tensor.flatten_all()?;
    let copy = if tensor.dtype() == DType::U8 {
        let mask: Vec<bool> = flat.to_vec1::<u8>()?.into_iter().map(|byte| byte != 0).collect();
        sunstar::Tensor::from_owner(device, tensor.dims(), mask)
    } else {
        sunstar::Tensor::from_owner(device, tensor.dims(), flat.to_dtype(DType::I64)?.to_vec1::<i64>()?)
    };
    copy.map_err(Error::wrap)
}

/// What a candle tensor is made of.
pub type Elements = (CpuStorage, Shape);

/// A copy of one of Sunstar's tensors: candle takes only memory that it can own.
pub fn elements(tensor: &sunstar::Tensor) -> Result<Elements> {
    let storage = match tensor.dtype() {
        sunstar::DType::F16 => tensor.to_vec().map(CpuStorage::F16),
        sunstar::DType::BF16 => tensor.to_vec().map(CpuStorage::BF16),
        sunstar::DType::F32 => tensor.to_vec().map(CpuStorage::F32),
        sunstar::DType::F64 => tensor.to_vec().map(CpuStorage::F64),
        sunstar::DType::I64 => tensor.to_vec().map(CpuStorage::I64),
        sunstar::DType::Bool => tensor.to_vec().map(CpuStorage::U8),
        dtype => bail!("candle has no type for Sunstar's {dtype}"),
    };
    Ok((storage.map_err(Error::wrap)?, tensor.shape().into()))
}

/// A tensor that candle's autodiff takes for a constant.
pub fn constant((storage, shape): Elements) -> Tensor {
    Tensor::from_storage(candle_core::Storage::Cpu(storage), shape, candle_core::op::BackpropOp::none(), false)
}
