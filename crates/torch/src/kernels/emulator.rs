//! Compiles the kernels with the host's C++ compiler, and runs them on CPU tensors through `kernels/emulator.h`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::process::{self, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use tch::{Device, Kind, Tensor};

use super::{Argument, Kernel, KernelRuntime, SourceFile};
use crate::cuda::{find_function, open_library};
use crate::error::Error;

/// The elements before and after an allocated tensor. They are NaN, so that an out-of-bounds read changes the result.
const MARGIN: i64 = 256;

type RunThread = extern "C" fn();
type LaunchKernel = unsafe extern "C" fn(RunThread, *const c_char, &[u32; 5], *const *const c_void, *const c_char);

/// The compiled kernels by name. The emulator has global state, so the lock is also held during a launch.
static FUNCTIONS: LazyLock<Mutex<HashMap<String, (LaunchKernel, RunThread)>>> = LazyLock::new(Mutex::default);

/// A device with the shared memory of an H100, which runs three blocks at a time.
pub struct Emulator;

impl KernelRuntime for Emulator {
    fn get_max_shared_bytes(&self) -> usize {
        227 << 10
    }

    fn load_kernels(&self, kernels: &[Kernel]) -> Result<(), Error> {
        let mut functions = FUNCTIONS.lock().unwrap_or_else(PoisonError::into_inner);
        let missing: Vec<&Kernel> = kernels.iter().filter(|kernel| !functions.contains_key(&kernel.name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let mut source = include_str!("../../kernels/emulator.h").to_owned() + &SourceFile::format_header();
        for file in missing.iter().map(|kernel| kernel.file).collect::<BTreeSet<_>>() {
            source += &format!("namespace {file:?} {{\n{}}}\n", file.get_text());
        }
        for (index, Kernel { file, name, .. }) in missing.iter().enumerate() {
            let body = format!("using namespace {file:?}; emulator::call_kernel(&{name});");
            source += &format!("extern \"C\" void run_thread_{index}() {{ {body} }}\n");
        }
        let path = env::temp_dir().join(format!("stemloop-kernels-{}-{}.so", process::id(), functions.len()));
        let mut compiler = Command::new("c++")
            .args(["-std=c++17", "-Og", "-fno-strict-aliasing", "-fcf-protection=none", "-w", "-shared", "-fPIC"])
            .args(["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-fno-exceptions", "-Wl,-Bsymbolic"])
            .args(["-x", "c++", "-", "-o"])
            .arg(&path)
            .stdin(Stdio::piped())
            .spawn()
            .expect("a C++ compiler is installed");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "the kernels do not compile for the host");
        let library = open_library(&path)?;
        fs::remove_file(&path).unwrap();
        for (index, kernel) in missing.into_iter().enumerate() {
            let name = CString::new(format!("run_thread_{index}"))?;
            // SAFETY: these are the signatures in `emulator.h` and in the source above.
            let pair = unsafe { (find_function(library, c"launch_kernel")?, find_function(library, &name)?) };
            functions.insert(kernel.name.clone(), pair);
        }
        Ok(())
    }

    fn count_resident_blocks(&self, _kernel: &Kernel) -> Result<usize, Error> {
        Ok(3)
    }

    fn launch_kernel(&self, kernel: &Kernel, [x, y, z]: [usize; 3], arguments: &[Argument]) -> Result<(), Error> {
        assert!(kernel.shared_bytes <= self.get_max_shared_bytes(), "{kernel:?} needs too much shared memory");
        self.load_kernels(std::slice::from_ref(kernel))?;
        let functions = FUNCTIONS.lock().unwrap_or_else(PoisonError::into_inner);
        let (launch_kernel, run_thread) = functions[&kernel.name];
        let name = CString::new(kernel.name.as_str())?;
        let sizes = [x, y, z, kernel.thread_count, kernel.shared_bytes].map(|size| size as u32);
        let addresses: Vec<_> = arguments.iter().map(Argument::get_value_address).collect();
        let types = CString::new(arguments.iter().map(get_type_code).collect::<Vec<u8>>())?;
        // SAFETY: the emulator checks the arguments' types, and the caller has sized their tensors.
        unsafe { launch_kernel(run_thread, name.as_ptr(), &sizes, addresses.as_ptr(), types.as_ptr()) };
        Ok(())
    }

    fn enter_side_stream(&self, _index: usize) -> Result<(), Error> {
        Ok(())
    }

    fn leave_side_stream(&self) -> Result<(), Error> {
        Ok(())
    }

    fn join_side_stream(&self, _index: usize) -> Result<(), Error> {
        Ok(())
    }

    fn allocate_tensor(&self, shape: &[i64], kind: Kind, device: Device) -> Tensor {
        let length: i64 = shape.iter().product();
        let bytes =
            Tensor::full([(length + 2 * MARGIN) * kind.elt_size_in_bytes() as i64], 0xff, (Kind::Uint8, device));
        bytes.view_dtype(kind).narrow(0, MARGIN, length).view(shape)
    }
}

/// Returns the `TYPE_CODE` of `emulator.h`.
fn get_type_code(argument: &Argument) -> u8 {
    match argument {
        Argument::Pointer(_, None) => b'0',
        Argument::Pointer(_, Some(tensor)) => match tensor.kind() {
            Kind::Uint8 => b'B',
            Kind::BFloat16 => b'H',
            Kind::Int => b'I',
            Kind::Float => b'F',
            _ => b'?',
        },
        Argument::Int(_) => b'i',
        Argument::Float(_) => b'f',
        Argument::Dropout(_) => b'd',
    }
}
