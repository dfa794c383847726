//! The driver's requests.

use core::ops::Range;

use cloister_abi::Errno;
use cloister_sgx_abi::linux::{
    AddPages, Create, Init, ModifyTypes, PAGE_MEASURE, RemovePages, Request, RestrictPermissions,
};
use cloister_sgx_abi::{AttributeFlags, PAGE_SIZE, PageFlags, PageType, SecInfo, Secs, SigStruct, vector};
use zerocopy::FromBytes;

use super::{Linux, Record, Stage};
use crate::processor::{ATTRIBUTES, Epc, Failure, MISC_SELECT, ensure, is_well_formed, is_write_only};
use crate::{PAGE, pages, word};

/// `SGX_ATTR_UNPRIV_MASK`. The others need `/dev/sgx_provision`, which this machine lacks.
const UNPRIVILEGED: AttributeFlags =
    AttributeFlags::DEBUG.union(AttributeFlags::MODE64BIT).union(AttributeFlags::KSS).union(AttributeFlags::AEX_NOTIFY);

/// Room for the structure of any request.
pub type Argument = [u8; size_of::<AddPages>()];

/// The size of a request's structure, and whether the driver writes to it, which the request's number says.
pub fn argument_size(request: u32) -> (usize, bool) {
    ((request >> 16 & 0x3fff) as usize, request >> 31 == 1)
}

/// The caller's memory.
pub trait User {
    /// The most that one read gives, a whole number of pages.
    const MOST: usize;

    fn read(&mut self, address: u64, length: usize) -> &[u8];

    fn value<T: FromBytes>(&mut self, address: u64) -> Result<T, Errno> {
        T::read_from_bytes(self.read(address, size_of::<T>())).map_err(|_| Errno::EFAULT)
    }
}

/// Calls a handler with a copy of its structure, and copies that back even if it fails.
fn with<T: Request>(argument: &mut Argument, handler: impl FnOnce(&mut T) -> Result<(), Errno>) -> Result<(), Errno> {
    let (mut value, _) = T::read_from_prefix(argument).map_err(|_| Errno::EFAULT)?;
    let result = handler(&mut value);
    value.write_to_prefix(argument).map_err(|_| Errno::EFAULT)?;
    result
}

/// Fails as the driver does when EMODPR or EMODT has.
fn refusal(failure: Failure, result: &mut u64) -> Errno {
    if let Failure::Code(code) = failure {
        *result = code as u64;
    }
    Errno::EFAULT
}

impl<E: Epc> Linux<E> {
    pub fn ioctl(&mut self, request: u32, argument: &mut Argument, user: &mut impl User) -> Result<(), Errno> {
        match request {
            Create::NUMBER => with(argument, |create| self.create(create, user)),
            AddPages::NUMBER => with(argument, |add| self.add_pages(add, user)),
            Init::NUMBER => with(argument, |init| self.init(init, user)),
            RestrictPermissions::NUMBER => with(argument, |restrict| self.restrict_permissions(restrict)),
            ModifyTypes::NUMBER => with(argument, |modify| self.modify_types(modify)),
            RemovePages::NUMBER => with(argument, |remove| self.remove_pages(remove)),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn create(&mut self, create: &Create, user: &mut impl User) -> Result<(), Errno> {
        ensure(self.stage == Stage::Open, Errno::EINVAL)?;
        let secs: Secs = user.value(create.src)?;
        ensure(secs.size.is_power_of_two(), Errno::EINVAL)?;
        self.processor.ecreate(&secs).map_err(|_| Errno::EIO)?;
        self.stage = Stage::Created;
        Ok(())
    }

    /// `sgx_validate_offset_length`, for a request that needs this stage. Gives the addresses.
    fn range(&self, stage: Stage, offset: u64, length: u64) -> Result<Range<u64>, Errno> {
        let Range { start: base, end } = self.processor.elrange();
        let fits = offset.checked_add(length).is_some_and(|last| last <= end - base);
        ensure(self.stage == stage && (offset | length).is_multiple_of(PAGE) && length != 0 && fits, Errno::EINVAL)?;
        Ok(base + offset..base + offset + length)
    }

    fn add_pages<U: User>(&mut self, add: &mut AddPages, user: &mut U) -> Result<(), Errno> {
        let range = self.range(Stage::Created, add.offset, add.length)?;
        ensure(add.src.is_multiple_of(PAGE), Errno::EINVAL)?;
        let info: SecInfo = user.value(add.secinfo)?;
        let record = match PageType::from_raw(info.page_type) {
            Some(kind @ PageType::Regular) if !is_write_only(info.flags) => Record { kind, most: info.flags },
            Some(kind @ PageType::Tcs) if info.flags.is_empty() => Record { kind, most: PageFlags::RW },
            _ => return Err(Errno::EINVAL),
        };
        ensure(PageFlags::RWX.contains(info.flags) && is_well_formed(&info), Errno::EINVAL)?;

        add.count = 0;
        while add.count < add.length {
            let bytes = user.read(add.src + add.count, word(add.length - add.count).min(U::MOST));
            for contents in bytes.as_chunks().0 {
                self.add_page(range.start + add.count, record, &info, contents, add.flags & PAGE_MEASURE != 0)?;
                add.count += PAGE;
            }
        }
        Ok(())
    }

    fn add_page(
        &mut self,
        address: u64,
        record: Record,
        info: &SecInfo,
        contents: &[u8; PAGE_SIZE],
        is_measured: bool,
    ) -> Result<(), Errno> {
        ensure(self.tables.records.get(address).is_none(), Errno::EBUSY)?;
        let error = |failure| if failure == Failure::Full { Errno::ENOMEM } else { Errno::EIO };
        self.processor.eadd(address, info, contents).map_err(error)?;
        if is_measured {
            self.processor.eextend(address).map_err(|_| Errno::EIO)?;
        }
        self.tables.records.insert(address, record)
    }

    fn init(&mut self, init: &Init, user: &mut impl User) -> Result<(), Errno> {
        ensure(self.stage == Stage::Created, Errno::EINVAL)?;
        let signed: SigStruct = user.value(init.sigstruct)?;
        ensure(matches!(signed.vendor, 0 | SigStruct::INTEL), Errno::EINVAL)?;
        ensure(UNPRIVILEGED.contains(self.processor.attributes().flags), Errno::EACCES)?;
        // The signer may not insist on something that the machine lacks.
        let is_possible = ATTRIBUTES.contains(signed.attributes.flags & signed.attribute_mask.flags)
            && MISC_SELECT.contains(signed.misc_select & signed.misc_mask)
            && signed.attributes.xfrm & signed.attribute_mask.xfrm & !self.processor.xsave.components == 0;
        ensure(is_possible, Errno::EINVAL)?;
        let error = |failure| if matches!(failure, Failure::Code(_)) { Errno::EPERM } else { Errno::EIO };
        self.processor.einit(&signed).map_err(error)?;
        self.stage = Stage::Initialized;
        Ok(())
    }

    /// Does `step` for each page until it fails, and counts the bytes.
    fn each_page(
        &mut self,
        range: Range<u64>,
        count: &mut u64,
        mut step: impl FnMut(&mut Self, u64, Record) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        pages(range).try_for_each(|address| {
            step(self, address, self.tables.records.get(address).ok_or(Errno::EFAULT)?)?;
            *count += PAGE;
            Ok(())
        })
    }

    /// `sgx_enclave_etrack`. Linux does it after each page, but here no leaf can come between them.
    fn track(&mut self, changed: u64) {
        self.processor.etrack();
        self.wants_interrupts |= changed != 0;
    }

    fn restrict_permissions(&mut self, restrict: &mut RestrictPermissions) -> Result<(), Errno> {
        let range = self.range(Stage::Initialized, restrict.offset, restrict.length)?;
        let kept = u8::try_from(restrict.permissions).map(PageFlags::from_bits_retain).map_err(|_| Errno::EINVAL)?;
        ensure(PageFlags::RWX.contains(kept) && !is_write_only(kept), Errno::EINVAL)?;
        ensure(restrict.result | restrict.count == 0, Errno::EINVAL)?;
        let result = self.each_page(range, &mut restrict.count, |this, address, record| {
            ensure(record.kind == PageType::Regular, Errno::EINVAL)?;
            this.processor.emodpr(address, kept).map_err(|failure| refusal(failure, &mut restrict.result))
        });
        self.track(restrict.count);
        result
    }

    fn modify_types(&mut self, modify: &mut ModifyTypes) -> Result<(), Errno> {
        let range = self.range(Stage::Initialized, modify.offset, modify.length)?;
        let kind = u8::try_from(modify.page_type).ok().and_then(PageType::from_raw).ok_or(Errno::EINVAL)?;
        ensure(matches!(kind, PageType::Tcs | PageType::Trim) && modify.result | modify.count == 0, Errno::EINVAL)?;
        let result = self.each_page(range, &mut modify.count, |this, address, record| {
            let most = match (record.kind, kind) {
                (PageType::Regular | PageType::Tcs, PageType::Trim) => record.most,
                // From now on, a mapping that allows execution no longer reaches the page.
                (PageType::Regular, _) if record.most.contains(PageFlags::RW) => PageFlags::RW,
                (PageType::Regular, _) => return Err(Errno::EPERM),
                _ => return Err(Errno::EINVAL),
            };
            this.processor.emodt(address, kind).map_err(|failure| refusal(failure, &mut modify.result))?;
            this.tables.records.insert(address, Record { kind, most })
        });
        self.track(modify.count);
        result
    }

    fn remove_pages(&mut self, remove: &mut RemovePages) -> Result<(), Errno> {
        let range = self.range(Stage::Initialized, remove.offset, remove.length)?;
        ensure(remove.count == 0, Errno::EINVAL)?;
        let result = self.each_page(range.clone(), &mut remove.count, |this, address, record| {
            ensure(record.kind == PageType::Trim, Errno::EPERM)?;
            // This changes nothing, and faults only if the enclave has accepted the trimming.
            let probe = this.processor.emodpr(address, PageFlags::RWX);
            ensure(matches!(probe, Err(Failure::Fault(fault)) if fault.vector == vector::PAGE), Errno::EPERM)?;
            this.tables.records.remove(address);
            Ok(())
        });
        self.processor.eremove(range.start..range.start + remove.count).map_err(|_| Errno::EIO)?;
        // `sgx_encl_remove_pages` drops its lock between unmapping a page and freeing it.
        if self.loses_races && self.processor.active != 0 && remove.count != 0 {
            self.tables.stale.get_or_insert(range.start);
        }
        result
    }
}
