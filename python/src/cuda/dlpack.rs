//! DLPack's capsules, in both directions.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::require;

const LEGACY: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
const CUDA: i32 = 2;
/// The flags for a read-only array and for a copy.
const NOT_IN_PLACE: u64 = 0b11;

#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements, or null for C order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// A managed tensor of the legacy kind, which every consumer takes, and then what it points to.
#[repr(C)]
struct Export {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Export),
    _shape_and_strides: [Vec<i64>; 2],
    _memory: Arc<dyn Send + Sync>,
}

type Description = (u64, Vec<i64>, Option<Vec<i64>>, (u8, u8, u16), bool);

/// A capsule's address, shape, strides, type, and whether it can be written in place. The capsule is
/// not consumed, and keeps the array for as long as it lives.
#[pyfunction]
pub(crate) fn read_dlpack(capsule: &Bound<'_, PyAny>) -> PyResult<Description> {
    // SAFETY: a capsule of either name holds that struct, whose lists have one item an axis.
    unsafe {
        let contents = |name: &CStr| {
            (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        let (tensor, flags) = match (contents(VERSIONED), contents(LEGACY)) {
            (Some(managed), _) => {
                let major = *managed.cast::<u32>();
                require!(
                    major == 1,
                    "the array speaks DLPack {major}; pass one that speaks DLPack 1"
                );
                let managed = &*managed.cast::<Versioned>();
                (&managed.tensor, managed.flags)
            }
            (None, legacy) => {
                require!(legacy.is_some(), "the array's `__dlpack__` gave no DLPack capsule");
                (&*legacy.unwrap_or_default().cast::<Tensor>(), 0)
            }
        };
        let list = |start: *const i64| {
            Vec::from_iter((0..tensor.axes as isize).map(|axis| *start.offset(axis)))
        };
        Ok((
            tensor.data + tensor.byte_offset,
            list(tensor.shape),
            (!tensor.strides.is_null()).then(|| list(tensor.strides)),
            (tensor.code, tensor.bits, tensor.lanes),
            flags & NOT_IN_PLACE == 0,
        ))
    }
}

/// A capsule for an array that `memory` keeps on a GPU.
pub(super) fn export<'py>(
    py: Python<'py>,
    memory: Arc<dyn Send + Sync>,
    (ordinal, data): (usize, u64),
    [shape, strides]: [Vec<i64>; 2],
    (code, bits): (u8, u8),
) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C" fn deleter(export: *mut Export) {
        // SAFETY: it is the box below, and its last holder frees it once.
        drop(unsafe { Box::from_raw(export) });
    }

    unsafe extern "C" fn destructor(capsule: *mut ffi::PyObject) {
        // SAFETY: a consumer renames the capsule, so under this name the export is still its own.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, LEGACY.as_ptr()) != 0 {
                deleter(ffi::PyCapsule_GetPointer(capsule, LEGACY.as_ptr()).cast());
            }
        }
    }

    require!(shape.len() == strides.len(), "`shape` and `strides` differ in length");
    let tensor = Tensor {
        data,
        device: [CUDA, ordinal as i32],
        axes: shape.len() as i32,
        code,
        bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let context = std::ptr::null_mut();
    let export = Box::new(Export {
        tensor,
        context,
        deleter,
        _shape_and_strides: [shape, strides],
        _memory: memory,
    });
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        let capsule =
            ffi::PyCapsule_New(Box::into_raw(export).cast(), LEGACY.as_ptr(), Some(destructor));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}
