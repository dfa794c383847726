//! How generated Rust code passes references through a frame.

use core::ffi::CStr;

use zerocopy::{FromBytes, IntoBytes};

/// What Rust must know of a type that the EDL only names: any bytes are a value of it, and it has no padding.
pub trait Plain: FromBytes + IntoBytes + Copy {}

impl<T: FromBytes + IntoBytes + Copy> Plain for T {}

/// The size of a type, which must be [`Plain`].
pub const fn plain<T: Plain>() -> usize {
    size_of::<T>()
}

/// A type that the EDL marks `isptr`.
pub trait Pointer {
    /// What it points to.
    type Target;
}

impl<T> Pointer for *const T {
    type Target = T;
}

impl<T> Pointer for *mut T {
    type Target = T;
}

/// A pointer among a function's parameters.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    /// Null, or the first element.
    pub start: *mut u8,
    /// How many bytes there are. A caller in C does not know, and says `SIZE_MAX`.
    pub length: usize,
}

impl Span {
    /// No buffer.
    pub const NULL: Self = Self { start: core::ptr::null_mut(), length: 0 };

    /// For a parameter that is only read.
    pub fn of<T: ?Sized>(value: Option<&T>) -> Self {
        value.map_or(Self::NULL, |value| Self {
            start: (&raw const *value).cast_mut().cast(),
            length: size_of_val(value),
        })
    }

    /// For one that is written.
    pub fn of_mut<T: ?Sized>(value: Option<&mut T>) -> Self {
        value.map_or(Self::NULL, |value| Self { length: size_of_val(value), start: (&raw mut *value).cast() })
    }

    /// The elements, of which a null pointer has none.
    ///
    /// # Safety
    /// The span is in the frame of a call that is being served, `T` is its elements' type, and it is opened only once.
    pub unsafe fn slice<'a, T>(self) -> &'a mut [T] {
        if self.start.is_null() {
            return &mut [];
        }
        // SAFETY: the arena made it aligned, initialised and apart from all else.
        unsafe { core::slice::from_raw_parts_mut(self.start.cast(), self.length / size_of::<T>()) }
    }

    /// The string.
    ///
    /// # Safety
    /// As for [`Span::slice`].
    pub unsafe fn string<'a>(self) -> Option<&'a CStr> {
        // SAFETY: the caller's promise.
        CStr::from_bytes_until_nul(unsafe { self.slice() }).ok()
    }
}
