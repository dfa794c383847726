//! The tables that describe an interface. `include/cloister_interface.h` has the same structures.

use core::ffi::c_void;

use crate::{Refusal, Span, VERSION, ensure};

/// Where an [`Amount`] comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Source {
    /// It is the amount's `value`.
    Constant,
    /// An unsigned integer in the same record, at the offset `value`.
    Unsigned,
    /// A signed one.
    Signed,
}

/// A size or a count.
#[repr(C)]
pub struct Amount {
    /// How to find it.
    pub source: Source,
    /// A number, or an offset.
    pub value: usize,
    /// The size of the integer at that offset.
    pub width: usize,
}

/// What a [`Field`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    /// The elements themselves.
    Value,
    /// A [`Span`] that has room for them.
    Buffer,
    /// A [`Span`] in which they end with a zero.
    String,
    /// A bare pointer to them, in a structure that is copied deeply.
    Member,
}

/// The messages that carry a [`Field`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Ways {
    /// The request.
    In = 1,
    /// The reply.
    Out,
    /// Both.
    Both,
}

/// A parameter, a result or a member. Unless it is a string, its elements take `size` times `count` bytes.
#[repr(C)]
#[expect(missing_docs, reason = "the types say it")]
pub struct Field {
    pub role: Role,
    pub ways: Ways,
    /// Its place in its record.
    pub offset: usize,
    /// The index of its elements' type.
    pub element: usize,
    pub size: Amount,
    pub count: Amount,
}

/// How a [`Type`] is copied.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// Whole. Any bytes are a value.
    Bytes,
    /// As one byte, which must be 0 or 1.
    Truth,
    /// Field by field, so that its padding stays behind.
    Record,
}

/// A type, as the compiler laid it out.
#[repr(C)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Type {
    pub kind: Kind,
    pub size: usize,
    pub alignment: usize,
    /// A record's part of the table of fields.
    pub first_field: usize,
    pub fields: usize,
    /// Zeroes the padding of one value, for a type that only a C header describes.
    pub clear_padding: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// An ECALL or an OCALL.
#[repr(C)]
pub struct Function {
    /// The index of its frame's type.
    pub frame: usize,
    /// 1 for an ECALL that the host may make outside any OCALL.
    pub is_public: u32,
    /// Where an OCALL's part of the table of allowed ECALLs starts.
    pub first_allowed: usize,
    /// How long that is.
    pub allowed: usize,
}

#[repr(C)]
struct Table<T> {
    start: *const T,
    length: usize,
}

// SAFETY: it is a `&'static [T]` in a form that C can write.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T> Table<T> {
    const fn new(items: &'static [T]) -> Self {
        Self { start: items.as_ptr(), length: items.len() }
    }

    fn items(&self) -> &[T] {
        // SAFETY: `new` or C took both from a static array. C has no empty array, and writes a null pointer.
        if self.length == 0 { &[] } else { unsafe { core::slice::from_raw_parts(self.start, self.length) } }
    }
}

/// One side's description of an EDL file. Holding one proves that it describes this side's types truly.
#[repr(C)]
pub struct Interface {
    version: u32,
    fingerprint: u64,
    types: Table<Type>,
    fields: Table<Field>,
    ecalls: Table<Function>,
    ocalls: Table<Function>,
    allowed: Table<usize>,
}

impl Interface {
    /// Puts the tables together.
    ///
    /// # Safety
    /// They are as `cloister edl` wrote them.
    pub const unsafe fn new(
        version: u32,
        fingerprint: u64,
        types: &'static [Type],
        fields: &'static [Field],
        [ecalls, ocalls]: [&'static [Function]; 2],
        allowed: &'static [usize],
    ) -> Self {
        assert!(version == VERSION, "this code is from another version of `cloister edl`; generate it again");
        let (types, fields, allowed) = (Table::new(types), Table::new(fields), Table::new(allowed));
        Self { version, fingerprint, types, fields, ecalls: Table::new(ecalls), ocalls: Table::new(ocalls), allowed }
    }

    /// The version of the tables. Nothing else means anything unless it is [`VERSION`].
    pub fn version(&self) -> u32 {
        self.version
    }

    /// A hash of the functions and types, which is the same for both sides and both languages.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The enclave's functions.
    pub fn ecalls(&self) -> &[Function] {
        self.ecalls.items()
    }

    /// The host's functions.
    pub fn ocalls(&self) -> &[Function] {
        self.ocalls.items()
    }

    /// Whether the host may make an ECALL, during the OCALL `within` or outside any.
    pub fn allows(&self, ecall: usize, within: Option<usize>) -> bool {
        match within.map(|ocall| &self.ocalls()[ocall]) {
            Some(ocall) => self.allowed.items()[ocall.first_allowed..][..ocall.allowed].contains(&ecall),
            None => self.ecalls().get(ecall).is_some_and(|ecall| ecall.is_public == 1),
        }
    }

    pub(crate) fn type_at(&self, index: usize) -> &Type {
        &self.types.items()[index]
    }

    /// A record's values come before its pointers, whose lengths depend on them.
    pub(crate) fn fields_of(&self, record: &Type) -> &[Field] {
        &self.fields.items()[record.first_field..][..record.fields]
    }

    /// The bytes that a field's amounts stand for. They make a whole number of elements.
    ///
    /// # Safety
    /// `record` points to a value of the type that has the field.
    pub(crate) unsafe fn extent(&self, field: &Field, record: *const u8) -> Result<usize, Refusal> {
        // SAFETY: the caller's promise.
        let (size, count) = unsafe { (field.size.of(record)?, field.count.of(record)?) };
        let is_whole = |bytes: &usize| bytes.checked_rem(self.type_at(field.element).size) == Some(0);
        size.checked_mul(count).filter(is_whole).ok_or(Refusal::BadArgument)
    }

    /// The elements that a field holds or points to. A null pointer has none.
    ///
    /// # Safety
    /// As for [`Self::extent`], and the record's pointers are valid.
    pub(crate) unsafe fn locate(&self, field: &Field, record: *const u8) -> Result<Span, Refusal> {
        // SAFETY: the caller's promise. A string is read only as far as its end, or that of its span.
        unsafe {
            let place = record.add(field.offset);
            let room = match field.role {
                Role::Value => Span { start: place.cast_mut(), length: usize::MAX },
                Role::Member => Span { start: place.cast::<*mut u8>().read_unaligned(), length: usize::MAX },
                Role::Buffer | Role::String => place.cast::<Span>().read_unaligned(),
            };
            if room.start.is_null() {
                return Ok(Span::NULL);
            }
            let length = if field.role == Role::String {
                let width = self.type_at(field.element).size;
                let is_end = |index: &usize| (0..width).all(|byte| *room.start.add(index * width + byte) == 0);
                ((0..room.length / width).find(is_end).ok_or(Refusal::BadArgument)? + 1) * width
            } else {
                self.extent(field, record)?
            };
            ensure(length <= room.length, Refusal::BadArgument).map(|()| Span { length, ..room })
        }
    }
}

impl Amount {
    /// # Safety
    /// `record` points to a value of the type that has the amount's field.
    pub(crate) unsafe fn of(&self, record: *const u8) -> Result<usize, Refusal> {
        if self.source == Source::Constant {
            return Ok(self.value);
        }
        let mut bytes = [0; size_of::<usize>()];
        let used = bytes.get_mut(..self.width).ok_or(Refusal::BadArgument)?;
        // SAFETY: the tables say that the record has such an integer.
        unsafe { record.add(self.value).copy_to_nonoverlapping(used.as_mut_ptr(), used.len()) };
        let is_negative = self.source == Source::Signed && used.last().is_some_and(|top| top.cast_signed() < 0);
        ensure(!is_negative, Refusal::BadArgument).map(|()| usize::from_le_bytes(bytes))
    }
}

impl Field {
    /// Whether its elements are in the message that goes `way`.
    pub(crate) fn goes(&self, way: Ways) -> bool {
        self.ways == way || self.ways == Ways::Both
    }

    /// Whether that message has anything for it. A request gives the length of a buffer that only comes back.
    pub(crate) fn is_mentioned(&self, way: Ways) -> bool {
        self.goes(way) || (way == Ways::In && self.role != Role::Value)
    }
}
