//! Compiles kernels to machine code with NVRTC, which the `torch` package installs. It needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use super::loader::{
    CUDA_LIBRARY_DIRECTORY, find_function, find_torch_directory, open_library, preload_nvrtc_builtins,
};
use crate::error::Error;
use crate::ffi::Handle;
use crate::kernels::{Kernel, SourceFile};

type Text = *const c_char;

/// The functions of NVRTC. Each returns an `nvrtcResult`.
pub struct Nvrtc {
    get_version: extern "C" fn(&mut c_int, &mut c_int) -> c_int,
    create_program: unsafe extern "C" fn(&mut Handle, Text, Text, c_int, *const Text, *const Text) -> c_int,
    add_name_expression: unsafe extern "C" fn(Handle, Text) -> c_int,
    compile_program: unsafe extern "C" fn(Handle, c_int, *const Text) -> c_int,
    get_lowered_name: unsafe extern "C" fn(Handle, Text, &mut Text) -> c_int,
    cubin: ProgramOutput,
    log: ProgramOutput,
    destroy_program: unsafe extern "C" fn(&mut Handle) -> c_int,
}

/// The two functions that read one output of a compilation.
struct ProgramOutput {
    get_size: unsafe extern "C" fn(Handle, &mut usize) -> c_int,
    get_bytes: unsafe extern "C" fn(Handle, *mut u8) -> c_int,
}

/// The machine code of one kernel.
pub struct CompiledKernel {
    pub cubin: Vec<u8>,
    pub symbol: CString,
}

impl Nvrtc {
    pub fn load_once() -> Result<&'static Self, Error> {
        static NVRTC: LazyLock<Result<Nvrtc, Error>> = LazyLock::new(Nvrtc::load);
        NVRTC.as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self, Error> {
        const FILE_NAME: &str = "libnvrtc.so.13";
        let directory = find_torch_directory()?.join(CUDA_LIBRARY_DIRECTORY);
        preload_nvrtc_builtins(&directory)?;
        let library = open_library(&directory.join(FILE_NAME)).or_else(|_| open_library(Path::new(FILE_NAME)))?;
        // SAFETY: each field's type is the signature of that function in `nvrtc.h`.
        unsafe {
            Ok(Self {
                get_version: find_function(library, c"nvrtcVersion")?,
                create_program: find_function(library, c"nvrtcCreateProgram")?,
                add_name_expression: find_function(library, c"nvrtcAddNameExpression")?,
                compile_program: find_function(library, c"nvrtcCompileProgram")?,
                get_lowered_name: find_function(library, c"nvrtcGetLoweredName")?,
                cubin: ProgramOutput {
                    get_size: find_function(library, c"nvrtcGetCUBINSize")?,
                    get_bytes: find_function(library, c"nvrtcGetCUBIN")?,
                },
                log: ProgramOutput {
                    get_size: find_function(library, c"nvrtcGetProgramLogSize")?,
                    get_bytes: find_function(library, c"nvrtcGetProgramLog")?,
                },
                destroy_program: find_function(library, c"nvrtcDestroyProgram")?,
            })
        }
    }

    /// Returns the release, such as `13.0`.
    pub fn format_version(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        (self.get_version)(&mut major, &mut minor);
        format!("{major}.{minor}")
    }

    /// Compiles `kernel` for the compute capability `major.minor`.
    pub fn compile_kernel(&self, kernel: &Kernel, (major, minor): (c_int, c_int)) -> Result<CompiledKernel, Error> {
        let header = SourceFile::format_header();
        let source = CString::new([include_str!("../../kernels/ptx.cuh"), &header, kernel.file.get_text()].concat())?;
        let name = CString::new(kernel.name.as_str())?;
        let architecture = CString::new(format!("--gpu-architecture=sm_{major}{minor}"))?;
        let options = [&*architecture, c"--std=c++17", c"--device-as-default-execution-space", c"-w"].map(CStr::as_ptr);
        let create_error = |log: String| Error::KernelCompilation { kernel: kernel.name.clone(), log };
        let mut program = null_mut();
        let mut symbol = null();
        // SAFETY: all strings are C strings, `program` is valid until it is destroyed, and it owns `symbol`.
        unsafe {
            let status = (self.create_program)(&mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null());
            if status != 0 {
                return Err(create_error(format!("nvrtcResult {status}")));
            }
            let is_compiled = (self.add_name_expression)(program, name.as_ptr()) == 0
                && (self.compile_program)(program, options.len() as c_int, options.as_ptr()) == 0
                && (self.get_lowered_name)(program, name.as_ptr(), &mut symbol) == 0;
            let result = if is_compiled {
                Ok(CompiledKernel { cubin: self.cubin.read_bytes(program), symbol: CStr::from_ptr(symbol).to_owned() })
            } else {
                let log = self.log.read_bytes(program);
                Err(create_error(String::from_utf8_lossy(&log).trim_end_matches('\0').replace('\n', " ")))
            };
            (self.destroy_program)(&mut program);
            result
        }
    }
}

impl ProgramOutput {
    /// # Safety
    /// `program` is a valid `nvrtcProgram`.
    unsafe fn read_bytes(&self, program: Handle) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the caller guarantees `program`, and the buffer has the size that NVRTC reports.
        unsafe {
            (self.get_size)(program, &mut size);
            let mut bytes = vec![0; size];
            if size > 0 {
                (self.get_bytes)(program, bytes.as_mut_ptr());
            }
            bytes
        }
    }
}
