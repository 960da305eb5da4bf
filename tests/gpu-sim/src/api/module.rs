//! Loading PTX, and asking about its functions.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::state::current;
use super::{Handle, Out, driver_status, export};
use crate::card::{CARD, DEFAULT_SHARED, MAX_CONSTANT, MAX_THREADS};
use crate::decode::decode;
use crate::error::{Result, ensure, error, fail};
use crate::ledger::{self, Live};
use crate::machine::code::{Kernel, total_size};
use crate::memory::heap::{self, Owner};
use crate::ptx::{self, Operand, Space};

const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

pub struct Module {
    functions: HashMap<String, Handle>,
    variables: HashMap<String, Owner>,
    live: Arc<Live>,
}

pub struct Function {
    pub kernel: Kernel,
    pub max_dynamic_shared: AtomicUsize,
}

impl Function {
    pub fn max_threads(&self) -> u32 {
        self.kernel.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS)
    }
}

export! { driver_status;
    fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) {
        drop(current()?);
        // SAFETY: PTX ends with a NUL, and a binary has one in its header.
        let image = unsafe { text(image) }?;
        let is_binary = image.starts_with(b"\x7fELF") || image.starts_with(&0xba55_ed50_u32.to_le_bytes());
        ensure!(!is_binary, NoBinary, "the simulator runs PTX, not a cubin");
        module.set(load(&String::from_utf8_lossy(image))?)
    }

    fn cuModuleUnload(module: Handle) {
        let context = &mut current()?.context;
        let module = context.modules.remove(module)?;
        module.live.modules.fetch_sub(1, Relaxed);
        module.functions.values().try_for_each(|&function| context.functions.remove(function).map(drop))
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let name = String::from_utf8_lossy(unsafe { text(name) }?);
        let found = current()?.context.modules.get(module)?.functions.get(&*name).copied();
        function.set(found.ok_or_else(|| error!(NotFound, "the module has no kernel `{name}`"))?)
    }

    fn cuModuleGetGlobal_v2(address: Out<u64>, size: Out<usize>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let name = String::from_utf8_lossy(unsafe { text(name) }?);
        let context = &mut current()?.context;
        let Some(Owner(variable)) = context.modules.get(module)?.variables.get(&*name) else {
            fail!(NotFound, "the module has no variable `{name}`");
        };
        // Either result may be left out.
        address.set(variable.address).or(size.set(variable.buffer.size()))
    }

    fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) {
        let function = current()?.context.functions.get(function)?.clone();
        value.set(match attribute {
            0 => function.max_threads(),
            1 => total_size(&function.kernel.shared) as u32,
            3 => total_size(&function.kernel.locals) as u32,
            // NUM_REGS. Only ptxas knows, so this is the most with which every block size fits.
            4 => 64,
            6 => CARD.arch,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => function.max_dynamic_shared.load(Relaxed) as u32,
            _ => fail!(NotSupported, "the function attribute {attribute} is not modelled"),
        })
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) {
        let function = current()?.context.functions.get(function)?.clone();
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let room = CARD.max_shared() - total_size(&function.kernel.shared);
                ensure!(value as usize <= room, InvalidValue, "{value} bytes of shared memory exceed {room}");
                function.max_dynamic_shared.store(value as usize, Relaxed);
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT => ensure!((-1..=100).contains(&value), InvalidValue, "not a percentage"),
            _ => fail!(InvalidValue, "the function attribute {attribute} is read-only, or not modelled"),
        }
        Ok(())
    }
}

/// # Safety
/// `pointer` is null, or a NUL follows it in memory that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    ensure!(!pointer.is_null(), InvalidValue, "the pointer is null");
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

fn load(source: &str) -> Result<Handle> {
    let module = ptx::parse(source)?;
    let ((major, minor), driver) = (module.version, CARD.driver_version);
    ensure!(module.version <= CARD.ptx_version(), PtxVersion, "PTX {major}.{minor} is too new for driver {driver}");
    ensure!(module.target <= CARD.arch, InvalidPtx, "PTX for sm_{} cannot run on sm_{}", module.target, CARD.arch);

    let variables = allocate_variables(&module)?;
    let addresses = variables.iter().map(|(name, owner)| (name.as_str(), owner.0.address)).collect();
    let kernels = module.functions.iter().filter(|function| function.is_kernel).map(|function| {
        decode(&module, function, &addresses).map_err(|error| error.within(format_args!("kernel `{}`", function.name)))
    });
    let kernels = kernels.collect::<Result<Vec<_>>>()?;

    let context = &mut current()?.context;
    let functions = kernels.into_iter().map(|kernel| {
        let max_dynamic_shared = AtomicUsize::new(DEFAULT_SHARED - total_size(&kernel.shared));
        (kernel.name.clone(), context.functions.add(Arc::new(Function { kernel, max_dynamic_shared })))
    });
    let functions = functions.collect();
    let live = ledger::with(|ledger| ledger.live.clone());
    live.modules.fetch_add(1, Relaxed);
    Ok(context.modules.add(Module { functions, variables, live }))
}

fn allocate_variables(module: &ptx::Module) -> Result<HashMap<String, Owner>> {
    let mut variables: HashMap<String, Owner> = HashMap::new();
    let mut constant_bytes = 0;
    for variable in module.variables.iter().filter(|variable| matches!(variable.space, Space::Global | Space::Constant))
    {
        let (name, element, is_constant) = (variable.name, variable.element, variable.space == Space::Constant);
        let mut bytes = Vec::new();
        for value in &variable.initial {
            let address = |name, offset| Some(variables.get(name)?.0.address.wrapping_add_signed(offset));
            let bits = match *value {
                Operand::Name(name) => address(name, 0),
                Operand::Offset(name, offset) => address(name, offset),
                _ => value.literal(element),
            };
            let bits =
                bits.ok_or_else(|| error!(InvalidPtx, "the initial value {value:?} of `{name}` is not modelled"))?;
            bytes.extend(&bits.to_le_bytes()[..element.size()]);
        }
        let size = variable.size.unwrap_or(bytes.len());
        constant_bytes += if is_constant { size } else { 0 };
        ensure!(constant_bytes <= MAX_CONSTANT, InvalidPtx, "constant memory is over the limit of {MAX_CONSTANT}");
        ensure!(bytes.len() <= size, InvalidPtx, "`{name}` has too many initial values");
        // The rest starts as zero, like the buffer.
        let owner = heap::allocate(size, is_constant)?;
        owner.0.buffer.store(0, &bytes);
        owner.0.buffer.mark(0..size);
        variables.insert(name.into(), owner);
    }
    Ok(variables)
}
